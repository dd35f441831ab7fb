"""A journal on disk: segments of rows, each written once and shared by the checkpoints."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from experiments.runtime import arrays
from experiments.runtime.task import Journal

# Saving and loading hold a few copies of one segment in memory.
_SEGMENT_BYTES = 64 << 20

# The first row and the one after the last.
Segment = list[int]


class Segments:
    def __init__(self, path: Path) -> None:
        self._path = path

    def save(self, journal: Journal, earlier: list[Segment]) -> list[Segment]:
        """Writes the rows that `earlier` lacks. Returns the segments that cover the journal."""
        held, length = journal.held(), max(1, _SEGMENT_BYTES // journal.row_bytes)
        segments = [segment for segment in earlier if segment[1] > held.start]
        for start in range(segments[-1][1] if segments else held.start, held.stop, length):
            segments.append([start, min(start + length, held.stop)])
            arrays.save(self._folder(segments[-1]), {"rows": journal.read(range(*segments[-1]))})
        return segments

    def load(self, journal: Journal, segments: list[Segment]) -> None:
        for start, stop in segments:
            rows = range(max(start, journal.held().start), stop)
            journal.write(rows, arrays.load(self._folder([start, stop]))["rows"][-len(rows) :])

    def keep_only(self, segments: Iterable[Segment]) -> None:
        for folder in set(self._path.glob("*")) - set(map(self._folder, segments)):
            shutil.rmtree(folder, ignore_errors=True)

    def _folder(self, segment: Segment) -> Path:
        return self._path / f"{segment[0]}-{segment[1]}"
