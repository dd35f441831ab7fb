"""Demonstrations as an endless, shuffled stream of windows that can be saved and resumed."""

import collections
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

import jax
import numpy as np

from agents.settings import InputError
from agents.types import Steps

_CHUNKS_EACH = 8
# An episode is decoded in pieces, in each of which at most so many windows begin.
PIECE_STEPS = 128


class Episodes(Protocol):
    """A data set in chunks, each of a few whole episodes. An observation's field may be `Lazy`."""

    def __len__(self) -> int: ...

    def __getitem__(self, chunk: int, /) -> Iterable[Steps]: ...


def window(episode: Steps, start: int, length: int, ahead: int = 0) -> Steps:
    """Steps from `start` on, with the actions and the mask of `ahead` more.

    Past the episode's end its last step repeats, masked out.
    """
    time = np.arange(start, start + length + ahead)
    seen = {name: x[time[:length].clip(max=len(x) - 1)] for name, x in episode.observation.items()}
    action = {name: x[time.clip(max=len(x) - 1)] for name, x in episode.action.items()}
    return Steps(seen, action, episode.mask.take(time, mode="clip") & (time < len(episode.mask)))


def load(episode: Steps, start: int, stop: int, ahead: int = 0) -> Steps:
    """Those steps as arrays of their own, with the actions and the mask of `ahead` more."""

    def part(x: np.ndarray, more: int) -> np.ndarray:
        # A view of a few steps would keep all of a long episode in memory.
        return np.require(x[start : stop + more], requirements="O")

    seen = {name: part(x, 0) for name, x in episode.observation.items()}
    action = {name: part(x, ahead) for name, x in episode.action.items()}
    return Steps(seen, action, part(episode.mask, ahead))


def stack(windows: Sequence[Steps]) -> Steps:
    return jax.tree.map(lambda *rows: np.stack(rows), *windows)


class _Piece(NamedTuple):
    """The windows of `episode` that begin at `starts`, which is piece `number` of `chunk`."""

    episode: Steps
    starts: range
    chunk: int
    number: int
    nbytes: int


class _Pool(NamedTuple):
    """Pieces up to the place `stop`, or to the epoch's end, and each window as (piece, start).

    A pool is `lasting` if it has all the data, and would have in any order of the chunks.
    """

    pieces: list[Steps]
    windows: np.ndarray
    stop: int | None
    lasting: bool


class Windows:
    """Each epoch gives every window once. None crosses from one episode to another.

    Chunks are read in a random order until they fill `pool_bytes`, and that pool's windows are
    shuffled. The next pool is read meanwhile, so memory holds two, whatever the data set's size.

    Args:
        share: (i, n) takes the i-th of n parts of the episodes.
        ahead: As in `window`.
        split: Lets a pool end within an episode, so that it never exceeds `pool_bytes` unless one
            window does. Otherwise it ends with the chunk that fills it.
        threads: Pieces that are decoded at once. The result does not depend on it.
    """

    def __init__(
        self,
        data: Episodes,
        length: int,
        seed: int,
        pool_bytes: float,
        share: tuple[int, int] = (0, 1),
        ahead: int = 0,
        split: bool = False,
        threads: int = 1,
    ) -> None:
        self._ahead, self._split, self._threads = ahead, split, threads
        self._data, self._length, self._seed, self._pool_bytes = data, length, seed, pool_bytes
        # Whole chunks save reading, but a few of unequal size would make unequal parts.
        self._share, self._whole_chunks = share, len(data) >= _CHUNKS_EACH * share[1]
        self._chunks = np.arange(len(data))
        if self._whole_chunks:
            self._chunks = self._chunks[share[0] :: share[1]]
        # The epoch, the pool's first place, and its windows given. A place is a chunk's position
        # in the epoch's order, plus the number of chunks for each of its pieces that came before.
        self._epoch = self._first = self._given = 0
        self._reader, self._decoders = ThreadPoolExecutor(1), ThreadPoolExecutor(threads)
        self._closed = threading.Event()

    def start(self) -> None:
        """Reads the pool that the state is in."""
        self._enter(self._read(self._epoch, self._first))

    def take(self, count: int) -> Steps:
        """The next `count` windows, [count, length, ...]."""
        taken: list[Steps] = []
        while len(taken) < count:
            if self._given >= len(self._order):
                self._epoch, self._first, self._given = *self._following(), 0
                self._enter(self._next.result() if self._next else self._pool)
                continue
            piece, start = self._order[self._given]
            taken.append(window(self._pool.pieces[piece], start, self._length, self._ahead))
            self._given += 1
        return stack(taken)

    def state(self) -> np.ndarray:
        return np.array([self._epoch, self._first, self._given])

    def restore(self, state: np.ndarray) -> None:
        self._epoch, self._first, self._given = state.tolist()

    def close(self) -> None:
        """Stops reading the next pool, which could take minutes."""
        self._closed.set()
        self._reader.shutdown()
        self._decoders.shutdown(cancel_futures=True)

    def _enter(self, pool: _Pool) -> None:
        if self._first == 0 and pool.stop is None and not len(pool.windows):
            if self._share[1] > 1:
                raise InputError("There are too few episodes for each process. Use fewer.")
            raise InputError("No episode has a step with an action to learn from.")
        self._pool = pool
        self._order = self._rng(self._epoch, 1 + self._first).permutation(pool.windows)
        self._next = None if pool.lasting else self._reader.submit(self._read, *self._following())

    def _following(self) -> tuple[int, int]:
        stop = self._pool.stop
        return (self._epoch + 1, 0) if stop is None else (self._epoch, stop)

    def _read(self, epoch: int, first: int) -> _Pool:
        loading: dict[tuple[int, int], tuple[Future[Steps], int]] = {}
        waiting: collections.deque[Future[Steps]] = collections.deque()
        size, stop, sizes = 0, None, np.zeros(len(self._data), int)
        for place, piece in self._pieces_from(epoch, first):
            if self._closed.is_set():
                raise CancelledError
            if piece is None:
                full = size >= self._pool_bytes
            else:
                full = self._split and size > 0 and size + piece.nbytes > self._pool_bytes
            if full:
                stop = place
                break
            if piece is None:
                continue
            steps = piece.starts.start, piece.starts.stop + self._length - 1, self._ahead
            waiting.append(self._decoders.submit(load, piece.episode, *steps))
            loading[piece.chunk, piece.number] = waiting[-1], len(piece.starts)
            size += piece.nbytes
            sizes[piece.chunk] += piece.nbytes
            # A piece that waits holds its whole episode, still encoded.
            if len(waiting) > 2 * self._threads:
                waiting.popleft().result()
        # Sorted, so that a pool of all the data is the same in every epoch, and is read once.
        pieces = [(future.result(), count) for _, (future, count) in sorted(loading.items())]
        windows = [
            (index, start)
            for index, (steps, count) in enumerate(pieces)
            for start in range(count)
            if steps.mask[start : start + self._length].any()
        ]
        # A resumed run reads in a later epoch's order, in which the smallest chunk may come last.
        fits = size - sizes[self._chunks].min(initial=size) < self._pool_bytes
        lasting = first == 0 and stop is None and bool(fits)
        return _Pool([steps for steps, _ in pieces], np.array(windows), stop, lasting)

    def _pieces_from(self, epoch: int, first: int) -> Iterator[tuple[int, _Piece | None]]:
        """The rest of an epoch, with each piece's place. None comes before a chunk is opened."""
        order = self._rng(epoch, 0).permutation(self._chunks).tolist()
        done, begin = divmod(first, max(1, len(order)))
        for position in range(begin, len(order)):
            yield position, None
            for piece in self._pieces(order[position]):
                if position > begin or piece.number >= done:
                    yield position + len(order) * piece.number, piece

    def _pieces(self, chunk: int) -> Iterator[_Piece]:
        part, parts = (0, 1) if self._whole_chunks else self._share
        numbers, overlap = itertools.count(), self._length - 1
        for episode in itertools.islice(self._data[chunk], (part + chunk) % parts, None, parts):
            steps = len(episode.mask)
            step_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(episode)) // max(1, steps)
            starts = range(max(1, steps - overlap))
            most = len(starts)
            if self._split:
                fitting = self._pool_bytes // max(1, step_bytes) - overlap - self._ahead
                most = int(np.clip(fitting, 1, PIECE_STEPS))
            for start in starts[::most]:
                own = starts[start : start + most]
                held = min(own.stop + overlap + self._ahead, steps) - start
                yield _Piece(episode, own, chunk, next(numbers), held * step_bytes)

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self._share[0], *purpose])
