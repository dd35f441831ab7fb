"""What the folders hold, with each run that is unfinished or damaged marked as such."""

import dataclasses
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from agents.settings import InputError
from experiments.runtime import descriptions, entry, run_folder, sweeps
from experiments.runtime.metrics import read_metrics

# Each kind of score, by its key in a line of metrics.
KINDS = {"evaluation": "eval_return", "training": "train_return"}

# Among a run's values, the digest of its experiment's file, and that of one which has no file.
CODE, NO_FILE = "file_sha256", "none"

# Runs that differ only in these are repeats of one method.
_INCIDENTAL = ("seed", "env", "log_every", "checkpoint_every", "keep_checkpoints", "replay_on")


@dataclasses.dataclass
class Result:
    """One run. `state` is finished, unfinished, damaged or left out, and `note` says why.

    Attributes:
        changes: The settings that differ from its preset's. `organise` adds any others that tell
            it from another method.
        values: Its settings, and the digests of the user's files. Incidental ones are left out.
        defaults: The declared default of each setting, which a run from before it existed had.
        protocol: What its scores depend on, besides the game and the policy.
        scores: Its last score of each kind, if it has finished.
    """

    name: str
    state: str
    note: str = ""
    experiment: str = ""
    preset: str = ""
    game: str = ""
    seed: int | None = None
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    protocol: dict[str, Any] = dataclasses.field(default_factory=dict)
    lines: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    scores: dict[str, float] = dataclasses.field(default_factory=dict)
    others: dict[str, float] = dataclasses.field(default_factory=dict)

    def curve(self, kind: str, axis: str) -> tuple[list[float], list[float]]:
        lines = [line for line in self.lines if _is_number(line.get(KINDS[kind]))]
        return [line[axis] for line in lines], [line[KINDS[kind]] for line in lines]


def collect(paths: Sequence[str]) -> list[Result]:
    """Every run in or below `paths`, once."""
    found: dict[Path, Path] = {}
    for path in map(run_folder.local, paths):
        if not path.is_dir():
            raise InputError(f"{path} is no folder. Name the folders of runs or of sweeps.")
        if not (folders := list(_find(path))):
            raise InputError(f"{path} holds no run and no sweep.")
        for folder in folders:
            found.setdefault(folder.resolve(), folder)
    return [_read(folder) for folder in found.values()]


def _find(path: Path) -> Iterator[Path]:
    seen = set()
    for top, below, files in os.walk(path, followlinks=True):
        seen.add(os.path.realpath(top))
        new = (name for name in below if os.path.realpath(Path(top, name)) not in seen)
        below[:] = sorted(name for name in new if not name.startswith("."))
        if sweeps.FILE in files:
            try:
                yield from (Path(top, point.name) for point in sweeps.read(Path(top)).points)
            except InputError:
                yield Path(top)
        elif {"metrics.jsonl", "summary.json", ".lock", ".config.yaml"} & set(files):
            below.clear()
            yield Path(top)


def _read(path: Path) -> Result:
    name = str(path).encode(errors="replace").decode()
    try:
        if (path / sweeps.FILE).exists():
            sweeps.read(path)
        if not any((path / file).exists() for file in ("config.yaml", "metrics.jsonl")):
            return Result(name, "unfinished", sweeps.failure(path) or "It has not started.")
        return _read_run(name, run_folder.RunFolder(path))
    except entry.EXPECTED as error:
        return Result(name, "damaged", entry.explain(error))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        return Result(name, "damaged", f"Its metrics or its summary are malformed: {error!r}.")


def _read_run(name: str, folder: run_folder.RunFolder) -> Result:
    values, summary, lines = folder.stored_values(), folder.summary(), read_metrics(folder.path)
    experiment, preset = str(values.pop("experiment")), str(values.pop("preset"))
    description = descriptions.read(folder)
    values, usual = _renamed(values), _renamed(description["preset_values"])
    if not all(_is_number(line[key]) for line in lines for key in ("step", "wall_seconds")):
        raise InputError("A line of metrics.jsonl has no step or no time.")
    protocol = dict(summary.get("protocol") or description.get("protocol", {}))
    game = str(protocol.pop("env", None) or values.get("task", preset))
    result = Result(name, "finished", "", experiment, preset, game, values["seed"])
    values = {k: v for k, v in values.items() if k not in _INCIDENTAL}
    changes = {k: v for k, v in values.items() if v != usual.get(k, v)}
    changes |= {"task": values["task"]} if "task" in values else {}
    # Each process samples from a replay of its own, so their number is part of the method.
    changes |= {"processes": count} if (count := summary.get("processes", 1)) > 1 else {}
    result.changes, result.protocol, result.lines = changes, protocol, lines
    result.values = values | _digests(description)
    result.defaults = description.get("default_values", {})
    if "imported" in summary:
        result.state, result.note = "left out", "It holds an imported policy, and has no scores."
    elif not (folder.path / "summary.json").exists():
        reached = f"It has reached step {lines[-1]['step'] if lines else 0:,}."
        result.state, result.note = "unfinished", f"{reached} {sweeps.failure(folder.path)}".strip()
    elif not summary:
        raise InputError("summary.json cannot be read.")
    elif not lines or lines[-1]["step"] != summary["steps"]:
        raise InputError(f"metrics.jsonl does not end at the summary's step, {summary['steps']}.")
    else:
        last = lines[-1]
        result.scores = {
            kind: last[key] for kind, key in KINDS.items() if _is_number(last.get(key))
        }
        result.others = {k: v for k, v in summary.get("results", {}).items() if _is_number(v)}
    return result


def _renamed(values: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has another name for one setting."""
    is_old = "replay_on" in values and "optimize_for" not in values
    return {"optimize_for" if is_old and k == "path" else k: v for k, v in values.items()}


def _digests(description: dict[str, Any]) -> dict[str, str]:
    """For each of the user's files, the versions that the run has trained with."""
    versions: dict[str, dict[str, None]] = {}
    for code in (description, *description.get("resumed_with", [])):
        for name, digest in {CODE: code.get("file_sha256"), **code.get("modules", {})}.items():
            versions.setdefault(name, {})[(digest or NO_FILE)[:8]] = None
    return {name: "+".join(each) for name, each in versions.items()}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
