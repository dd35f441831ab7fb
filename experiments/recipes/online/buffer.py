"""An agent's memory, on one device of each process.

Every write is in place. XLA copies a buffer that a call reads and only then writes, and this one is
gigabytes.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.agent import BaseAgent
from agents.replay import Memory, ring
from agents.replay.memory import RingMemory
from agents.settings import InputError
from agents.types import TimeStep, Tree
from experiments.recipes.online.backend import Backend
from experiments.recipes.online.shapes import Shapes
from experiments.recipes.online.steps import own_reward
from experiments.runtime import arrays, devices

# The elements that an index of 32 bits cannot reach.
_LARGE = 2**31


class Buffer:
    """Holds the state of any `Memory`.

    Attributes:
        contents: That state.
        rows: The batches of time steps ever added.
        is_apart: The agent is on other devices, or on more.
    """

    def __init__(self, memory: Memory, agent: BaseAgent, shapes: Shapes, backend: Backend) -> None:
        self._memory, self._agent, self.rows = memory, agent, 0
        self._init = functools.partial(memory.init, shapes.step, shapes.decision, shapes.carry)
        self.size, flag = devices.size(shapes.memory), memory.size_setting
        if backend.stacked:
            # A TPU pads an array to whole tiles, which only the compiler knows of.
            use = jax.jit(self._init).lower().compile().memory_analysis()
            self.size = max(self.size, use.output_size_in_bytes if use else 0)
        remedy = (
            f"Lower --{flag}." if flag else "Make the agent's replay or rollout buffer smaller."
        )
        self.place, self._on_accelerator = backend.place_memory(self.size, remedy)
        self._parallel = backend.parallel
        self.is_apart = self.place != backend.parallel.sharding()
        self._add = jax.jit(memory.add, donate_argnums=0)
        self._record = jax.jit(memory.record, donate_argnums=0)
        self._sample = jax.jit(self._batch)
        self._sample_many = jax.jit(jax.vmap(self._batch, (None, None, 0, None)))
        self._reprioritize = jax.jit(self._prioritized, donate_argnums=0)
        self.has_own_reward = type(agent).reward is not BaseAgent.reward
        if self.has_own_reward and not isinstance(memory, RingMemory):
            raise InputError("An agent with its own `reward` needs one of the built-in memories.")

    def allocate(self) -> None:
        self.contents = jax.jit(self._init, out_shardings=self.place)()

    def add(self, step: TimeStep) -> Tree:
        self.contents = self._add(self.contents, step)
        self.rows += 1
        return self.contents

    def observation(self, step: TimeStep) -> Tree:
        """That of the newest time step, `step`, from where it is cheapest."""
        return step.observation

    def record(self, decision: Tree, carry: Tree = None) -> None:
        self.contents = self._record(self.contents, *self._here((decision, carry)))

    def sample(self, key: Array, updates: Tree, step: int) -> tuple[Tree, Tree]:
        """A batch on the agent's devices, and this process's indices. Many `updates` stack."""
        sample = self._sample_many if np.ndim(updates) else self._sample
        batch, index = sample(self.contents, self._here(key), updates, step)
        return (self._parallel.join(batch, np.ndim(updates)) if self.is_apart else batch), index

    def reprioritize(self, indices: list[Tree], errors: list[Tree]) -> Tree:
        """The lists have an entry for each batch, or stack of batches."""
        self.contents = self._reprioritize(self.contents, indices, self._here(errors))
        return self.contents

    def state(self) -> Tree:
        """What a checkpoint holds whole."""
        return {"state": self.contents, "rows": np.array(self.rows)}

    def restore(self, state: Tree) -> None:
        self.contents, self.rows = jax.device_put(state["state"], self.place), int(state["rows"])

    def _batch(self, state: Tree, key: Array, update: Tree, step: Tree) -> tuple[Tree, Tree]:
        return self._memory.batch(state, self._memory.batch_key(key, update), update, step)

    def _prioritized(self, state: Tree, indices: Tree, errors: Tree) -> Tree:
        both = (jnp.ravel(jnp.asarray(x)) for x in (indices, errors))
        return self._memory.reprioritize(state, *both)

    def _here(self, tree: Tree) -> Tree:
        return jax.device_put(tree, self.place) if self.is_apart else tree


class RingBuffer(Buffer):
    """Copies each frame to the device once. It is also the task's `ReplayFrames`."""

    def __init__(
        self, memory: RingMemory, agent: BaseAgent, shapes: Shapes, backend: Backend
    ) -> None:
        super().__init__(memory, agent, shapes, backend)
        self._stack = memory.stack
        self.row_bytes = devices.size(shapes.memory.ring.frame) // shapes.memory.ring.rows
        self._newest = jax.jit(functools.partial(ring.newest_observations, stack=self._stack))
        self._reward = jax.jit(self._agents_reward)

    def allocate(self) -> None:
        super().allocate()
        if any(x.size >= _LARGE for x in jax.tree.leaves(self.contents.ring.frame)):
            self._check_last_row()

    def add(self, step: TimeStep) -> Tree:
        if self.has_own_reward:
            step = step._replace(reward=self._reward(self.contents.ring, step))
        return super().add(ring.newest_frame(step, self._stack))

    def observation(self, step: TimeStep) -> Tree:
        return self._newest(self.contents.ring) if self._on_accelerator else step.observation

    def state(self) -> Tree:
        return _with_frames(self.contents, None)

    def restore(self, state: Tree) -> None:
        self.contents = _with_frames(jax.device_put(state, self.place), self.contents.ring.frame)
        self.rows = int(state.ring.count)

    def held(self) -> range:
        return range(max(0, self.rows - self.contents.ring.rows), self.rows)

    def read(self, rows: range) -> dict[str, np.ndarray]:
        padded = _read(self.contents.ring.frame, _padded(np.array(rows)))
        return arrays.flatten({"rows": jax.tree.map(lambda x: np.asarray(x)[: len(rows)], padded)})

    def write(self, rows: range, values: dict[str, np.ndarray]) -> None:
        frames = self.contents.ring.frame
        new = jax.tree.map(_padded, arrays.unflatten({"rows": frames}, values)["rows"])
        frames = _write(frames, _padded(np.array(rows)), new)
        self.contents = jax.block_until_ready(_with_frames(self.contents, frames))

    def _check_last_row(self) -> None:
        """A device that computed addresses in 32 bits would silently mix up frames."""
        held, mark = self.contents.ring, jax.jit(_marked, donate_argnums=0)
        frames = mark(held.frame, held.rows - 1, 1)
        last = jax.jit(lambda frames, row, env: jax.tree.map(lambda x: x[row, env], frames))(
            frames, np.array([held.rows - 1]), np.array([held.envs - 1])
        )
        ones = np.sum(jax.tree.leaves(jax.jit(_marked_rows)(frames)), axis=0)
        if not all(x.all() for x in jax.tree.leaves(last)) or np.count_nonzero(ones[:-1]):
            raise InputError(
                f"This device cannot address a replay of {self.size / 1e9:.1f} GB in one array. "
                "Add --replay_on=host."
            )
        self.contents = _with_frames(self.contents, mark(frames, held.rows - 1, 0))

    def _agents_reward(self, before: ring.Ring, step: TimeStep) -> Array:
        action = before.action[(before.count - 1) % before.rows]
        return own_reward(self._agent, ring.newest_observations(before, self._stack), action, step)


def _with_frames(state: Tree, frames: Tree) -> Tree:
    return state._replace(ring=state.ring._replace(frame=frames))


def _marked(frames: Tree, row: Array, value: Array) -> Tree:
    def mark(x: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(x, jnp.full(x.shape[1:], value, x.dtype), row, 0)

    return jax.tree.map(mark, frames)


def _marked_rows(frames: Tree) -> Tree:
    """From one value of each row."""
    return jax.tree.map(lambda x: x[(slice(None), *[0] * (x.ndim - 1))] != 0, frames)


@jax.jit
def _read(frames: Tree, rows: Array) -> Tree:
    return jax.tree.map(lambda x: x[rows % len(x)], frames)


@functools.partial(jax.jit, donate_argnums=0)
def _write(frames: Tree, rows: Array, values: Tree) -> Tree:
    return jax.tree.map(lambda x, new: x.at[rows % len(x)].set(new), frames, values)


def _padded(rows: np.ndarray) -> np.ndarray:
    """Repeats the last row up to a power of two, so that few shapes are compiled."""
    return rows[np.minimum(np.arange(1 << (len(rows) - 1).bit_length()), len(rows) - 1)]
