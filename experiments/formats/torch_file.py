"""The tensors in a PyTorch file, read without running any of its code."""

import io
import json
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from agents.settings import InputError

# What DataParallel and torch.compile add to names.
_WRAPPERS = ("module", "_orig_mod")
# Checkpoints often keep scores and flags in these, beside the weights.
_SKIPPED = (
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray.scalar",
    "numpy.core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
)
# What optimisers keep for each parameter, in the parameter's shape.
_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "square_avg", "grad_avg", "momentum_buffer")
_SAVE_AGAIN = "Where you trust it, load it and write torch.save(model.state_dict(), FILE)."


class Tensor(NamedTuple):
    """
    Attributes:
        name: Its dotted name through any nested dictionaries.
        holder: The keys that lead to the dictionary or list that it is in.
        shape: Its shape.
        values: Its values as float32, or else why it has none, as "is sparse. Save ...".
    """

    name: str
    holder: tuple[str, ...]
    shape: tuple[int, ...]
    values: np.ndarray | str


class TorchFile(NamedTuple):
    """
    Attributes:
        tensors: In the file's order, without an optimiser's state.
        input_range: The bounds of the network's input, if the file states them.
    """

    tensors: list[Tensor]
    input_range: tuple[float, float] | None


def read(path: Path) -> TorchFile:
    data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise InputError(
            f"{path} is a Git LFS pointer, not the checkpoint. Run git lfs pull in its repository."
        )
    if data[:100].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise InputError(f"{path} is a web page, not the checkpoint. Download the raw file.")
    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            data, settings = _unwrapped(data)
            with torch.serialization.safe_globals([(_Skipped, name) for name in _SKIPPED]):
                loaded = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
            input_range = _input_range(settings)
    except Exception as error:  # A damaged file can fail in any of the readers.
        raise InputError(f"{path} {_problem(error, warned)}") from error
    return TorchFile(list(_tensors(loaded, ())), input_range)


class _Skipped:
    """Stands in for an object that is not needed, so that none of its class's code runs."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _unwrapped(data: bytes) -> tuple[bytes, dict[str, Any]]:
    """PyTorch's file, which Stable-Baselines3 puts in a zip beside its settings.

    Reading an entry checks its checksum, which PyTorch does not.
    """
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return data, {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for entry in archive.infolist():
            if entry.CRC:  # PyTorch writes 0 if it is told to compute no checksums.
                archive.read(entry)
        if "policy.pth" not in (names := archive.namelist()):
            return data, {}
        policy, _ = _unwrapped(archive.read("policy.pth"))
        return policy, json.loads(archive.read("data")) if "data" in names else {}


def _problem(error: Exception, warned: list[warnings.WarningMessage]) -> str:
    if isinstance(error, zipfile.BadZipFile) and "CRC" in str(error):
        return f"is damaged: a zip checksum failed ({error}). Copy or download it again."
    found = re.search(r"GLOBAL (\S+)", str(error))
    if isinstance(error, pickle.UnpicklingError) and found:
        return (
            f"holds Python objects ({found[1]}), and loading those could run any code. "
            + _SAVE_AGAIN
        )
    if any("pickle protocol" in str(warning.message) for warning in warned):
        return f"has a pickle protocol that PyTorch cannot read safely. {_SAVE_AGAIN}"
    if "TorchScript" in str(error):
        return f"is TorchScript, which holds code. {_SAVE_AGAIN}"
    return "is cut off, damaged, or no PyTorch file. Copy or save it again."


def _input_range(settings: dict[str, Any]) -> tuple[float, float] | None:
    """From Stable-Baselines3's JSON, which describes in plain text each object that it pickles."""
    if "policy_kwargs" not in settings:
        return None
    if (settings["policy_kwargs"] or {}).get("normalize_images", True):
        return 0, 1
    # The network then sees observations as they are, and a wrapper may have scaled them.
    space = settings.get("observation_space", {})
    low, high = (re.search(r"-?(inf|[\d.]+)", str(space.get(end))) for end in ("low", "high"))
    return (float(low[0]), float(high[0])) if low and high else (0, 255)


def _tensors(value: Any, keys: tuple[str, ...]) -> Iterator[Tensor]:
    if isinstance(value, torch.Tensor):
        name = ".".join(part for part in ".".join(keys).split(".") if part not in _WRAPPERS)
        yield Tensor(name, keys[:-1], tuple(value.shape), _values(value))
    elif isinstance(value, Mapping | list | tuple):
        children = dict(value if isinstance(value, Mapping) else enumerate(value))
        for key, child in children.items():
            if key not in _MOMENTS and not (key == "state" and "param_groups" in children):
                yield from _tensors(child, (*keys, str(key)))


def _values(tensor: torch.Tensor) -> np.ndarray | str:
    if tensor.is_meta:
        return "is a meta tensor, which has a shape and no values. Save a model that has weights."
    if tensor.layout != torch.strided:
        return "is sparse. Save it after .to_dense()."
    if not tensor.is_floating_point():
        kind = "complex numbers" if tensor.is_complex() else "integers"
        return f"holds {kind} ({tensor.dtype}). Save the floating-point weights, unquantised."
    return tensor.detach().float().numpy()
