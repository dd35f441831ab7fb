"""An agent's state on every device, and the compiled calls that act and learn."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.types import Agent, Decision, Tree
from experiments.recipes.dqn.backend import Backend
from experiments.recipes.dqn.experience import Experience
from experiments.runtime import hosts
from experiments.runtime.sharding import one_copy
from experiments.runtime.stopwatch import Stopwatch

# The most updates in one fused call. Their batches are all in memory at once.
_GROUP = 64
# Logged metrics are means over about this many updates.
_SMOOTHING = 100


class LearnerState(NamedTuple):
    agent: Tree
    metrics: dict[str, Array]


class Learner:
    """Each random choice has a key made from the seed and a count, so no key needs saving."""

    def __init__(self, agent: Agent, backend: Backend, stopwatch: Stopwatch) -> None:
        self._agent, self._backend, self._time = agent, backend, stopwatch.time
        self._parallel = parallel = backend.parallel
        self._act = jax.jit(self._decide, out_shardings=parallel.sharding(0))
        self._update = jax.jit(
            self._scan if backend.fused else self._once,
            donate_argnums=0,
            out_shardings=(parallel.sharding(), parallel.sharding(int(backend.fused))),
        )

    def allocate(self, seed: int, observation: Tree) -> None:
        def init(seed: Array) -> tuple[LearnerState, list[Array]]:
            first, *keys = jax.random.split(jax.random.key(seed), 4)
            metrics = {"loss": jnp.zeros(()), "q": jnp.zeros(())}
            return LearnerState(self._agent.init(first, observation[:1]), metrics), keys

        self.state, keys = jax.jit(init, out_shardings=self._parallel.sharding())(seed)
        self._act_key, sample_key, self._update_key = keys
        sample_key = jax.random.wrap_key_data(one_copy(jax.random.key_data(sample_key)))
        if not hosts.is_primary():
            sample_key = jax.random.fold_in(sample_key, hosts.index())
        self._sample_key = jax.device_put(sample_key, self._backend.device)

    def restore(self, state: LearnerState) -> None:
        self.state = self._parallel.join(state)

    def act(self, observation: Tree, step: int) -> Decision:
        """In this process's games."""
        if self._parallel.size > 1:
            observation = self._parallel.join(observation, 0)
        return self._parallel.own(self._act(self.state.agent, self._act_key, observation, step), 0)

    def learn(self, experience: Experience, updates: range, step: int) -> None:
        """Makes `updates`. Priorities change after each group of them, on either path."""
        for start in range(0, len(updates), _GROUP):
            group = updates[start : start + _GROUP]
            calls = [np.array(group, np.int32)] if self._backend.fused else group
            indices, errors = [], []
            for call in calls:
                batch, index = self._time(
                    "sampling", experience.sample, self._sample_key, call, step
                )
                self.state, error = self._time(
                    "learning", self._update, self.state, self._update_key, batch, step
                )
                indices.append(index)
                errors.append(self._parallel.own(error, np.ndim(call)))
            if index is not None:
                self._time("sampling", experience.reprioritize, indices, errors)

    def _decide(self, state: Tree, key: Array, observation: Tree, step: Tree) -> Decision:
        return self._agent.act(state, jax.random.fold_in(key, step), observation, step)

    def _once(
        self, state: LearnerState, key: Array, batch: Tree, step: Tree
    ) -> tuple[LearnerState, Array]:
        key = jax.random.fold_in(key, state.agent.updates)
        agent, report = self._agent.update(state.agent, key, batch, step)
        weight = 1 / jnp.minimum(agent.updates, _SMOOTHING)
        metrics = jax.tree.map(lambda a, b: a + weight * (b - a), state.metrics, report.metrics)
        return LearnerState(agent, metrics), report.errors

    def _scan(
        self, state: LearnerState, key: Array, batches: Tree, step: Tree
    ) -> tuple[LearnerState, Array]:
        return jax.lax.scan(
            lambda state, batch: self._once(state, key, batch, step), state, batches
        )
