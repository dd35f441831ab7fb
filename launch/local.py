"""`--backend=local`: so many points at a time on this machine."""

import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from agents.settings import InputError
from experiments.hardware.gpus import find as find_gpus
from experiments.storage import sweeps
from experiments.storage.sweeps import Point, Status, Sweep
from launch import backend, children
from launch.packing import Machine
from launch.plan import Plan


class Local:
    def __init__(self, root: Path, parallel: int, gpus: str) -> None:
        self._root, self._gpus = root, gpus
        cards = len(find_gpus(gpus))
        self._parallel = parallel or max(1, cards)
        self.devices, self.machine = cards // self._parallel, Machine(self._parallel, cards)

    def describe(self, sweep: Plan) -> Iterator[str]:
        points, places = self._schedule(sweep)
        for index, point in enumerate(points):
            yield shlex.join([*places[index % len(places)], *command(sweep, point, self._root)])

    def run(self, sweep: Plan) -> int:
        with claim(self._root):
            points, places = self._schedule(sweep)
            sweep.write(self._root)
            backend.announce(sweep, points)

            def start(point: Point, slot: int) -> list[subprocess.Popen]:
                words = [*places[slot], *command(sweep, point, self._root)]
                # In a session of its own, a point hears of Ctrl-C once, from this process.
                return [start_logged(words, self._root / point.name, start_new_session=True)]

            return backend.work_through(
                points,
                len(places),
                start,
                stop=_terminate,
                ended=lambda point, status: sweeps.note_exit(self._root / point.name, status),
            )

    def survey(self) -> dict[str, Status]:
        return survey(sweeps.read(self._root), self._root)

    def stored(self) -> Sweep | None:
        return sweeps.readable(self._root)

    def _schedule(self, sweep: Plan) -> tuple[list[Point], list[list[str]]]:
        sweep.check_folders(self._root)
        points = backend.to_do(sweep, survey(sweep, self._root))
        # The shares do not depend on the points, since rounding depends on the number of cores.
        return points, children.places(self._parallel, self._gpus, "parallel", len(sweep.points))


def survey(sweep: Sweep | Plan, root: Path) -> dict[str, Status]:
    return {point.name: sweeps.status(root, point) for point in sweep.points}


def command(sweep: Plan, point: Point, root: Path) -> list[str]:
    return [sys.executable, *sweep.arguments(point, root)]


def start_logged(words: list[str], folder: Path, **options: Any) -> subprocess.Popen:
    folder.mkdir(exist_ok=True)
    with (folder / sweeps.LOG).open("a") as log:
        print(f"$ {shlex.join(words)}", file=log, flush=True)
        return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)


def _terminate(processes: list[subprocess.Popen]) -> None:
    for process in processes:
        process.terminate()


def claim(root: Path) -> filelock.AcquireReturnProxy:
    root.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(root / ".sweep.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another launcher is running {root}. --status shows its points."
        ) from None
