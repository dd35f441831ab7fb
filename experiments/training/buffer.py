"""A process's share of the agent's memory, and where it is kept.

Every write is in place. XLA copies a buffer that a call reads and only then writes, and this one is
gigabytes.
"""

import functools

import jax
import numpy as np
from jax import Array

from agents.training import Training, remember
from agents.types import TimeStep, Tree
from experiments.hardware import devices, hosts, sharding
from experiments.training.backend import Backend


class Buffer:
    """Its methods are for a memory that `is_apart`: the agent is on other devices, or on more."""

    contents: Tree

    def __init__(self, training: Training, backend: Backend) -> None:
        self._agent, self._group, shapes = training.agent, training.group, training.shapes
        self.memory = memory = training.agent.memory().for_env(training.spec, hosts.count())

        def own(x: Tree) -> np.ndarray:
            return np.zeros((x.shape[0] // hosts.count(), *x.shape[1:]), x.dtype)

        examples = jax.tree.map(own, (shapes.step, shapes.decision, shapes.carry))
        self._init = functools.partial(memory.init, *examples)
        self.shapes = jax.eval_shape(self._init)
        self.size, flag = devices.size(self.shapes), memory.size_setting
        if not backend.is_cpu:
            # A TPU pads an array to whole tiles, which only the compiler knows of.
            use = jax.jit(self._init).lower().compile().memory_analysis()
            self.size = max(self.size, use.output_size_in_bytes if use else 0)
        remedy = (
            f"Lower --{flag}." if flag else "Make the agent's replay or rollout buffer smaller."
        )
        self.place = backend.place_memory(self.size, remedy)
        self.is_apart = self.place != backend.parallel.sharding()
        self._add = jax.jit(self._added, donate_argnums=0)
        self._sample = jax.jit(self._batches)
        self._reprioritize = jax.jit(self._prioritized, donate_argnums=0)

    def allocate(self, key: Array) -> None:
        """`key` is the training's for batches. Each further process has its own."""
        self.contents = jax.jit(self._init, out_shardings=self.place)()
        data = sharding.one_copy(jax.random.key_data(key)).copy()
        key = jax.random.wrap_key_data(data, impl=jax.random.key_impl(key))
        key = key if hosts.is_primary() else jax.random.fold_in(key, hosts.index())
        self._key = jax.device_put(key, self.place)

    def add(self, step: TimeStep, decision: Tree, carry: Tree) -> None:
        decision, carry = jax.device_put((decision, carry), self.place)
        self.contents = self._add(self.contents, step, decision, carry)

    def sample(self, updates: range, step: int) -> tuple[Tree, Tree]:
        """A stack of batches and their indices. The last repeats, so that one shape is compiled."""
        counts = np.minimum(np.arange(self._group) + updates.start, updates[-1]).astype(np.int32)
        return self._sample(self.contents, self._key, counts, step)

    def reprioritize(self, indices: Tree, errors: Tree) -> None:
        if indices is not None:
            errors = jax.device_put(errors, self.place, may_alias=False)
            self.contents = self._reprioritize(self.contents, indices, errors)

    def _added(self, stored: Tree, step: TimeStep, decision: Tree, carry: Tree) -> Tree:
        return self.memory.record(remember(self._agent, self.memory, stored, step), decision, carry)

    def _batches(self, stored: Tree, key: Array, updates: Array, step: Tree) -> tuple[Tree, Tree]:
        memory = self.memory
        stored = memory.prepare(stored, key, updates[0])
        return jax.vmap(lambda n: memory.batch(stored, memory.batch_key(key, n), n, step))(updates)

    def _prioritized(self, stored: Tree, indices: Array, errors: Array) -> Tree:
        return self.memory.reprioritize(stored, indices.ravel(), errors.ravel())
