"""A step in two compiled calls, where one device holds both the agent and its memory.

The first stores the time step and acts. The second makes all the updates that are due, while the
emulators play. In one call, the actions would not be ready before the updates were.
"""

import jax
import numpy as np
from jax import Array

from agents.replay import ring
from agents.replay.memory import RingMemory
from agents.types import TimeStep, Tree
from experiments.recipes.online import packing, steps
from experiments.recipes.online.actor import Actor
from experiments.recipes.online.backend import Backend
from experiments.recipes.online.buffer import Buffer
from experiments.runtime import kernels
from experiments.runtime.learner import Learner


class FusedStep:
    def __init__(
        self,
        updates: steps.Updates,
        learner: Learner,
        buffer: Buffer,
        actor: Actor,
        blank: TimeStep,
        backend: Backend,
    ) -> None:
        self._updates, self._learner, self._buffer, self._actor = updates, learner, buffer, actor
        memory, self._envs = updates.memory, len(blank.first)
        self._stack = memory.stack if isinstance(memory, RingMemory) else None
        self._sent = jax.eval_shape(lambda: (self._newest(blank), np.zeros(3, np.int32)))
        place = backend.parallel.sharding()
        self._act = kernels.jit(self._store_and_act, donate_argnums=2, out_shardings=place)
        self._learn = kernels.jit(self._update, donate_argnums=(0, 1), out_shardings=place)
        self._place = place

    def act(self, key: Array, step: TimeStep, updates: range) -> Array:
        """Stores `step`, and chooses the actions. `updates` are those for the next `learn`."""
        buffer, actor = self._buffer, self._actor
        counts = updates.start, updates.stop, (buffer.rows + 1) * self._envs
        packed = packing.pack((self._newest(step), np.array(counts)), self._sent)
        action, buffer.contents, actor.past, self._counts = self._act(
            self._learner.state.agent, key, buffer.contents, actor.past, packed
        )
        buffer.rows += 1
        return action

    def learn(self, key: Array, further: range | None = None) -> Tree:
        """Makes the updates that `act` was told of, or `further` ones after those."""
        learner, buffer, counts = self._learner, self._buffer, self._counts
        if further:
            counts = np.array([further.start, further.stop, buffer.rows * self._envs], np.int32)
            counts = jax.device_put(counts, self._place)
        keys = key, learner.key
        learner.state, buffer.contents = self._learn(learner.state, buffer.contents, keys, counts)
        return learner.state

    def scratch_bytes(self, key: Array, stored: Tree) -> int:
        """Compiles the updates for a memory like `stored`, and says what they need besides."""

        def placed(x: Tree) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._place)

        stored, counts = jax.tree.map(placed, (stored, self._sent[1]))
        lowered = self._learn.lower(self._learner.state, stored, (key, self._learner.key), counts)
        use = lowered.compile().memory_analysis()
        return use.temp_size_in_bytes if use else 0

    def _newest(self, step: TimeStep) -> TimeStep:
        return ring.newest_frame(step, self._stack) if self._stack else step

    def _store_and_act(
        self, state: Tree, key: Array, stored: Tree, past: Tree, packed: Array
    ) -> Tree:
        agent, memory = self._updates.agent, self._updates.memory
        step, counts = packing.unpack(packed, self._sent)
        stored, seen = memory.add(stored, step), step.observation
        if self._stack and self._stack.frames > 1:
            seen = ring.newest_observations(stored.ring, self._stack)
        recent = past, step.first, step.reward
        decision, carry, past = steps.decide(
            agent, state, key, seen, recent, counts[2] - self._envs
        )
        return decision.action, memory.record(stored, decision, carry), past, counts

    def _update(self, learner: Tree, stored: Tree, keys: Tree, counts: Array) -> Tree:
        return self._updates(learner, stored, keys, *counts)
