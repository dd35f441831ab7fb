import numpy as np
import pytest

from experiments.storage.segments import Segments


class ReplayFrames:
    """Holds the last 10 rows. Row `i` is `[i]`, and three of them fill a segment."""

    row_bytes = 20 << 20

    def __init__(self, count=0):
        self.count, self.rows_read, self.written = count, [], {}

    def held(self):
        return range(max(0, self.count - 10), self.count)

    def read(self, rows):
        assert len(rows) <= 3
        self.rows_read += rows
        return {"rows.a/b": np.array(rows)[:, None], "rows.mask": np.array(rows) % 2 == 0}

    def write(self, rows, values):
        assert values["rows.mask"].tolist() == [row % 2 == 0 for row in rows]
        self.written |= dict(zip(rows, values["rows.a/b"][:, 0], strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_a_row_is_written_once_and_comes_back_while_it_is_held(tmp_path, seed):
    store, frames, segments = Segments(tmp_path), ReplayFrames(), []
    for growth in np.random.default_rng(seed).integers(1, 14, size=5).tolist():
        frames.count += growth
        segments, unwritten = store.plan(frames, segments)
        for segment, rows in unwritten:
            store.write(segment, frames.read(rows))
        store.keep_only(segments)
        restored = ReplayFrames(frames.count)
        store.load(restored, segments, needs_checksums=True)
        assert restored.written == {row: row for row in frames.held()}
    assert len(frames.rows_read) == len(set(frames.rows_read))
    assert sum(stop - start for start, stop in segments) < 10 + 3
    assert len(list(tmp_path.iterdir())) == len(segments)
