"""What an agent is: a frozen config, and pure functions of an explicit state.

The functions are compiled with `jax.jit`, and must not change the agent object. A run makes its
agent several times, so making one must have no side effect either.
"""

import abc

import jax
import jax.numpy as jnp
from jax import Array

from agents import copies
from agents.replay.memory import Memory
from agents.types import Context, Report, TimeStep, Tree
from agents.update_schedule import UpdateRule, UpdateSchedule


class BaseAgent(abc.ABC):
    """What `Agent` and `RecurrentAgent` share.

    Attributes:
        fast_keys: On a CPU, have random keys of the Philox generator, whose draws are quicker.
            With environments on the device, every agent has those.
    """

    fast_keys = False

    @abc.abstractmethod
    def init(self, key: Array, observation: Tree) -> Tree:
        """The state of a new agent, for observations like the batch `observation`.

        It is a NamedTuple or a pytree dataclass. Its field `params` holds all that `policy` needs.
        """

    @abc.abstractmethod
    def memory(self) -> Memory:
        """Where experience is kept, and how batches are drawn from it."""

    @abc.abstractmethod
    def update(self, state: Tree, key: Array, batch: Tree, step: Tree) -> tuple[Tree, Report]:
        """Learns from one batch of the memory. The update fell due `step` steps into the run."""

    def prepare(self, state: Tree, key: Array, batch: Tree) -> Tree:
        """Work on a batch that several updates can do in one pass, such as a target network's.

        On an accelerator, `update` may be given the result in place of the batch, with this `key`.
        """
        return batch

    def prepare_period(self) -> int:
        """What `prepare` reads changes only in the first update of each so many steps. 0 is any."""
        return 0

    def update_schedule(self, num_envs: int) -> UpdateSchedule:
        """When to update. By default, as the memory suggests."""
        memory = self.memory()
        if type(memory).updates_due is Memory.updates_due:
            return memory.update_schedule(num_envs)
        return UpdateRule(rule=memory.updates_due, num_envs=num_envs)

    def observe(self, state: Tree, time_step: TimeStep) -> Tree:
        """The state after a time step of training, before `act` sees it: for statistics, say."""
        return state

    def with_params(self, state: Tree, params: Tree) -> Tree:
        """The state to start from with another run's `params`, given the `state` from `init`.

        By default they replace `state.params`, and any copy of those or of a part of them.
        """
        return copies.with_params(state, params)

    def policy_params(self, state: Tree) -> Tree:
        """What a run evaluates, saves and exports: `params`, or a slow average of the same form."""
        return state.params

    def metrics(self, state: Tree, step: Tree) -> dict[str, Tree]:
        """Scalars to log besides those of `update`, such as the value of a schedule."""
        return {}

    def reward(self, observation: Tree, action: Array, step: TimeStep) -> Array:
        """What the memory stores as the reward for `action` at `observation`, which led to `step`.

        It is [envs], or [envs, cumulants]. It has no effect on scores.
        """
        return step.reward

    def tasks(self) -> dict[str, dict[str, Tree]]:
        """For a policy that takes further inputs, such as a goal: the values to evaluate it on.

        Each entry names a task, and gives `policy` keyword arguments, to which a batch axis is
        added. The first task's score is `eval_return`. An exported policy has them as inputs.
        """
        return {}

    def task_reward(self, observation: Tree, action: Array, step: TimeStep, **task: Tree) -> Array:
        """For `tasks` that have rewards of their own: those of one of them, [envs].

        If an agent defines it, an evaluation sums it in place of the environment's reward, and
        `eval_return` is the mean over the tasks. `task` is what `policy` was given.
        """
        raise NotImplementedError

    def export_metadata(self) -> dict[str, Tree]:
        """What the user of an exported file needs to know about this agent, as JSON values."""
        return {}


class Agent(BaseAgent):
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

        Returns the actions [batch], or a dictionary of outputs with the key `action`. An output
        named `q_values` is what `Run.q_values` gives.
        """


class RecurrentAgent(BaseAgent):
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

    def context(self, carry: Tree, first: Tree, action: Tree, reward: Tree) -> Context:
        """The `Context` of a step, with everything from before reset where `first` is true."""

        def reset(new: Tree, old: Tree) -> Array:
            return jnp.where(jnp.expand_dims(first, range(1, jnp.ndim(old))), new, old)

        carry = jax.tree.map(reset, self.initial_carry(first.shape[0]), carry)
        return Context(carry, first, reset(0, action), reset(0, reward))


AnyAgent = Agent | RecurrentAgent


def outputs(chosen: Array | dict[str, Array]) -> dict[str, Array]:
    """What `policy` chose, as a dictionary."""
    return chosen if isinstance(chosen, dict) else {"action": chosen}
