"""What the training loop asks of a memory."""

import abc
from typing import Self

from jax import Array

from agents.observations import EnvSpec
from agents.settings import InputError
from agents.types import TimeStep, Tree


class Memory(abc.ABC):
    """Pure functions of a state that holds experience.

    At each step the loop calls `add` with the time step, `record` with the agent's decision on it,
    and then `batch` for each update that has become due.
    """

    # For messages: the settings that decide its size, and the wait before the first update.
    size_setting = wait_setting = ""

    def for_env(self, env: EnvSpec, processes: int = 1) -> Self:
        """This memory as one of `processes` keeps it. Each has an equal share of the environments.

        It is the place to refuse settings that do not fit `env`.
        """
        if processes > 1:
            raise InputError(f"{type(self).__name__} cannot be shared by processes. Run just one.")
        return self

    @abc.abstractmethod
    def init(self, step: TimeStep, decision: Tree = None) -> Tree:
        """An empty memory for time steps like `step` and decisions like `decision`."""

    @abc.abstractmethod
    def add(self, state: Tree, step: TimeStep) -> Tree:
        """Stores a time step."""

    @abc.abstractmethod
    def record(self, state: Tree, decision: Tree) -> Tree:
        """Stores what the agent decided at the newest time step."""

    @abc.abstractmethod
    def updates_due(self, rows: int, num_envs: int) -> int:
        """The total of updates once each of the run's `num_envs` environments has `rows` steps."""

    @abc.abstractmethod
    def batch(self, state: Tree, key: Array, update: Tree, step: Tree) -> tuple[Tree, Tree]:
        """The batch for the run's `update`-th update, and indices for `reprioritize` or None.

        `key` is the same throughout a run. Every array of the batch has the batch axis first.
        """

    def reprioritize(self, state: Tree, index: Array, errors: Array) -> Tree:
        """Takes the `Report.errors` of the examples that `batch` gave indices for."""
        return state
