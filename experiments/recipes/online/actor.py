"""Acting during training, in this process's environments."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from agents.agent import RecurrentAgent
from agents.types import TimeStep, Tree
from experiments.recipes.online.settings import AnyAgent
from experiments.runtime.sharding import DataParallel


class Past(NamedTuple):
    """What a recurrent agent's next step needs from this one."""

    carry: Tree
    action: Tree


class Actor:
    """`past` is None unless the agent is recurrent."""

    def __init__(self, agent: AnyAgent, carry: Tree, envs: int, parallel: DataParallel) -> None:
        """`carry` has the shapes of one for `envs` environments."""
        self._agent, self._parallel, self.past = agent, parallel, None
        if isinstance(agent, RecurrentAgent):
            zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), carry)
            self.past = Past(zeros, np.zeros(envs, np.int32))
        self._act = jax.jit(self._decide, out_shardings=parallel.sharding(0))

    def act(
        self, state: Tree, key: Array, observation: Tree, step: TimeStep, count: int
    ) -> tuple[Tree, Tree]:
        """The decision, `count` steps into the run, and the carry that it was made with."""
        inputs = observation, self.past and (self.past, step.first, step.reward)
        if self._parallel.size > 1 or self.past:
            inputs = self._parallel.join(inputs, 0)
        decision, carry, self.past = self._parallel.own(self._act(state, key, *inputs, count), 0)
        return decision, carry

    def _decide(self, state: Tree, key: Array, observation: Tree, rest: Tree, count: Tree) -> Tree:
        key, agent = jax.random.fold_in(key, count), self._agent
        if not isinstance(agent, RecurrentAgent):
            return agent.act(state, key, observation, count), None, None
        past, first, reward = rest
        context = agent.context(past.carry, first, past.action, reward)
        decision, carry = agent.act(state, key, observation, count, context)
        return decision, context.carry, Past(carry, decision.action.astype(np.int32))
