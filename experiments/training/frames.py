"""The frames of a ring memory, which checkpoints read and write a few rows at a time."""

import functools
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.settings import InputError
from agents.types import Tree
from experiments.hardware import devices, hosts
from experiments.storage import arrays
from experiments.training.buffer import Buffer

# The elements that an index of 32 bits cannot reach.
_LARGE = 2**31


class _Owner(Protocol):
    stored: Any
    step: int


class Frames:
    """A driver's `ReplayFrames`."""

    def __init__(self, owner: _Owner, buffer: Buffer) -> None:
        self._owner, self._ring, self._size = owner, buffer.shapes.ring, buffer.size
        self.row_bytes = devices.size(self._ring.frame) // self._ring.rows

    def others(self) -> Tree:
        """The memory's state without its frames."""
        return _with_frames(self._owner.stored, None)

    def around(self, others: Tree) -> Tree:
        """The memory's state, from those `others` and the frames that it has now."""
        return _with_frames(others, self._frames)

    def held(self) -> range:
        rows = self._owner.step // (self._ring.envs * hosts.count())
        return range(max(0, rows - self._ring.rows), rows)

    def read(self, rows: range) -> dict[str, np.ndarray]:
        padded = _read(self._frames, _padded(np.array(rows)))
        return arrays.flatten({"rows": jax.tree.map(lambda x: np.asarray(x)[: len(rows)], padded)})

    def write(self, rows: range, values: dict[str, np.ndarray]) -> None:
        new = jax.tree.map(_padded, arrays.unflatten({"rows": self._frames}, values)["rows"])
        self._put(_write(self._frames, _padded(np.array(rows)), new))

    def check_last_row(self) -> None:
        """A device that computed addresses in 32 bits would silently mix up frames."""
        if all(x.size < _LARGE for x in jax.tree.leaves(self._ring.frame)):
            return
        ring, mark = self._ring, jax.jit(_marked, donate_argnums=0)
        frames = mark(self._frames, ring.rows - 1, 1)
        pick = jax.jit(lambda frames, row, env: jax.tree.map(lambda x: x[row, env], frames))
        last = pick(frames, np.array([ring.rows - 1]), np.array([ring.envs - 1]))
        ones = np.sum(jax.tree.leaves(jax.jit(_marked_rows)(frames)), axis=0)
        if not all(x.all() for x in jax.tree.leaves(last)) or np.count_nonzero(ones[:-1]):
            raise InputError(
                f"This device cannot address a replay of {self._size / 1e9:.1f} GB in one array. "
                "Add --replay_on=host."
            )
        self._put(mark(frames, ring.rows - 1, 0))

    @property
    def _frames(self) -> Tree:
        return self._owner.stored.ring.frame

    def _put(self, frames: Tree) -> None:
        self._owner.stored = _with_frames(self._owner.stored, jax.block_until_ready(frames))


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
