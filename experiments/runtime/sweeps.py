"""A sweep's folder: `sweep.json`, and a run folder with a `log.txt` for each point."""

import re
from pathlib import Path
from typing import NamedTuple

from agents.settings import InputError
from experiments.runtime.checked_files import Damaged, read_json, to_json, write_atomically
from experiments.runtime.run_folder import RunFolder, saved_steps

FILE, LOG = "sweep.json", "log.txt"
# A launcher ends the log with this line.
EXIT_LINE = "Exit status {}"
# Those of Ctrl-C and SIGTERM.
STOPPED = (130, 143)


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

    def arguments(self, point: Point, folder: object) -> list[str]:
        """What follows `python` to run a point."""
        return ["-m", f"experiments.{self.experiment}", *point.flags, f"--workdir={folder}"]

    def write(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        points = [point._asdict() for point in self.points]
        write_atomically(root / FILE, to_json({"experiment": self.experiment, "points": points}))


def read(root: Path) -> Sweep:
    if not (root / FILE).exists():
        raise InputError(f"{root} holds no sweep: it has no {FILE}.")
    remedy = "Run the sweep's command again, which writes it anew."
    try:
        stored = read_json(root / FILE)
        return Sweep(stored["experiment"], [Point(**point) for point in stored["points"]])
    except Damaged as damage:
        raise Damaged(root / FILE, damage.problem, remedy) from None
    except (KeyError, TypeError) as error:
        raise Damaged(root / FILE, "does not list the sweep's points", remedy) from error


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


def failure(run: Path) -> str:
    """Why the last attempt at a point failed, if it did."""
    log = run / LOG
    *before, last = ["", *(log.read_text(errors="replace").splitlines() if log.exists() else [])]
    ended = re.fullmatch(EXIT_LINE.format(r"(\d+)"), last)
    if not ended or int(ended[1]) in (0, *STOPPED):
        return ""
    if int(ended[1]) > 128:
        return f"killed by signal {int(ended[1]) - 128}"
    recent = before[-4:]
    return ([line for line in recent if line.startswith("Error")] or recent)[-1]


def note_exit(run: Path, exit_status: int) -> None:
    with (run / LOG).open("a") as log:
        print(EXIT_LINE.format(exit_status), file=log)
