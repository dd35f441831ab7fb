"""What an agent is: a frozen config, and pure functions of an explicit state.

The functions are compiled with `jax.jit`, and must not change the agent object.
"""

import abc
from typing import NamedTuple

from jax import Array

from agents.replay.memory import Memory
from agents.types import Report, Tree


class _Learner(abc.ABC):
    @abc.abstractmethod
    def init(self, key: Array, observation: Tree) -> Tree:
        """The state of a new agent, for observations like the batch `observation`.

        It is a NamedTuple or a pytree dataclass. Its field `params` holds all that `policy` needs.
        """

    @abc.abstractmethod
    def memory(self) -> Memory:
        """Where experience is kept. It also decides when to update, and on which batch."""

    @abc.abstractmethod
    def update(self, state: Tree, key: Array, batch: Tree, step: Tree) -> tuple[Tree, Report]:
        """Learns from one batch of the memory, `step` steps into the run."""

    def metrics(self, state: Tree, step: Tree) -> dict[str, Tree]:
        """Scalars to log besides those of `update`, such as the value of a schedule."""
        return {}

    def tasks(self) -> dict[str, dict[str, Tree]]:
        """For a policy that takes further inputs, such as a goal: the values to evaluate it on.

        Each entry names a task, and gives `policy` keyword arguments, to which a batch axis is
        added. The first task's score is `eval_return`. An exported policy has them as inputs.
        """
        return {}


class Agent(_Learner):
    """An agent whose action depends on the current observation alone."""

    @abc.abstractmethod
    def act(self, state: Tree, key: Array, observation: Tree, step: Tree) -> Tree:
        """Acts during training, with exploration, on a batch of observations.

        Returns a `Decision`, or any NamedTuple with the field `action`, [batch]. Its other fields,
        such as a log-probability, are extras that a memory can keep.
        """

    @abc.abstractmethod
    def policy(self, params: Tree, observation: Tree) -> Array | dict[str, Array]:
        """Acts during evaluation and in an exported file.

        Returns the actions [batch], or a dictionary of outputs with the key `action`.
        """


class Context(NamedTuple):
    """What a recurrent agent knows besides the observation. Every array is [batch, ...].

    Attributes:
        carry: The recurrent state from the step before, or `initial_carry` where `first` is true.
        first: An episode begins with this observation.
        reward: For the action before.
    """

    carry: Tree
    first: Array
    reward: Array


class RecurrentAgent(_Learner):
    """An agent that carries a state from each step of an episode to the next."""

    @abc.abstractmethod
    def initial_carry(self, batch_size: int) -> Tree:
        """The recurrent state at the start of an episode. Every array is [batch_size, ...]."""

    @abc.abstractmethod
    def act(
        self, state: Tree, key: Array, observation: Tree, step: Tree, context: Context
    ) -> tuple[Tree, Tree]:
        """As `Agent.act`, and it also returns the next carry."""

    @abc.abstractmethod
    def policy(self, params: Tree, observation: Tree, context: Context) -> tuple[Tree, Tree]:
        """As `Agent.policy`, and it also returns the next carry."""
