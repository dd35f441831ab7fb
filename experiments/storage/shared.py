"""A `.qdeck` file: one policy with all that opens it. docs/sharing.md gives the layout.

It is a zip file of JSON, YAML, text and NumPy arrays. Opening it makes a temporary run folder.
"""

import atexit
import contextlib
import functools
import json
import os
import re
import shlex
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from agents.settings import InputError
from envs import arguments
from envs.datasets.reader import damaged
from experiments.settings import config, extras
from experiments.settings.versions import refuse_later
from experiments.storage import (
    archives,
    arrays,
    checked_files,
    descriptions,
    members,
    migrations,
    outputs,
    recorded_outputs,
    sources,
    stored_config,
)
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.metrics import Metrics, read_metrics
from experiments.storage.run_folder import RunFolder, local

SUFFIX, _HUB, _INDEX = ".qdeck", "hf://", "qdeck.json"
_MOST_BYTES, _MOST_TEXT, _MOST_ENTRIES = 4 * 10**9, 8 * 10**6, 20_000
_DESCRIPTIONS = "run.json", "interface.json"
_OF_SETTINGS = "protocol", "preset_values", "default_values"
_OF_TRAINING = "members", "computation", "resumed_with", "code", "syntax"

Where = str | os.PathLike[str]


def is_shared(path: Where) -> bool:
    return str(path).startswith(_HUB) or (_has_suffix(path) and not local(path).is_dir())


@contextlib.contextmanager
def opened(path: Where) -> Iterator[Path]:
    """The run folder at `path`, or one for a shared file, which lasts as long as the process."""
    if not is_shared(path):
        yield local(path)
        return
    file = _file(path)
    folder = _unpacked(file, file.resolve(), file.stat().st_size, file.stat().st_mtime_ns)
    try:
        yield folder
    except InputError as error:
        text = str(error).replace(str(folder), str(path))
        if "imports no code" in text:
            command = f"python -m zipfile -e {shlex.quote(str(file))} FOLDER"
            text += f"\nTo read its code first, in FOLDER/{sources.FOLDER}: {command}"
        raise InputError(text) from error


def checkpoint_of(source: str) -> tuple[str, str]:
    """The run and the checkpoint that `--init_from` names.

    >>> checkpoint_of("runs/a@500"), checkpoint_of("runs/a/checkpoints/500/")
    (('runs/a', '500'), ('runs/a', '500'))
    """
    found = re.fullmatch(r"(.+)(?:@|/checkpoints/)(\d+|best|latest)/?", source)
    is_run = not is_shared(source) and (local(source) / "config.yaml").exists()
    return (found[1], found[2]) if found and not is_run else (source, "best")


def check_source(source: str) -> None:
    """Refuses an `--init_from` that is not on this machine."""
    with opened(checkpoint_of(source)[0]) as folder:
        if not (folder / "config.yaml").is_file():
            raise InputError(f"--init_from={source} is no run folder: it has no config.yaml.")


def write(
    source: Where, checkpoint: str, seed_index: int | None, path: Path, overwrite: bool
) -> dict[str, Any]:
    """Writes one policy of a run, and returns what `qdeck.json` says of it."""
    outputs.check(path, _is_ours)
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Add --overwrite, or choose another --output.")
    with opened(source) as run, outputs.written(path, _is_ours) as draft:
        _pack(run, checkpoint, seed_index, draft)
        if is_shared(source):  # Its source code is not unpacked, and would be lost.
            shutil.copy(_file(source), draft)
        return _read(draft, path)[0]


def _pack(run: Path, checkpoint: str, seed_index: int | None, draft: Path) -> None:
    folder, index = RunFolder(run), seed_index or 0
    values, description = migrations.stored_values(folder), descriptions.read(folder)
    description |= {k: _public(x) for k, x in description.items() if k in _OF_SETTINGS}
    listed = description.get("members", [{}])
    own = members.pick_settings(folder, listed, seed_index)
    step, policy = Checkpoints(run).load_policy(checkpoint)
    policy = members.pick(policy, index) if listed[1:] else policy
    if not members.finite(jax.tree.leaves(policy), 1).all():
        raise InputError(f"seed_index {index} of {run} had diverged. Choose another.")
    values |= own | ({"num_seeds": 1, "vary": ""} if own else {})
    given = recorded_outputs.load(run / "checkpoints" / str(step))
    code = descriptions.code(folder)
    about = {
        "step": step,
        "protocol": description.get("protocol"),
        **_score(folder, step, index),
        "params_sha256": arrays.sha256(policy),
        "code": list(code.texts) if code else [],
        "outputs": list(given),
    }
    leaves, structure = jax.tree.flatten(policy)
    texts = {
        _INDEX: about | {"policy": jax.tree.unflatten(structure, range(len(leaves)))},
        "run.json": {k: x for k, x in description.items() if k not in _OF_TRAINING},
    }
    if (run / "interface.json").exists():
        texts["interface.json"] = checked_files.read_json(run / "interface.json")
    with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in texts.items():
            archive.writestr(name, checked_files.to_json(content))
        archive.writestr("config.yaml", config.to_yaml(_public(values)))
        for name, text in (code.texts if code else {}).items():
            archive.writestr(f"{sources.FOLDER}/{name}", text)
        archives.add(archive, {f"policy/{at}": x for at, x in enumerate(leaves)})
        archives.add(archive, {f"outputs/{k}": x[index][None] for k, x in given.items()})
    # It is as private as the most private file in it.
    for mode in code.modes.values() if code else ():
        draft.chmod(draft.stat().st_mode & (mode | 0o600))


def _public(values: dict[str, Any]) -> dict[str, Any]:
    """Settings without secrets, and without the folders of this machine that a run names."""
    named = {name: values[name] for name in values.keys() & {"data", "init_from", "env"}}
    return dict(arguments.hidden(values | arguments.without_folders(named)))


def _file(path: Where) -> Path:
    file = _downloaded(str(path)) if str(path).startswith(_HUB) else local(path)
    if not file.is_file():
        raise InputError(f"{path} does not exist.")
    return file


def _score(folder: RunFolder, step: int, index: int) -> dict[str, Any]:
    """That of the run's evaluation at `step`, if there was one."""
    summary = folder.readable_summary()
    lines = [*read_metrics(folder.path), summary | {"step": summary.get("steps")}]
    line = next((x for x in lines if x["step"] == step and "eval_return" in x), {})
    if "seeds" in line:
        return {"eval_return": line["seeds"]["eval_return"][index]}
    return {"eval_return": None} | {
        x: line[x] for x in ("eval_return", "eval_returns") if x in line
    }


@functools.cache
def _unpacked(file: Path, *identity: object) -> Path:
    about, texts, policy, given = _read(file, file)
    scratch = tempfile.mkdtemp(prefix="qdeck-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    (folder := Path(scratch, "run")).mkdir()
    stored_config.write(folder / "config.yaml", texts.pop("config.yaml"))
    for name, text in texts.items():
        checked_files.write_with_spare(folder / name, text)
    Checkpoints(folder).save_policy(policy, step := about.pop("step"))
    recorded_outputs.save(folder / "checkpoints" / str(step), given)
    facts = {name: about[name] for name in about.keys() - {"policy", "outputs", "checksum"}}
    with contextlib.closing(Metrics(folder, 0)) as metrics:
        metrics.write({"step": step} | {k: x for k, x in facts.items() if k.startswith("eval_")})
    RunFolder(folder).finish({"steps": step, "best_step": step, **facts})
    return folder


def _read(file: Path, name: Path) -> tuple[dict[str, Any], dict[str, str], Any, dict[str, Any]]:
    """Its index, its other texts, the policy, and the policy's recorded outputs."""
    _check_size(name, file.stat().st_size)
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            _check_size(name, sum(entry.file_size for entry in entries))
            texts = [x for x in entries if not x.filename.startswith(("policy/", "outputs/"))]
            if len(entries) > _MOST_ENTRIES or sum(x.file_size for x in texts) > _MOST_TEXT:
                raise InputError(
                    f"{name} is too large: a {SUFFIX} file has at most {_MOST_ENTRIES:,} entries, "
                    f"and {_MOST_TEXT / 1e6:g} MB of text."
                )
            content = {entry.filename: archive.read(entry) for entry in texts}
            about = json.loads(content[_INDEX])
            refuse_later(name, about["format_version"])
            found = archives.take(archive, [x.filename for x in entries if x not in texts])
        policy = jax.tree.map(lambda number: found[f"policy/{number}"], about["policy"])
        if arrays.sha256(policy) != about["params_sha256"] or type(about["step"]) is not int:
            raise ValueError("it holds other parameters than were saved")
        given = {each: found[f"outputs/{each}"] for each in about["outputs"]}
        names = "config.yaml", "run.json", *(content.keys() & _DESCRIPTIONS)
        return about, {each: content[each].decode() for each in names}, policy, given
    except (InputError, PermissionError):
        raise
    except Exception as error:  # Neither zipfile nor NumPy has one type for a damaged file.
        cause = f"it has no {error}" if isinstance(error, KeyError) else arrays.cause(error)
        raise damaged(file, cause) from error


def _check_size(name: object, size: int) -> None:
    if size > _MOST_BYTES:
        raise InputError(
            f"{name} is too large: it holds {size / 1e9:.1f} GB, and a {SUFFIX} file may hold "
            f"{_MOST_BYTES / 1e9:g}."
        )


def _downloaded(address: str) -> Path:
    found = re.fullmatch(rf"{_HUB}([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)", address)
    if not (found and _has_suffix(address)):
        raise InputError(f"{address} must be {_HUB}OWNER/REPOSITORY[@REVISION]/FILE{SUFFIX}.")
    extras.require("hub")
    import huggingface_hub

    get: Any = functools.partial(huggingface_hub.hf_hub_download, found[1], found[3])
    try:
        # Without a connection, a copy in the cache is used.
        with contextlib.suppress(huggingface_hub.errors.DryRunError):
            _check_size(address, get(revision=found[2], dry_run=True).file_size)
        return Path(get(revision=found[2]))
    except InputError:
        raise
    except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
        raise InputError(f"{address} cannot be downloaded: {arrays.cause(error)}.") from error


def _has_suffix(path: Where) -> bool:
    return str(path).lower().endswith(SUFFIX)


def _is_ours(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, _INDEX).exists()
