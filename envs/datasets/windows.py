"""Demonstrations as an endless, shuffled stream of windows that can be saved and resumed."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import jax
import numpy as np

from agents.settings import InputError
from agents.types import Steps

_CHUNKS_EACH = 8


class Episodes(Protocol):
    """A data set in chunks, each of a few whole episodes."""

    def __len__(self) -> int: ...

    def __getitem__(self, chunk: int, /) -> list[Steps]: ...


def window(episode: Steps, start: int, length: int, ahead: int = 0) -> Steps:
    """Steps from `start` on, with the actions and the mask of `ahead` more.

    Past the episode's end its last step repeats, masked out.
    """
    time = np.arange(start, start + length + ahead)
    seen = {name: x[time[:length].clip(max=len(x) - 1)] for name, x in episode.observation.items()}
    action = {name: x[time.clip(max=len(x) - 1)] for name, x in episode.action.items()}
    return Steps(seen, action, episode.mask.take(time, mode="clip") & (time < len(episode.mask)))


def stack(windows: Sequence[Steps]) -> Steps:
    return jax.tree.map(lambda *rows: np.stack(rows), *windows)


class _Pool(NamedTuple):
    """The episodes of an epoch's chunks up to `stop`, and each window as (episode, start)."""

    episodes: list[Steps]
    windows: np.ndarray
    stop: int


class Windows:
    """Each epoch gives every window once. None crosses from one episode to another.

    Chunks are read in a random order until they fill `pool_bytes`, and that pool's windows are
    shuffled. The next pool is read meanwhile, so memory holds two, whatever the data set's size.
    """

    def __init__(
        self,
        data: Episodes,
        length: int,
        seed: int,
        pool_bytes: float,
        share: tuple[int, int] = (0, 1),
        ahead: int = 0,
    ) -> None:
        """`share` is (i, n): take the i-th of n parts of the episodes. `ahead` is `window`'s."""
        self._ahead = ahead
        self._data, self._length, self._seed, self._pool_bytes = data, length, seed, pool_bytes
        # Whole chunks save reading, but a few of unequal size would make unequal parts.
        self._share, self._whole_chunks = share, len(data) >= _CHUNKS_EACH * share[1]
        self._chunks = np.arange(len(data))
        if self._whole_chunks:
            self._chunks = self._chunks[share[0] :: share[1]]
        # The epoch, the pool's first place in the epoch's order of chunks, and its windows given.
        self._epoch = self._first = self._given = 0
        self._reader = ThreadPoolExecutor(1)

    def start(self) -> None:
        """Reads the pool that the state is in."""
        self._enter(self._read(self._epoch, self._first))

    def take(self, count: int) -> Steps:
        """The next `count` windows, [count, length, ...]."""
        taken: list[Steps] = []
        while len(taken) < count:
            if self._given == len(self._order):
                self._epoch, self._first, self._given = *self._following(), 0
                self._enter(self._next.result() if self._next else self._pool)
                continue
            episode, start = self._order[self._given]
            taken.append(window(self._pool.episodes[episode], start, self._length, self._ahead))
            self._given += 1
        return stack(taken)

    def state(self) -> np.ndarray:
        return np.array([self._epoch, self._first, self._given])

    def restore(self, state: np.ndarray) -> None:
        self._epoch, self._first, self._given = state.tolist()

    def _enter(self, pool: _Pool) -> None:
        whole = self._first == 0 and pool.stop == len(self._chunks)
        if whole and not len(pool.windows):
            if self._share[1] > 1:
                raise InputError("There are too few episodes for each process. Use fewer.")
            raise InputError("No episode has a step with an action to learn from.")
        self._pool = pool
        self._order = self._rng(self._epoch, 1 + self._first).permutation(pool.windows)
        self._next = None if whole else self._reader.submit(self._read, *self._following())

    def _following(self) -> tuple[int, int]:
        stop = self._pool.stop
        return (self._epoch, stop) if stop < len(self._chunks) else (self._epoch + 1, 0)

    def _read(self, epoch: int, first: int) -> _Pool:
        chunks, size = {}, 0
        for chunk in self._rng(epoch, 0).permutation(self._chunks)[first:].tolist():
            part, parts = (0, 1) if self._whole_chunks else self._share
            chunks[chunk] = self._data[chunk][(part + chunk) % parts :: parts]
            size += sum(leaf.nbytes for leaf in jax.tree.leaves(chunks[chunk]))
            if size >= self._pool_bytes:
                break
        # Sorted, so that a pool of all the data is the same in every epoch, and is read once.
        episodes = [episode for chunk in sorted(chunks) for episode in chunks[chunk]]
        windows = [
            (index, start)
            for index, episode in enumerate(episodes)
            for start in range(max(1, len(episode.mask) - self._length + 1))
            if episode.mask[start : start + self._length].any()
        ]
        return _Pool(episodes, np.array(windows), first + len(chunks))

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self._share[0], *purpose])
