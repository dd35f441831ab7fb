"""What training asks of a `--task`."""

from pathlib import Path
from typing import Any, Protocol

from envs.datasets.windows import Episodes
from experiments.recipes.sequence.interface import Interface
from experiments.recipes.sequence.policy import Policy


class Source(Protocol):
    interface: Interface

    def open(self, run: Path) -> tuple[Episodes, Episodes]:
        """The training and the held-out episodes. The latter may be empty."""

    def play(self, policy: Policy, run: Path) -> dict[str, Any]:
        """Scores in closed loop, as `Task.evaluate` gives them, or nothing."""

    def protocol(self) -> dict[str, Any]: ...
