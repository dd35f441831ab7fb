"""The parts of a training step as pure functions, to be compiled together or apart."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.agent import BaseAgent, RecurrentAgent
from agents.replay import Memory
from agents.types import TimeStep, Tree
from experiments.recipes.online.settings import AnyAgent
from experiments.runtime.learner import LearnerState, updated


class Past(NamedTuple):
    """What a recurrent agent's next step needs from this one."""

    carry: Tree
    action: Tree


def first_past(agent: AnyAgent, carry: Tree, envs: int) -> Past | None:
    """`carry` has the shapes of one for `envs` environments."""
    if not isinstance(agent, RecurrentAgent):
        return None
    return Past(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), carry), np.zeros(envs, np.int32))


def decide(
    agent: AnyAgent, state: Tree, key: Array, observation: Tree, recent: Tree, count: Tree
) -> tuple[Tree, Tree, Past | None]:
    """The decision `count` steps into the run, the carry that it was made with, and the next past.

    For a recurrent agent, `recent` is its `Past`, and the time step's `first` and `reward`.
    """
    key = jax.random.fold_in(key, count)
    if not isinstance(agent, RecurrentAgent):
        return agent.act(state, key, observation, count), None, None
    past, first, reward = recent
    context = agent.context(past.carry, first, past.action, reward)
    decision, carry = agent.act(state, key, observation, count, context)
    return decision, context.carry, Past(carry, decision.action.astype(np.int32))


def own_reward(agent: BaseAgent, before: Tree, action: Array, step: TimeStep) -> Array:
    """What the agent would have stored for `action` at the observation `before`."""
    reward = agent.reward(before, action, step)
    return jnp.where(jnp.expand_dims(step.first, range(1, reward.ndim)), 0, reward)


@dataclasses.dataclass(frozen=True)
class Updates:
    """Samples batches and learns from them in one compiled loop.

    Attributes:
        indices: The shape of the indices that come with a batch, or None if none do.
        group: With indices, the most updates in one call. Priorities change after the last.
    """

    agent: AnyAgent
    memory: Memory
    indices: jax.ShapeDtypeStruct | None
    group: int

    def __call__(
        self, learner: LearnerState, stored: Tree, keys: Tree, start: Tree, stop: Tree, step: Tree
    ) -> tuple[LearnerState, Tree]:
        """Makes the updates from `start` up to `stop`. `keys` are for batches and updates."""
        memory, (batch_key, update_key) = self.memory, keys
        prepared = memory.prepare(stored, batch_key, start)

        def update(count: Array, both: Tree) -> Tree:
            learner, noted = both
            batch, index = memory.batch(prepared, memory.batch_key(batch_key, count), count, step)
            due = memory.update_step(count, step)
            learner, report = updated(self.agent.update, learner, update_key, batch, count, due)
            if index is None:
                return learner, None
            # Rows that no update reaches repeat the last one's, which changes no priority.
            later = jnp.expand_dims(jnp.arange(self.group) >= count - start, 1)
            new = index.ravel(), report.errors.ravel().astype(jnp.float32)
            return learner, jax.tree.map(lambda x, old: jnp.where(later, x[None], old), new, noted)

        if self.indices is None:
            return jax.lax.fori_loop(start, stop, update, (learner, None))[0], stored
        shape = self.group, self.indices.size
        blank = jnp.zeros(shape, self.indices.dtype), jnp.zeros(shape)
        learner, (index, errors) = jax.lax.fori_loop(start, stop, update, (learner, blank))

        def reprioritize(_: Array, stored: Tree) -> Tree:
            return memory.reprioritize(stored, index.ravel(), errors.ravel())

        # A loop of one turn or none leaves the memory in place, where `lax.cond` would copy it.
        return learner, jax.lax.fori_loop(0, jnp.minimum(stop - start, 1), reprioritize, stored)
