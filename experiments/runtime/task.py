"""What the loop asks of an experiment."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from agents.types import Tree

if TYPE_CHECKING:
    from envs.training import TrainingEnvs


class ReplayFrames(Protocol):
    """Rows that never change once written, of which the latest are held: a replay's frames.

    They are too large to save whole, so each checkpoint adds only the rows that are new. It
    may read them over several steps, so one `advance` adds at most twice as many as any before it.
    """

    @property
    def row_bytes(self) -> int: ...

    def held(self) -> range:
        """The rows in memory, by their count since the run began."""

    def read(self, rows: range) -> dict[str, np.ndarray]:
        """Arrays [rows, ...] by name: `rows`, or `rows.KEY` for each key of an observation."""

    def write(self, rows: range, values: dict[str, np.ndarray]) -> None: ...


@runtime_checkable
class Adapts(Protocol):
    def adapt(self, policy: Tree) -> Tree:
        """The policy of `init_from`, with what it can reshape in the shapes of its own."""


@runtime_checkable
class KeepsFiles(Protocol):
    """A task that has files of its own in the run's folder."""

    def attach(self, folder: Path) -> None:
        """Comes first, and may refuse the folder. Nothing is written there before `start`."""


@runtime_checkable
class PlaysGames(Protocol):
    """A task whose games are restored by playing them again. The loop starts those first.

    Its state has theirs under `games.`, in arrays whose shapes may change.
    """

    @property
    def training_envs(self) -> "TrainingEnvs": ...


@runtime_checkable
class Anneals(Protocol):
    """A task whose learning rate may depend on the run's length."""

    def learning_rate(self, settings: Any) -> float | None:
        """What it would be now under `settings`, or None if that is unknown."""


@runtime_checkable
class RunsUsersCode(Protocol):
    """A task whose policy is made by code that may be edited after a checkpoint is saved."""

    def outputs(self) -> dict[str, np.ndarray]:
        """What the policy gives for fixed inputs, [members, inputs, ...]."""


class Task(Protocol):
    """Training, a little at a time. Making one checks its settings and does no long work.

    In a run of several processes each has a task, and all are called alike, except that only the
    primary one is asked to `evaluate`. Only `allocate`, `start`, `advance`, `wait` and `metrics`
    may wait for another process.

    A task that trains several seeds at once has their number as `members`. See `runtime.members`.
    """

    @property
    def step(self) -> int:
        """How far the run is, in the unit of `--total_steps`."""

    @property
    def updates(self) -> int: ...

    @property
    def frames(self) -> ReplayFrames | None: ...

    def allocate(self) -> None:
        """Makes the state of step 0. `restore` may follow."""

    def adopt(self, policy: Tree) -> None:
        """At step 0, takes another run's `policy`, which has the shapes of its own."""

    def start(self) -> None:
        """Starts whatever produces data, from the present state."""

    def advance(self) -> None:
        """Does the next piece of work. Its result may still be on the way when this returns.

        After an error the loop tries to save. `state` must then raise, unless it is that of a step.
        """

    def wait(self) -> None:
        """Returns when the devices have finished."""

    def close(self) -> None:
        """Frees what `start` took."""

    def metrics(self) -> dict[str, float]:
        """Numbers to log. `train_return` is shown as progress."""

    def evaluate(self) -> dict[str, Any]:
        """Scores, or nothing. This changes no state.

        The highest `eval_return` is the best. The last `figure`, from `figures.figure`, is drawn.
        """

    def protocol(self) -> dict[str, Any]:
        """Everything that those scores depend on besides the policy."""

    def policy(self) -> Tree:
        """All that acting needs, as nested dictionaries of arrays."""

    def state(self) -> dict[str, np.ndarray]:
        """All that the run's future depends on, besides the settings and the frames.

        Names that begin with `learner.` are the same in every process, and are stored once. Later
        work must not change the arrays.
        """

    def restore(self, state: dict[str, np.ndarray]) -> None: ...
