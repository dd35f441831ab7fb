"""A sweep's folder: `sweep.json`, and a run folder with a `log.txt` for each point."""

import functools
import re
import signal
from pathlib import Path
from typing import NamedTuple

from agents.settings import InputError
from envs import arguments
from experiments.storage.checked_files import Damaged, read_json, to_json, write_atomically
from experiments.storage.run_folder import RunFolder, saved_steps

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
    """`name` is its folder's, and `steps` is where it has finished."""

    name: str
    flags: list[str]
    steps: int


class Status(NamedTuple):
    """`state` is waiting, queued, running, stopped, failed or finished."""

    state: str
    detail: str = ""


class Sweep(NamedTuple):
    experiment: str
    points: list[Point]

    def write(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        points = [point._asdict() for point in self.points]
        write_atomically(root / FILE, to_json({"experiment": self.experiment, "points": points}))


def read(root: Path) -> Sweep:
    if not (root / FILE).exists():
        raise InputError(f"{root} holds no sweep: it has no {FILE}.")
    remedy = "Repeat the sweep's command to write it again."
    try:
        stored = read_json(root / FILE)
        return Sweep(stored["experiment"], [Point(**point) for point in stored["points"]])
    except Damaged as damage:
        raise Damaged(root / FILE, damage.problem, remedy) from None
    except (KeyError, TypeError) as error:
        raise Damaged(root / FILE, "does not list the sweep's points", remedy) from error


def check_own(root: Path, points: list[Point]) -> None:
    """Refuses a folder in which a sweep of `points` would write to another program's file."""
    try:
        read(root)
    except InputError:
        # A sweep whose list is damaged or lost still has its runs.
        if any((root / point.name / "config.yaml").exists() for point in points):
            return
        for path in (root / FILE, *(root / point.name / LOG for point in points)):
            if path.exists():
                raise InputError(
                    f"{path} is not from a sweep. Move it away, or choose another --workdir."
                ) from None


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
    except InputError as error:
        return Status("failed", str(error))
    if summary.get("steps", 0) >= point.steps:
        score = summary.get("eval_return")
        return Status("finished", "" if score is None else f"evaluation {score:.4g}")
    saved = f"saved at step {max([0, *saved_steps(folder.path)]):,} of {point.steps:,}"
    if folder.in_use():
        return Status("running", saved)
    if cause := failure(folder.path):
        return Status("failed", cause)
    return Status("stopped", saved) if (folder.path / "config.yaml").exists() else Status("waiting")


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
