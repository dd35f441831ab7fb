"""A replay's frames on disk. Each segment of rows is written once, and checkpoints share it."""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

from experiments.runtime import arrays, checksums
from experiments.runtime.checked_files import Damaged
from experiments.runtime.display import Wait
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
        held, length = frames.held(), max(1, _SEGMENT_BYTES // max(1, frames.row_bytes))
        segments = [segment for segment in earlier if segment[1] > held.start]
        for segment in segments:
            try:
                # Reading the whole replay at each checkpoint would cost more than saving.
                checksums.verify(self._folder(segment), sizes_only=True)
            except Damaged as damage:
                logging.getLogger(__name__).warning(
                    f"A segment of the replay is damaged: {arrays.cause(damage)}. Writing it again."
                )
                self._write(frames, segment)
        for start in range(segments[-1][1] if segments else held.start, held.stop, length):
            segments.append([start, min(start + length, held.stop)])
            self._write(frames, segments[-1])
        if segments:
            arrays.check_opens(self._folder(segments[-1]))
        return segments

    def load(
        self, frames: ReplayFrames, segments: list[Segment], needs_checksums: bool = False
    ) -> None:
        with Wait("Reading the replay") as wait:
            for done, segment in enumerate(segments, 1):
                rows, folder = _held(frames, segment), self._folder(segment)
                stored = arrays.load(folder, needs_checksums)
                if any(len(values) < len(rows) for values in stored.values()):
                    raise Damaged(folder, "lacks its first rows")
                frames.write(rows, {name: values[-len(rows) :] for name, values in stored.items()})
                wait.move_to(done, len(segments))

    def keep_only(self, segments: Iterable[Segment]) -> None:
        for folder in set(self._path.glob("*")) - set(map(self._folder, segments)):
            shutil.rmtree(folder, ignore_errors=True)

    def _write(self, frames: ReplayFrames, segment: Segment) -> None:
        arrays.save(self._folder(segment), frames.read(_held(frames, segment)))

    def _folder(self, segment: Segment) -> Path:
        return self._path / f"{segment[0]}-{segment[1]}"


def _held(frames: ReplayFrames, segment: Segment) -> range:
    return range(max(segment[0], frames.held().start), segment[1])
