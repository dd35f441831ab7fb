"""A sweep's folder: `sweep.json`, and a run folder with a `log.txt` for each point."""

import contextlib
import dataclasses
import functools
import re
import signal
from pathlib import Path
from typing import Any, NamedTuple

from agents.settings import InputError
from envs import arguments
from experiments.storage.checked_files import Damaged, read_json, to_json, write_atomically
from experiments.storage.metrics import read_batches
from experiments.storage.run_folder import RunFolder, saved_steps
from experiments.storage.searches import BEST, Search

FILE, LOG = "sweep.json", "log.txt"
# A launcher ends the log with this line.
EXIT_LINE = "Exit status {}"
# Those of Ctrl-C and SIGTERM.
STOPPED = (130, 143)
# On a TPU, each attempt at a point begins its log with this line.
START_LINE = "Started on worker {}. Workers in this run: {}"
# JAX aborts a process when another has stopped answering.
_ABORTED = 128 + signal.SIGABRT
_PEER_LOST = "Another process of this run has stopped"


class Point(NamedTuple):
    """
    Attributes:
        name: Its folder's.
        steps: Where it has finished.
        trial: In a search, the trial that it belongs to. A fresh seed has none.
        until: In a search, the step at which it stops to be scored.
        dropped: Why it is not to run: how its trial has ended. For a fresh seed, `postponed` while
            trials run, or `superseded` by another best.
        protocol: That of its scores, if it is known before it runs.
    """

    name: str
    flags: list[str]
    steps: int
    trial: int | None = None
    until: int = 0
    dropped: str = ""
    protocol: dict[str, Any] | None = None


class Status(NamedTuple):
    """
    Attributes:
        state: waiting, queued, running, stopped, failed or finished. A search adds paused, for a
            point that waits to be compared, and pruned.
        scores: In a search, each of its seeds' score at the step `until`.
    """

    state: str
    detail: str = ""
    scores: tuple[float, ...] = ()


class Sweep(NamedTuple):
    experiment: str
    points: list[Point]
    search: Search | None = None

    def write(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        points = [point._asdict() for point in self.points]
        values: dict[str, Any] = {"experiment": self.experiment, "points": points}
        if self.search:
            values["search"], before = dataclasses.asdict(self.search), readable(root)
            is_new = not (before and before.search and before.search.best == self.search.best)
            if self.search.best_yaml and (is_new or not (root / BEST).exists()):
                write_atomically(root / BEST, self.search.best_yaml)
        write_atomically(root / FILE, to_json(values))


def read(root: Path) -> Sweep:
    if not (root / FILE).exists():
        raise InputError(f"{root} holds no sweep: it has no {FILE}.")
    remedy = "Repeat the sweep's command to write it again."
    try:
        stored = read_json(root / FILE)
        search = Search.of(stored["search"]) if "search" in stored else None
        return Sweep(stored["experiment"], [Point(**point) for point in stored["points"]], search)
    except Damaged as damage:
        raise Damaged(root / FILE, damage.problem, remedy) from None
    except (KeyError, TypeError) as error:
        raise Damaged(root / FILE, "does not list the sweep's points", remedy) from error


def readable(root: Path) -> Sweep | None:
    """None if there is no sweep, or its list is damaged."""
    with contextlib.suppress(Damaged):
        return read(root) if (root / FILE).exists() else None
    return None


def check_own(root: Path, points: list[Point], is_search: bool) -> None:
    """Refuses a folder in which a sweep of `points` would write to another program's file."""
    if stored := readable(root):
        if bool(stored.search) != is_search:
            kind = "search" if stored.search else "sweep without --search"
            raise InputError(f"{root} holds a {kind}. Choose another --workdir.")
    # A sweep whose list is damaged or lost still has its runs.
    elif not any((root / point.name / "config.yaml").exists() for point in points):
        own = [FILE, BEST] if is_search else [FILE]
        for path in (*map(root.joinpath, own), *(root / point.name / LOG for point in points)):
            if path.exists():
                raise InputError(
                    f"{path} is not from a sweep. Move it away, or choose another --workdir."
                )


def public_name(run: Path) -> str:
    """Its folder's name. Only the closing hash of it, if it may spell out a secret."""
    file = run.parent / FILE
    if "env_args=" in run.name and file.exists() and _has_secret(file, file.stat().st_mtime_ns):
        return run.name[-8:]
    return run.name


@functools.cache
def _has_secret(file: Path, changed: int) -> bool:
    return arguments.has_secret(_text(file))


def status(root: Path, point: Point) -> Status:
    folder = RunFolder(root / point.name)
    try:
        summary = folder.summary()
        found = _status(folder, point, summary)
        is_there = point.until and max([0, *saved_steps(folder.path)]) >= point.until
        if found.state not in ("finished", "stopped") or not is_there:
            return found
        return _scored(found, folder.path, point)
    except InputError as error:
        return Status("failed", str(error))


def _status(folder: RunFolder, point: Point, summary: dict[str, Any]) -> Status:
    if summary.get("steps", 0) >= point.steps:
        score = summary.get("eval_return")
        return Status("finished", "" if score is None else f"evaluation {score:.4g}")
    saved = f"saved at step {max([0, *saved_steps(folder.path)]):,} of {point.steps:,}"
    if folder.in_use():
        return Status("running", saved)
    if cause := failure(folder.path):
        return Status("failed", cause)
    return Status("stopped", saved) if (folder.path / "config.yaml").exists() else Status("waiting")


def _scored(found: Status, run: Path, point: Point) -> Status:
    """From its first evaluation at `until` or later. An interrupt may have come before that."""
    lines = (x for batch in read_batches(run) for x in batch if x["step"] >= point.until)
    first = next(lines, None)
    if not first or (found.state == "stopped" and point.until >= point.steps):
        return found
    scored = (x for x in (first, *lines) if "eval_return" in x.get("seeds", x))
    if not (line := next(scored, None)):
        return Status("failed", "It gives no evaluation score, which a search needs.")
    scores = line["seeds"]["eval_return"] if "seeds" in line else [line["eval_return"]]
    if None in scores:
        return Status("failed", "A seed has diverged.")
    state = {"stopped": "pruned" if point.dropped == "pruned" else "paused"}
    return Status(state.get(found.state, found.state), found.detail, tuple(scores))


def log_name(worker: int | str) -> str:
    """That of one worker of a run over a pod."""
    return f"log-{worker}.txt" if worker else LOG


def failure(run: Path) -> str:
    """Why the last attempt at a run failed, if it did, from the logs of all its workers.

    Any of them may hold the cause: on a TPU, JAX's process 0 need not be worker 0. A worker that
    only followed another is named if no other is.
    """
    counts = re.findall(START_LINE.format(r"\d+", r"(\d+)"), _text(run / LOG))
    # An earlier attempt may have left the logs of more workers.
    workers = int(counts[-1]) if counts else 1 + len(list(run.glob(log_name("*"))))
    follower = ""
    for name in map(log_name, range(workers)):
        cause, its_own = _ending(_text(run / name))
        if cause and workers > 1:
            cause += f" ({name})"
        if its_own:
            return cause
        follower = follower or cause
    return follower


def _ending(log: str) -> tuple[str, bool]:
    """What a log's last attempt failed with, and whether the fault began in that process."""
    attempt: str = re.split(START_LINE.format(r"\d+", r"\d+"), log)[-1]
    *before, last = ["", *attempt.splitlines()]
    ended = re.fullmatch(EXIT_LINE.format(r"(\d+)"), last)
    if not ended or (status := int(ended[1])) in (0, *STOPPED):
        return "", False
    if status > 128:
        return f"killed by signal {status - 128}", status != _ABORTED
    if errors := [line for line in before[-4:] if line.startswith("Error")]:
        return errors[-1], _PEER_LOST not in errors[-1]
    return before[-1] or last, "Traceback" in attempt


def _text(log: Path) -> str:
    return log.read_text(errors="replace") if log.exists() else ""


def note_exit(run: Path, exit_status: int) -> None:
    with (run / LOG).open("a") as log:
        print(EXIT_LINE.format(exit_status), file=log)
