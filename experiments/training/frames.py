"""The frames of a ring memory, which checkpoints read and write a few rows at a time."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.replay.ring import Ring
from agents.settings import InputError
from agents.types import Tree
from experiments.hardware import devices, hosts
from experiments.storage import arrays

# The elements that an index of 32 bits cannot reach.
_LARGE = 2**31


class _Owner(Protocol):
    """`memories` has the state of one memory, or of each group of seeds."""

    memories: Any
    members: int
    step: int


class Frames:
    """A driver's `ReplayFrames`. With `by_seed`, the seeds are the first axis of each memory."""

    def __init__(self, owner: _Owner, ring: Ring, by_seed: bool = False) -> None:
        self._owner, self._ring, self._by_seed = owner, ring, by_seed
        self.row_bytes = owner.members * devices.size(ring.frame) // ring.rows
        self._read = jax.jit(self._lifted(_read, (0, None), 1))
        self._write = jax.jit(self._lifted(_write, (0, None, 1)), donate_argnums=0)

    def held(self) -> range:
        rows = self._owner.step // (self._ring.envs * hosts.count())
        return range(max(0, rows - self._ring.rows), rows)

    def read(self, rows: range) -> dict[str, np.ndarray]:
        def joined(*groups: Array) -> np.ndarray:
            return np.concatenate([np.asarray(x)[: len(rows)] for x in groups], axis=1)

        padded = [self._read(frames, _padded(np.array(rows))) for frames in self._frames]
        return arrays.flatten({"rows": jax.tree.map(joined, *padded)})

    def write(self, rows: range, values: dict[str, np.ndarray]) -> None:
        groups, numbers = self._frames, _padded(np.array(rows))
        whole = jax.tree.map(_padded, arrays.unflatten({"rows": groups[0]}, values)["rows"])
        parts = (
            jax.tree.map(lambda x, at=at: np.split(x, len(groups), axis=1)[at], whole)
            for at in range(len(groups))
        )
        self._put([self._write(x, numbers, new) for x, new in zip(groups, parts, strict=True)])

    def check_last_row(self) -> None:
        """A device that computed addresses in 32 bits would silently mix up frames."""
        ring, (frames, *others) = self._ring, self._frames
        if all(x.size < _LARGE for x in jax.tree.leaves(frames)):
            return
        mark = jax.jit(self._lifted(_marked, (0, None, None)), donate_argnums=0)
        frames = mark(frames, ring.rows - 1, 1)
        last = self._read(frames, np.array([ring.rows - 1]))
        ones = np.sum(jax.tree.leaves(jax.jit(self._lifted(_marked_rows, 0))(frames)), axis=0)
        if not all(x.all() for x in jax.tree.leaves(last)) or np.count_nonzero(ones[..., :-1]):
            remedy = "Lower --num_seeds." if self._by_seed else "Add --replay_on=host."
            raise InputError(
                f"This device cannot address a replay of {devices.size(frames) / 1e9:.1f} GB in "
                f"one array. {remedy}"
            )
        self._put([mark(frames, ring.rows - 1, 0), *others])

    @property
    def _frames(self) -> list[Tree]:
        return [memory.ring.frame for memory in self._owner.memories]

    def _put(self, frames: list[Tree]) -> None:
        written = jax.block_until_ready(frames)
        self._owner.memories = list(map(with_frames, self._owner.memories, written))

    def _lifted(self, function: Callable[..., Tree], *axes: Any) -> Callable[..., Tree]:
        return jax.vmap(function, *axes) if self._by_seed else function


def with_frames(memory: Tree, frames: Tree) -> Tree:
    return memory._replace(ring=memory.ring._replace(frame=frames))


def _marked(frames: Tree, row: Array, value: Array) -> Tree:
    def mark(x: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(x, jnp.full(x.shape[1:], value, x.dtype), row, 0)

    return jax.tree.map(mark, frames)


def _marked_rows(frames: Tree) -> Tree:
    """From one value of each row."""
    return jax.tree.map(lambda x: x[(slice(None), *[0] * (x.ndim - 1))] != 0, frames)


def _read(frames: Tree, rows: Array) -> Tree:
    return jax.tree.map(lambda x: x[rows % len(x)], frames)


def _write(frames: Tree, rows: Array, values: Tree) -> Tree:
    return jax.tree.map(lambda x, new: x.at[rows % len(x)].set(new), frames, values)


def _padded(rows: np.ndarray) -> np.ndarray:
    """Repeats the last row up to a power of two, so that few shapes are compiled."""
    return rows[np.minimum(np.arange(1 << (len(rows) - 1).bit_length()), len(rows) - 1)]
