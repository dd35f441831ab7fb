import itertools

import numpy as np
import pytest

from agents.types import Steps
from envs.datasets.columns import Lazy
from envs.datasets.windows import Windows

LENGTHS = [[5, 1], [3], [2, 7], [4], [6, 3]]


class Numbered:
    """A step's observation is 100 × its chunk + 10 × its episode + its time."""

    def __init__(self):
        self.read = []

    def __len__(self):
        return len(LENGTHS)

    def __getitem__(self, chunk):
        self.read.append(chunk)
        return [
            Steps({"x": 100 * chunk + 10 * episode + np.arange(n)}, {}, np.ones(n, bool))
            for episode, n in enumerate(LENGTHS[chunk])
        ]


ALL = sorted(
    [100 * chunk + 10 * episode + time for time in range(start, min(start + 3, n))]
    for chunk, lengths in enumerate(LENGTHS)
    for episode, n in enumerate(lengths)
    for start in range(max(1, n - 2))
)


def started(pool_bytes, seed=0, state=None, data=None, **options):
    windows = Windows(data or Numbered(), 3, seed, pool_bytes, **options)
    if state is not None:
        windows.restore(state)
    windows.start()
    return windows


def take(windows, count):
    batch = windows.take(count)
    return [x[mask].tolist() for x, mask in zip(batch.observation["x"], batch.mask, strict=True)]


@pytest.mark.parametrize(("pool_bytes", "seed"), list(itertools.product([1, 90, 1e6], range(2))))
def test_each_epoch_gives_every_window_once_and_resumes_anywhere(pool_bytes, seed):
    stream = take(started(pool_bytes, seed), 3 * len(ALL))
    epochs = [stream[i * len(ALL) : (i + 1) * len(ALL)] for i in range(3)]
    assert [sorted(epoch) for epoch in epochs] == [ALL] * 3
    assert epochs[0] != epochs[1]
    windows = started(pool_bytes, seed)
    for given in range(1, 2 * len(ALL)):
        windows.take(1)
        assert take(started(pool_bytes, seed, windows.state()), 4) == stream[given : given + 4]


def test_only_the_present_pool_and_the_next_are_read():
    data = Numbered()
    started(1, data=data).take(1)
    assert len(data.read) <= 2


@pytest.mark.parametrize("chunks_each", [1, 8])
def test_shares_divide_the_data_by_chunks_or_by_episodes(monkeypatch, chunks_each):
    monkeypatch.setattr("envs.datasets.windows._CHUNKS_EACH", chunks_each)
    first, second = ({tuple(w) for w in take(started(1e6, share=(i, 2)), 40)} for i in range(2))
    assert sorted(map(list, [*first, *second])) == ALL


@pytest.mark.parametrize("seed", range(12))
def test_pieces_give_the_windows_of_whole_episodes_within_the_pools_size(seed, monkeypatch):
    rng, decoded = np.random.default_rng(seed), []
    length, ahead, room = rng.integers(1, 4), rng.integers(3), rng.integers(6, 30)
    monkeypatch.setattr("envs.datasets.windows.PIECE_STEPS", int(rng.integers(1, 9)))
    episodes = [100 * i + np.arange(n) for i, n in enumerate(rng.integers(1, 40, size=5))]

    def lazily(x):
        def rows(start, stop):
            decoded.append(stop - start)
            return x[start:stop]

        return Steps({"x": Lazy(x.shape, x.dtype, rows, "")}, {"a": -x}, np.ones(len(x), bool))

    def stream(count, state=(0, 0, 0), threads=1):
        data = [list(map(lazily, part)) for part in (episodes[:2], episodes[2:])]
        # A step is 17 bytes.
        windows = Windows(data, length, seed, 17 * room, ahead=ahead, split=True, threads=threads)
        windows.restore(np.array(state))
        decoded.clear()
        windows.start()
        (x,), (a,), mask = (x.values() if isinstance(x, dict) else x for x in windows.take(count))
        windows.close()
        pairs = [(x[i][m[:length]].tolist(), a[i][m].tolist()) for i, m in enumerate(mask)]
        return pairs, windows.state()

    wanted = [
        (x[at : at + length].tolist(), (-x[at : at + length + ahead]).tolist())
        for x in episodes
        for at in range(max(1, len(x) - length + 1))
    ]
    whole, _ = stream(2 * len(wanted))
    assert sorted(whole[: len(wanted)]) == sorted(whole[len(wanted) :]) == wanted
    for given in rng.integers(1, len(wanted), size=4):
        assert stream(len(wanted), stream(given)[1], 3)[0] == whole[given : given + len(wanted)]
    stream(1)
    assert sum(decoded) <= 2 * room


@pytest.mark.parametrize("seed", range(4))
def test_data_that_fit_a_pool_in_only_some_orders_resume_exactly(seed):
    # The chunks take 54, 27, 81, 36 and 81 bytes. All fit if one of 81 comes last.
    stream, windows = take(started(210, seed), 7 * len(ALL)), started(210, seed)
    for given in range(6, 6 * len(ALL), 6):
        windows.take(6)
        assert take(started(210, seed, windows.state()), 4) == stream[given : given + 4]
