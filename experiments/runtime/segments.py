"""A replay's frames on disk. Each segment of rows is written once, and checkpoints share it."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from experiments.runtime import arrays
from experiments.runtime.task import ReplayFrames

# Saving and loading hold a few copies of one segment in memory.
_SEGMENT_BYTES = 64 << 20

# The first row and the one after the last.
Segment = list[int]


class Segments:
    def __init__(self, path: Path) -> None:
        self._path = path

    def save(self, frames: ReplayFrames, earlier: list[Segment]) -> list[Segment]:
        """Writes the rows that `earlier` lacks. Returns the segments that cover the frames."""
        held, length = frames.held(), max(1, _SEGMENT_BYTES // frames.row_bytes)
        segments = [segment for segment in earlier if segment[1] > held.start]
        for start in range(segments[-1][1] if segments else held.start, held.stop, length):
            segments.append([start, min(start + length, held.stop)])
            arrays.save(self._folder(segments[-1]), frames.read(range(*segments[-1])))
        return segments

    def load(self, frames: ReplayFrames, segments: list[Segment]) -> None:
        for start, stop in segments:
            rows = range(max(start, frames.held().start), stop)
            stored = arrays.load(self._folder([start, stop]))
            frames.write(rows, {name: values[-len(rows) :] for name, values in stored.items()})

    def keep_only(self, segments: Iterable[Segment]) -> None:
        for folder in set(self._path.glob("*")) - set(map(self._folder, segments)):
            shutil.rmtree(folder, ignore_errors=True)

    def _folder(self, segment: Segment) -> Path:
        return self._path / f"{segment[0]}-{segment[1]}"
