"""A replay's frames on disk. Each segment of rows is written once, and checkpoints share it."""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from experiments.settings.display import Wait
from experiments.storage import arrays, checksums
from experiments.storage.checked_files import Damaged
from experiments.storage.saveable import ReplayFrames

# Saving and loading hold a few copies of one segment in memory.
_SEGMENT_BYTES = 64 << 20

# The first row and the one after the last.
Segment = list[int]


class Segments:
    def __init__(self, path: Path) -> None:
        self._path = path

    def plan(
        self, frames: ReplayFrames, earlier: list[Segment]
    ) -> tuple[list[Segment], list[tuple[Segment, range]]]:
        """The segments that cover the frames, and those still to `write`, with their rows."""
        held, length = frames.held(), max(1, _SEGMENT_BYTES // max(1, frames.row_bytes))
        segments, unwritten = [segment for segment in earlier if segment[1] > held.start], []
        for segment in segments:
            try:
                # Reading the whole replay at each checkpoint would cost more than saving.
                checksums.verify(self._folder(segment), sizes_only=True)
            except Damaged as damage:
                logging.getLogger(__name__).warning(
                    f"A segment of the replay is damaged: {arrays.cause(damage)}. Writing it again."
                )
                unwritten.append(segment)
        starts = range(segments[-1][1] if segments else held.start, held.stop, length)
        new = [[start, min(start + length, held.stop)] for start in starts]
        return segments + new, [(segment, _held(frames, segment)) for segment in unwritten + new]

    def write(self, segment: Segment, values: dict[str, np.ndarray]) -> None:
        arrays.save(self._folder(segment), values)

    def check_opens(self, segment: Segment) -> None:
        arrays.check_opens(self._folder(segment))

    def load(self, frames: ReplayFrames, segments: list[Segment], needs_checksums: bool) -> None:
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

    def _folder(self, segment: Segment) -> Path:
        return self._path / f"{segment[0]}-{segment[1]}"


def _held(frames: ReplayFrames, segment: Segment) -> range:
    return range(max(segment[0], frames.held().start), segment[1])
