"""python -m tests.experiments.storage.checksum_cost [FRAMES [GAME]]

Saves a replay of real Atari frames, a million by default, and prints what the checksums and the
check that each segment opens add to the processor time and to the wall time of saving it.
"""

import collections
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import envpool
import numpy as np

from experiments.storage import arrays, checksums
from experiments.storage.segments import Segments

ENVS = 16


class Replay:
    """Each segment has the same frames of random play, and is compressed by itself."""

    row_bytes = ENVS * 84 * 84

    def __init__(self, frames, game):
        env = envpool.make_gymnasium(f"{game}-v5", num_envs=ENVS, stack_num=1, seed=0)
        env.reset()
        shape = (64 << 20) // self.row_bytes, ENVS
        actions = np.random.default_rng(0).integers(env.action_space.n, size=shape)
        self._rows = np.stack([env.step(each)[0][:, 0] for each in actions])
        self._count = frames // ENVS

    def held(self):
        return range(self._count)

    def read(self, rows):
        return {"rows": self._rows[: len(rows)]}


def save(store, replay):
    segments, unwritten = store.plan(replay, [])
    for segment, rows in unwritten:
        store.write(segment, replay.read(rows))
    store.check_opens(segments[-1])


def main(frames="1000000", game="Breakout"):
    replay, spent = Replay(int(frames), game), collections.defaultdict(lambda: np.zeros(2))

    def timed(name, function):
        def call(*arguments):
            start = np.array([time.process_time(), time.perf_counter()])
            function(*arguments)
            spent[name] += [time.process_time(), time.perf_counter()] - start

        return call

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(checksums, "write", timed("checksums", checksums.write)),
        mock.patch.object(arrays, "check_opens", timed("opening", arrays.check_opens)),
    ):
        timed("all", save)(Segments(Path(folder)), replay)
    saving = spent.pop("all") - sum(spent.values())
    print(f"saving: {saving[0]:.2f} s of processor time, {saving[1]:.2f} s of wall time")
    for name, seconds in spent.items():
        processor, wall = seconds / saving
        print(f"{name}: {processor:.1%} more processor time, {wall:.1%} more wall time")


if __name__ == "__main__":
    main(*sys.argv[1:])
