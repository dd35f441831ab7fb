"""Acting during training, in this process's environments."""

import functools

from jax import Array

from agents.types import TimeStep, Tree
from experiments.recipes.online import steps
from experiments.recipes.online.backend import Backend
from experiments.recipes.online.settings import AnyAgent
from experiments.runtime import kernels


class Actor:
    """`past` is None unless the agent is recurrent."""

    def __init__(self, agent: AnyAgent, carry: Tree, envs: int, backend: Backend) -> None:
        """`carry` has the shapes of one for `envs` environments."""
        self._parallel, self.past = backend.parallel, steps.first_past(agent, carry, envs)
        decide = functools.partial(steps.decide, agent)
        self._act = kernels.jit(decide, out_shardings=backend.parallel.sharding(0))

    def act(
        self, state: Tree, key: Array, observation: Tree, step: TimeStep, count: int
    ) -> tuple[Tree, Tree]:
        """The decision, `count` steps into the run, and the carry that it was made with."""
        inputs = observation, self.past and (self.past, step.first, step.reward)
        if self._parallel.size > 1 or self.past:
            inputs = self._parallel.join(inputs, 0)
        decision, carry, self.past = self._parallel.own(self._act(state, key, *inputs, count), 0)
        return decision, carry
