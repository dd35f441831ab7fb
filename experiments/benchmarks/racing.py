"""Contestants that take turns, and peers that run in a Python of their own."""

import contextlib
import dataclasses
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from agents.settings import InputError
from experiments.storage import run_folder

# Does about so many steps, and returns its steps/s.
Contestant = Callable[[int], float]


@dataclasses.dataclass(frozen=True)
class Race:
    rounds: int
    seconds: float
    peer_python: str

    def run(self, title: str, contestants: Mapping[str, Contestant], first_steps: int = 64) -> None:
        each = contestants.items()
        steps = {name: self.steps_for(run, first_steps) for name, run in each}
        show(title, [{name: run(steps[name]) for name, run in each} for _ in range(self.rounds)])

    def steps_for(self, run: Contestant, first_steps: int = 64) -> int:
        """Those of a turn. A fast contestant's first steps are too few to time."""
        speed = run(first_steps)
        if speed * self.seconds > 100 * first_steps:
            speed = run(int(speed * self.seconds / 4))
        return int(speed * self.seconds) + 1

    def median(self, run: Contestant, steps: int) -> float:
        return statistics.median(run(steps) for _ in range(self.rounds))

    @contextlib.contextmanager
    def peer(
        self, script: str, packages: str, work: Mapping[str, Any]
    ) -> Iterator[dict[str, Callable[[Any], Any]]]:
        """By the peer's name, a function that sends it a line of JSON and returns its answer.

        There is none without `peer_python`. The script is given `work`, and first prints its name.
        """
        if not (python := self.peer_python):
            yield {}
            return
        path = Path(__file__).with_name("peers") / script
        command = [str(run_folder.local(python)), "-I", str(path), json.dumps(work)]
        pipe = subprocess.PIPE
        with (
            tempfile.TemporaryFile("w+") as errors,
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as process,
        ):

            def answer() -> str:
                assert process.stdout is not None
                if line := process.stdout.readline():
                    return line.strip()
                errors.seek(0)
                cause = "".join(errors.read().splitlines()[-1:])
                raise InputError(
                    f"The peer stopped: {cause}\nIt needs: {python} -m pip install {packages}"
                )

            def ask(question: Any) -> Any:
                print(json.dumps(question), file=process.stdin, flush=True)
                return json.loads(answer())

            yield {answer(): ask}


def show(title: str, rounds: Sequence[Mapping[str, float]]) -> None:
    """Prints each contestant's speed, and its ratio to the first's in the same round."""
    print(title)
    for name in rounds[0]:
        ratios = [speeds[name] / next(iter(speeds.values())) for speeds in rounds]
        print(
            f"{name:<30}{statistics.median(speeds[name] for speeds in rounds):11,.1f} steps/s"
            f"{statistics.median(ratios):8.2f}×  ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )
