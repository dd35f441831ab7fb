"""Writes a model, runs the file in its real runtime, and keeps it only if it agrees with JAX."""

import dataclasses
import importlib
import os
import re
import zipfile
from pathlib import Path

import jax
import numpy as np

from agents.observations import ILLEGAL
from agents.settings import InputError, choose
from envs import arguments
from experiments.formats.model import AgentsPolicy, Model, Runner
from experiments.settings import extras
from experiments.storage import outputs, run_folder

# Each format's module, which has `write` and `load`, and the extra that it imports.
FORMATS = {
    "saved_model": ("saved_model", "tensorflow"),
    "onnx": ("onnx_file", "onnx"),
    "tflite": ("tflite", "tensorflow"),
}
# The format that `storage.shared` writes.
SHARED = "qdeck"

# A choice between nearly equal values may go either way, so a few choices may differ.
_DIFFERENT_CHOICES = 0.1
_IN_SAVED_MODEL = re.compile(
    r"(saved_model|fingerprint)\.pb|policy_specs\.pbtxt|assets|assets\.extra(/metadata\.json)?"
    r"|variables(/variables\.(index|data-\d+-of-\d+))?"
)


def export(
    model: Model,
    format: str,
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    tolerance: float = 1e-4,
    opset: int | None = None,
) -> float:
    """Writes `model` with a dynamic batch size. Returns its largest difference from JAX.

    The file is compared on the first of the model's examples and on all of them. If anything
    fails, `path` is left as it was.

    Args:
        model: What to write.
        format: "saved_model", "onnx" or "tflite".
        path: A file, or a folder for a SavedModel.
        overwrite: Replace an earlier export at `path`. Any other file there is refused.
        tolerance: The largest difference allowed, relative to an output's size where that is
            above 1.
        opset: For ONNX: 11, which is the default, or later.
    """
    format, path = choose("format", format, FORMATS), run_folder.local(path)
    check_request(format, path, overwrite, opset)
    name = "agents_policy" if isinstance(model, AgentsPolicy) else FORMATS[format][0]
    module = importlib.import_module(f"experiments.formats.{name}")
    if arguments.has_secret(model.metadata.get("config")):
        model = dataclasses.replace(model, metadata=arguments.hidden(model.metadata))
    output = outputs.written(path, _is_export, folder=format == "saved_model")
    # An accelerator's matrix products are less precise than the tolerance.
    with jax.default_device(jax.local_devices(backend="cpu")[0]), output as draft:
        module.write(model, draft, **({"opset": opset} if opset else {}))
        return _compare(model, module.load(draft), tolerance)


def choose_format(format: str | None, path: Path, otherwise: str = "") -> str:
    """The format that is named, or else the one that is `path`'s suffix."""
    suffix, known = path.suffix[1:].lower(), (*FORMATS, SHARED)
    format = choose("format", format or (suffix in known and suffix) or otherwise, known)
    if (suffix in known or format == SHARED) and suffix != format:
        raise InputError(f"--format={format} does not fit the name {path}. Change one of them.")
    return format


def check_request(format: str, path: Path, overwrite: bool, opset: int | None) -> None:
    """Refuses what can be refused before a model is loaded."""
    extras.require(FORMATS[format][1])
    if opset and format != "onnx":
        raise InputError(f"--opset is for --format=onnx, not {format}.")
    if path.is_dir() and format != "saved_model":
        raise InputError(f"{path} is a folder. Give the name of a file, as policy.{format}.")
    if path.is_dir() and not any(path.iterdir()):
        return
    if path.exists() and format == "saved_model" and not (path / "saved_model.pb").is_file():
        raise InputError(f"{path} exists and is no SavedModel. Choose another --output.")
    outputs.check(path, _is_export, folder=True)
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Add --overwrite, or choose another --output.")


def _is_export(path: Path) -> bool:
    """Each format bears qdeck's mark, which stays when an export is moved."""
    if path.is_dir():
        names = [each.relative_to(path).as_posix() for each in path.rglob("*")]
        return "assets.extra/metadata.json" in names and all(map(_IN_SAVED_MODEL.fullmatch, names))
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(9)
    if head[4:8] == b"TFL3" and zipfile.is_zipfile(path):
        return zipfile.Path(path, "metadata.json").exists()
    # The second field of an ONNX file is its producer's name.
    return head[2:] == b"\x12\x05qdeck"


def _compare(model: Model, runner: Runner, tolerance: float) -> float:
    shapes, largest = model.input_shapes(), 0.0
    examples = {name: np.asarray(x, shapes[name].dtype) for name, x in model.examples.items()}
    batches = [{name: x[:1] for name, x in examples.items()}, examples]
    wanted = [jax.jit(model.function)(model.params, batch) for batch in batches]
    got = [runner(batch) for batch in batches]
    for name in wanted[0]:
        want, have = (np.concatenate([each[name] for each in both]) for both in (wanted, got))
        if want.shape != have.shape:
            problem = f"has the shape {have.shape}, and JAX's has {want.shape}"
        elif not (real := np.issubdtype(want.dtype, np.floating)) or name in model.choices:
            same = np.isclose(have, want, tolerance, tolerance) if real else have == want
            share = np.mean(~same)
            agrees = float(share) <= _DIFFERENT_CHOICES
            problem = "" if agrees else f"differs from JAX's in {share:.0%} of cases"
        else:
            difference = float(np.abs(want - have).max())
            largest = max(largest, difference)
            # The mark of an illegal action is no measure of the values' size.
            scale = float(np.abs(want[want != ILLEGAL]).max(initial=1))
            agrees = difference <= tolerance * scale
            problem = "" if agrees else f"differs from JAX's by {difference:.1e}, above --tolerance"
        if problem:
            raise InputError(f"The exported {name} {problem}. Nothing was written.")
    return largest
