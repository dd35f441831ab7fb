"""An agent's memory, on one device of each process.

Every write is in place, and is a compiled call of its own: XLA may copy a buffer that one call both
reads and writes, and this one is gigabytes.
"""

import functools
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from agents.replay import ring
from agents.types import Decision, TimeStep, Tree
from experiments.recipes.dqn.backend import Backend
from experiments.recipes.dqn.methods import FromReplay, Method


class Experience:
    """It is also the task's `ReplayFrames`. `rows` counts the batches of time steps ever added."""

    def __init__(self, method: Method, backend: Backend, blank: TimeStep) -> None:
        memory: Any = method.memory
        self._init = functools.partial(memory.init, blank)
        self._stack, self.rows = memory.frame_stack, 0
        shapes = jax.eval_shape(self._init)
        self.row_bytes = _bytes(shapes.ring.frame) // shapes.ring.rows
        self._place, self.serves_observations = backend.place_memory(
            _bytes(shapes), method.size_flag
        )
        self._parallel = backend.parallel
        self._moves = self._place != backend.parallel.sharding()
        self._add = jax.jit(memory.add, donate_argnums=0)
        self._record = jax.jit(memory.record, donate_argnums=0)
        self._newest = jax.jit(functools.partial(ring.newest_observations, stack=self._stack))
        self._sample = jax.jit(method.sample)
        self._sample_many = jax.jit(jax.vmap(method.sample, (None, None, 0, None)))
        if isinstance(method, FromReplay):
            self._reprioritize = jax.jit(method.reprioritize, donate_argnums=0)

    def allocate(self) -> None:
        self._state = jax.jit(self._init, out_shardings=self._place)()

    def add(self, step: TimeStep) -> Tree:
        self._state = self._add(self._state, ring.newest_frame(step, self._stack))
        self.rows += 1
        return self._state

    def newest_observations(self) -> Array:
        return self._newest(self._state.ring)

    def record(self, decision: Decision) -> None:
        self._state = self._record(self._state, self._here(decision))

    def sample(self, key: Array, updates: int | np.ndarray, step: int) -> tuple[Tree, Tree]:
        """A batch on the agent's devices, and this process's indices. Many `updates` stack."""
        sample = self._sample_many if np.ndim(updates) else self._sample
        batch, index = sample(self._state, self._here(key), updates, step)
        return (self._parallel.join(batch, np.ndim(updates)) if self._moves else batch), index

    def reprioritize(self, index: Tree, errors: Tree) -> Tree:
        self._state = self._reprioritize(self._state, index, self._here(errors))
        return self._state

    def without_frames(self) -> Tree:
        return self._with(self._state, frame=None)

    def restore_without_frames(self, state: Tree) -> None:
        self._state = self._with(jax.device_put(state, self._place), frame=self._state.ring.frame)
        self.rows = int(state.ring.count)

    def held(self) -> range:
        return range(max(0, self.rows - self._state.ring.rows), self.rows)

    def read(self, rows: range) -> dict[str, np.ndarray]:
        padded = _read(self._state.ring.frame, _padded(np.array(rows)))
        return {"rows": np.asarray(padded)[: len(rows)]}

    def write(self, rows: range, values: dict[str, np.ndarray]) -> None:
        frame = _write(self._state.ring.frame, _padded(np.array(rows)), _padded(values["rows"]))
        self._state = jax.block_until_ready(self._with(self._state, frame=frame))

    def _here(self, tree: Tree) -> Tree:
        return jax.device_put(tree, self._place) if self._moves else tree

    @staticmethod
    def _with(state: Tree, frame: Array | None) -> Tree:
        return state._replace(ring=state.ring._replace(frame=frame))


@jax.jit
def _read(frames: Array, rows: Array) -> Array:
    return frames[rows % len(frames)]


@functools.partial(jax.jit, donate_argnums=0)
def _write(frames: Array, rows: Array, values: Array) -> Array:
    return frames.at[rows % len(frames)].set(values)


def _padded(rows: np.ndarray) -> np.ndarray:
    """Repeats the last row up to a power of two, so that few shapes are compiled."""
    return rows[np.minimum(np.arange(1 << (len(rows) - 1).bit_length()), len(rows) - 1)]


def _bytes(shapes: Tree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
