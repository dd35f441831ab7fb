import numpy as np
import pytest

from experiments.runtime.segments import Segments


class Journal:
    """Holds the last 10 rows. Row `i` is `[i]`, and three of them fill a segment."""

    row_bytes = 20 << 20

    def __init__(self, count=0):
        self.count, self.rows_read, self.written = count, [], {}

    def held(self):
        return range(max(0, self.count - 10), self.count)

    def read(self, rows):
        assert len(rows) <= 3
        self.rows_read += rows
        return np.array(rows)[:, None]

    def write(self, rows, values):
        self.written |= dict(zip(rows, values[:, 0], strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_a_row_is_written_once_and_comes_back_while_it_is_held(tmp_path, seed):
    store, journal, segments = Segments(tmp_path), Journal(), []
    for growth in np.random.default_rng(seed).integers(1, 14, size=5).tolist():
        journal.count += growth
        segments = store.save(journal, segments)
        store.keep_only(segments)
        restored = Journal(journal.count)
        store.load(restored, segments)
        assert restored.written == {row: row for row in journal.held()}
    assert len(journal.rows_read) == len(set(journal.rows_read))
    assert sum(stop - start for start, stop in segments) < 10 + 3
    assert len(list(tmp_path.iterdir())) == len(segments)
