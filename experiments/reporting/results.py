"""What the folders hold, with each run that failed, is unfinished or is damaged marked as such."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from agents.settings import InputError
from envs import arguments
from experiments.reporting import curves
from experiments.reporting.curves import Curve
from experiments.reporting.wording import printable, spell
from experiments.settings import entry, flags
from experiments.storage import (
    checked_files,
    descriptions,
    run_folder,
    stopping,
    stored_config,
    sweeps,
)
from experiments.storage.run_folder import RunFolder

Paths = Sequence[str | os.PathLike[str]]

# Among a run's values, the digest of its experiment's file, and that of one which has no file.
CODE, NO_FILE = "file_sha256", "none"

# Runs that differ only in these are repeats of one method.
_INCIDENTAL = {
    *("seed", "env", "vary", "log_every", "checkpoint_every", "keep_checkpoints"),
    *("replay_on", "observation_spec"),
}
# More points of a curve than a figure can show.
_KEPT_POINTS = 500
# The states of runs that ended by a fault, and so may hide a method's worst scores.
FAILURES = ("diverged", "failed", "killed")
_MALFORMED = LookupError, TypeError, ValueError, AttributeError, OverflowError


@dataclasses.dataclass
class Result:
    """One run, or one member of a run of many seeds.

    Attributes:
        state: finished, unfinished, pruned, diverged, failed, killed, damaged or left out. `note`
            says why.
        changes: The settings that differ from its preset's. `organise` adds any others that tell
            it from another method.
        values: Its settings, and the digests of the user's files. Incidental ones are left out.
        code: For each of those files, the digest of each version that it has trained with.
        syntax: For such a digest, one that ignores comments and layout. Format 2 has none.
        defaults: The declared default of each setting, which a run from before it existed had.
        protocol: What its scores depend on, besides the game and the policy.
        steps: Those of its last line of metrics, as are `seconds`.
        curves: Its scores of each kind that it has logged.
        scores: Its last score of each kind, if it has finished.
        method: The name of its method, which `organise` gives it.
        folder: The name of the run of many seeds that it is a member of, if it is one.
        data: The name of the data set that it learned from, if it is offline.
        source: Its `init_from`, as it was typed.
        label: The name that the user has given its method, and `place` that name's, from 0.
        sweep: The folder of the sweep that lists it, if one does. The next four are from that list.
        recipe: Equal for the points of a sweep that differ only in `env` and `seeds`.
        swept: The settings that its sweep varies.
        trial: Its trial in a search. A search's fresh seeds have none, and are `is_tuned`.
        is_aside: Whether it is a trial, or an earlier best, that those fresh seeds stand in for.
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
    code: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    syntax: dict[str, str] = dataclasses.field(default_factory=dict)
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    protocol: dict[str, Any] = dataclasses.field(default_factory=dict)
    steps: int | None = None
    seconds: float | None = None
    curves: dict[str, Curve] = dataclasses.field(default_factory=dict)
    scores: dict[str, float] = dataclasses.field(default_factory=dict)
    others: dict[str, float] = dataclasses.field(default_factory=dict)
    method: str = ""
    folder: str = ""
    path: Path = Path()
    has_secret: bool = False
    data: str = ""
    source: str = ""
    label: str = ""
    place: int = 0
    sweep: Path | None = None
    recipe: tuple[str, ...] = ()
    env: str = ""
    seeds: range = range(0)
    swept: frozenset[str] = frozenset()
    trial: int | None = None
    is_tuned: bool = False
    is_aside: bool = False

    def value(self, name: str) -> Any:
        """None for a setting that its agent does not have."""
        return self.values.get(name, self.defaults.get(name))


def find(paths: Paths) -> list[Path]:
    """The folder of every run in or below `paths`, once."""
    if not paths:
        raise InputError("Name one or more folders of runs or of sweeps.")
    found: dict[Path, Path] = {}
    for path in map(run_folder.local, paths):
        if not path.is_dir():
            raise InputError(f"{path} is no folder. Name the folders of runs or of sweeps.")
        if not (folders := list(below(path))):
            raise InputError(f"{path} holds no run folder and no sweep. Name a --workdir.")
        for folder in folders:
            found.setdefault(folder.resolve(), folder)
    return list(found.values())


def read(
    folders: Sequence[Path], on_whole: Callable[[Result], None] = lambda _: None
) -> list[Result]:
    """With thinned curves, so that memory does not grow with the length of the logs.

    `on_whole` is shown each result before that.
    """
    results = []
    for folder in folders:
        for result in _read(folder):
            result.path = folder
            _note_sweep(result)
            _hide_secrets(result, folder)
            on_whole(result)
            result.curves = {kind: x.thinned(_KEPT_POINTS) for kind, x in result.curves.items()}
            results.append(result)
    name_versions(results)
    return results


def _note_sweep(result: Result) -> None:
    root = result.path.parent
    if not (root / sweeps.FILE).exists():
        return
    points, swept, is_search = _listed(root.absolute(), (root / sweeps.FILE).stat().st_mtime_ns)
    if not (point := points.get(result.path.name)):
        return
    others, own = flags.divide(point.flags, ("seed", "num_seeds", "env"))
    first = int(own.get("seed", 0))
    result.sweep, result.recipe, result.swept = root, (str(root), *sorted(others)), swept
    result.env, result.seeds = (
        own.get("env", ""),
        range(first, first + int(own.get("num_seeds", 1))),
    )
    result.trial, result.is_tuned = point.trial, is_search and point.trial is None
    result.is_aside = point.dropped == "superseded"
    if not result.experiment:
        result.protocol = {k: x for k, x in (point.protocol or {}).items() if k != "env"}
    if point.dropped == "pruned" and result.state == "unfinished":
        result.state, result.note = (
            "pruned",
            f"The search stopped it at step {result.steps or 0:,}.",
        )


@functools.lru_cache(maxsize=16)
def _listed(root: Path, changed: int) -> tuple[dict[str, sweeps.Point], frozenset[str], bool]:
    """A sweep's points by name, the flags that it varies, and whether it is a search."""
    try:
        sweep = sweeps.read(root)
    except InputError:
        return {}, frozenset(), False
    words = [set(point.flags) for point in sweep.points] or [set()]
    varied = set.union(*words) - set.intersection(*words)
    swept = frozenset(word[2:].partition("=")[0] for word in varied)
    return {point.name: point for point in sweep.points}, swept, bool(sweep.search)


def _hide_secrets(result: Result, folder: Path) -> None:
    """A run may have stored one among its environment's arguments."""
    name, env_args = sweeps.public_name(folder), str(result.values.get("env_args", ""))
    if name == folder.name and not arguments.has_secret([env_args, result.note]):
        return
    result.has_secret = True
    for field in ("name", "folder", "note"):
        setattr(result, field, getattr(result, field).replace(folder.name, name))
    result.note = arguments.hidden_in(result.note, env_args)
    for values in (result.values, result.changes, result.protocol):
        values.update(arguments.hidden({k: v for k, v in values.items() if k == "env_args"}))


def below(path: Path) -> Iterator[Path]:
    seen = set()
    for top, inner, files in os.walk(path, followlinks=True):
        seen.add(os.path.realpath(top))
        if sweeps.FILE in files:
            try:
                yield from (Path(top, point.name) for point in sweeps.read(Path(top)).points)
            except InputError:
                yield Path(top)
        elif {"metrics.jsonl", "summary.json", ".lock", ".config.yaml"} & set(files):
            inner.clear()
            yield Path(top)
        new = (name for name in inner if os.path.realpath(Path(top, name)) not in seen)
        inner[:] = sorted(name for name in new if not name.startswith("."))


def _read(path: Path) -> list[Result]:
    name = str(path).encode(errors="replace").decode()
    try:
        if (path / sweeps.FILE).exists():
            sweeps.read(path)
        if not any((path / file).exists() for file in ("config.yaml", "metrics.jsonl")):
            return [Result(name, *_from_log(path) or ("unfinished", "It has not started."))]
        return list(_read_run(name, run_folder.RunFolder(path)))
    except entry.EXPECTED as error:
        note = printable(entry.explain(error))
    except _MALFORMED as error:
        note = f"Its metrics or its summary are malformed: {error!r}."
    # Its settings may be intact, and say which method lacks a run.
    with contextlib.suppress(*entry.EXPECTED, *_MALFORMED):
        return [dataclasses.replace(x, state="damaged", note=note) for x in described(path, name)]
    return [Result(name, "damaged", note)]


def described(path: Path, name: str = "") -> list[Result]:
    """Each member of a run, with its settings but no state and no scores."""
    folder, found = RunFolder(path), []
    stored, summary = folder.stored_values(), folder.readable_summary()
    experiment, preset = str(stored.pop("experiment")), str(stored.pop("preset"))
    description = descriptions.read(folder)
    usual, members = description["preset_values"], description.get("members") or [{}]
    protocol = dict(summary.get("protocol") or description.get("protocol", {}))
    data = description.get("data", {}).get("name", "")
    game = str(protocol.pop("env", None) or stored.get("task", data or preset))
    # A keyboard study averages its seeds itself, so there their number is part of the method.
    ignored = _INCIDENTAL | ({"num_seeds"} if "vary" in stored else set())
    for member in members:
        values = {k: v for k, v in (stored | member).items() if k not in ignored}
        changes = {k: v for k, v in values.items() if v != usual.get(k, v)}
        changes |= {"task": values["task"]} if "task" in values else {}
        # Each process samples from a replay of its own, so their number is part of the method.
        changes |= {"processes": count} if (count := summary.get("processes", 1)) > 1 else {}
        own_name = f"{name} [{spell(member)}]" if len(members) > 1 else name
        result = Result(own_name, "", "", experiment, preset, game, (stored | member)["seed"])
        result.changes, result.protocol, result.path, result.data = changes, protocol, path, data
        result.values = values | {"processes": count}
        result.code, result.syntax = _code(description)
        result.folder = name if len(members) > 1 else ""
        result.defaults = description.get("default_values", {})
        found.append(result)
    return found


def _read_run(name: str, folder: RunFolder) -> Iterator[Result]:
    members, summary = described(folder.path, name), folder.summary()
    last, all_curves = curves.read(folder.path, len(members))
    state, note = _state(folder.path, summary, last.get("step", 0))
    for index, (result, own_curves) in enumerate(zip(members, all_curves, strict=True)):
        result.state, result.note, result.curves = state, note, own_curves
        result.steps, result.seconds = last.get("step"), last.get("wall_seconds")
        # A member that diverges logs nothing more, while the others go on.
        if "seeds" in last and all(each[index] is None for each in last["seeds"].values()):
            result.state = "diverged"
            result.note = "Its loss or its parameters stopped being finite. The others went on."
        elif state == "finished":
            result.scores = {
                kind: float(curve.scores[-1])
                for kind, curve in own_curves.items()
                if curve.steps[-1] == result.steps
            }
            result.others = {k: v for k, v in summary.get("results", {}).items() if _is_number(v)}
        yield result


def _state(run: Path, summary: dict[str, Any], logged: int) -> tuple[str, str]:
    if "imported" in summary:
        return "left out", "It holds an imported policy, and has no scores."
    if not summary:
        state, note = _ending(run, logged)
        return state, printable(note)
    if logged != summary["steps"]:
        raise InputError(f"metrics.jsonl does not end at the summary's step, {summary['steps']}.")
    steps = ", ".join(f"{each['step']:,}" for each in summary.get("inexact_resumes", []))
    return "finished", steps and f"It resumed with new episodes at step {steps}, so not exactly."


def _ending(run: Path, logged: int) -> tuple[str, str]:
    """The state of a run with no summary, whose metrics end at step `logged`, and a note."""
    if _is_running(run):
        return "unfinished", f"It is running, and has reached step {logged:,}."
    if (run / stopping.FILE).exists():
        stop = checked_files.read_json(run / stopping.FILE)
        if stop["cause"] == "interrupted":
            return "unfinished", f"It was interrupted at step {stop['step']:,}."
        state = "diverged" if stop["cause"] == "diverged" else "failed"
        # The message of a run that diverged gives the step too.
        message = stop["message"].replace(f" at step {stop['step']}.", ".")
        return state, f"Stopped at step {stop['step']:,}. {message}"
    if ending := _from_log(run):
        return ending[0], f"After step {logged:,}: {ending[1]}"
    # Format 1 recorded no ending, not even an interrupt.
    if stored_config.version(run / "config.yaml") == 1:
        return "unfinished", f"It has reached step {logged:,}."
    return "killed", (
        f"It ended after step {logged:,} and left no cause, as when memory or a job's time runs "
        "out. A copy of a running run looks the same."
    )


def _from_log(run: Path) -> tuple[str, str] | None:
    """The same from the log of a sweep's point, if it has failed."""
    if not (cause := sweeps.failure(run)):
        return None
    if "not finite at step" in cause:
        return "diverged", cause
    return "killed" if cause.startswith("killed by signal") else "failed", cause


def _is_running(run: Path) -> bool:
    # Reading must not add a lock file, and cannot take the lock in a read-only folder.
    with contextlib.suppress(OSError):
        return (run / ".lock").exists() and RunFolder(run).in_use()
    return False


def _code(description: dict[str, Any]) -> tuple[dict[str, list[str]], dict[str, str]]:
    versions: dict[str, list[str]] = {}
    syntax: dict[str, str] = {}
    for code in (description, *description.get("resumed_with", [])):
        syntax |= code.get("syntax", {})
        for name, digest in {CODE: code.get("file_sha256"), **code.get("modules", {})}.items():
            versions.setdefault(name, []).append(digest or NO_FILE)
    return versions, syntax


def name_versions(results: Sequence[Result]) -> None:
    """Versions of a file that differ only in comments and layout share one digest in `values`."""
    syntax = {digest: same for result in results for digest, same in result.syntax.items()}
    first = {same: digest for digest, same in reversed(syntax.items())}
    for result in results:
        for name, digests in result.code.items():
            named = {first.get(syntax.get(each, ""), each)[:8]: None for each in digests}
            result.values[name] = "+".join(named)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
