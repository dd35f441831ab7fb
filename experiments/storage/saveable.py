"""What a checkpoint asks of a driver."""

from typing import TYPE_CHECKING, Protocol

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


class Saveable(Protocol):
    """
    Attributes:
        step: How far the run is, in the unit of `--total_steps`.
        members: The seeds that it trains at once.
        training_envs: Games that are restored by playing them again. Its state has theirs under
            `games.`, in arrays whose shapes may change.
    """

    step: int
    members: int = 1
    frames: ReplayFrames | None = None
    training_envs: "TrainingEnvs | None" = None

    def outputs(self) -> dict[str, np.ndarray]:
        """If the policy's code may be edited: what it gives for fixed inputs, [members, ...]."""
        return {}

    def policy(self) -> Tree:
        """All that acting needs, as nested dictionaries of arrays."""

    def state(self) -> dict[str, np.ndarray]:
        """All that the run's future depends on, besides the settings and the frames.

        Names that begin with `learner.` are the same in every process, and are stored once. Later
        work must not change the arrays.
        """

    def restore(self, state: dict[str, np.ndarray]) -> None: ...
