"""What the loop asks of a driver."""

import abc
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agents.types import Tree
from experiments.storage.saveable import Saveable


class Driver(Saveable):
    """Training, a little at a time. Making one checks its settings and does no long work.

    In a run of several processes each has a driver, and all are called alike, except that only the
    primary one is asked to `evaluate`. Only `allocate`, `start`, `advance`, `wait` and `metrics`
    may wait for another process.
    """

    # Whether another thread may call an `evaluation` while training goes on.
    evaluates_meanwhile = False
    # A step at which the loop stops early, or 0. `advance` should not go far beyond it.
    stop_at = 0

    @property
    @abc.abstractmethod
    def updates(self) -> int: ...

    def attach(self, folder: Path) -> None:
        """Comes first, and may refuse the folder. Nothing is written there before `start`."""

    def allocate(self) -> None:
        """Makes the state of step 0. `restore` may follow."""

    def adapt(self, policy: Tree) -> Tree:
        """The policy of `init_from`, with what it can reshape in the shapes of its own."""
        return policy

    def adopt(self, policy: Tree) -> None:
        """At step 0, takes another run's `policy`, which has the shapes of its own."""

    def start(self) -> None:
        """Starts whatever produces data, from the present state."""

    @abc.abstractmethod
    def advance(self) -> None:
        """Does the next piece of work. Its result may still be on the way when this returns.

        After an error the loop tries to save. `state` must then raise, unless it is that of a step.
        """

    def wait(self) -> None:
        """Returns when the devices have finished."""

    def close(self) -> None:
        """Frees what `start` took."""

    @abc.abstractmethod
    def metrics(self) -> dict[str, float]:
        """Numbers to log. `train_return` is shown as progress."""

    def learning_rate(self, settings: Any) -> float | None:
        """What it would be now under `settings`, if that is known."""
        return None

    def diverged_members(self) -> list[int]:
        """Those whose loss or parameters have stopped being finite."""
        return []

    @abc.abstractmethod
    def evaluate(self) -> dict[str, Any]:
        """Scores, or nothing. This changes no state.

        The highest `eval_return` is the best. The last `figure`, from `figures.figure`, is drawn.
        """

    def evaluation(self, abandoned: threading.Event) -> Callable[[], dict[str, Any]]:
        """`evaluate`, for a copy of the present policy. It may raise once it is `abandoned`."""
        raise NotImplementedError

    @abc.abstractmethod
    def protocol(self) -> dict[str, Any]:
        """Everything that those scores depend on besides the policy."""
