"""Frames of a video, by their times. It needs PyAV."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from agents.settings import InputError
from envs.datasets import reader


class Header(NamedTuple):
    """`start` is the first frame's time, in seconds."""

    frames: int
    start: float
    shape: tuple[int, int, int]


def header(file: Path, episode: str) -> Header:
    try:
        status = file.stat()
        return _header(file, status.st_size, status.st_mtime_ns)
    except (av.FFmpegError, OSError, IndexError) as error:
        raise reader.damaged(file, "it does not open as a video", episode) from error


@functools.lru_cache(4096)
def _header(file: Path, *version: int) -> Header:
    with _open(file) as container:
        stream = container.streams.video[0]
        start = float((stream.start_time or 0) * (stream.time_base or 1))
        # A file that was written in fragments has no count in its header.
        count = stream.frames or sum(packet.size > 0 for packet in container.demux(stream))
        return Header(count, start, (stream.height, stream.width, 3))


def frames_at(file: Path, times: np.ndarray, fps: float, episode: str) -> Iterator[np.ndarray]:
    """The frame at each of `times`, which are rising seconds, as RGB. It seeks only once."""
    try:
        with _open(file) as container:
            stream = container.streams.video[0]
            near = 0.5 / max(fps, float(stream.average_rate or 0))
            # Pieces are decoded side by side, which scales better than a codec's own threads.
            stream.thread_count = 1
            container.seek(int((times[0] + near / 2) / float(stream.time_base or 1)), stream=stream)
            decoded, frame, converter = container.decode(stream), None, VideoReformatter()
            for time in times.tolist():
                candidates = itertools.chain([frame] if frame else [], decoded)
                frame = next((each for each in candidates if each.time > time - near), None)
                if frame is None or frame.time > time + near:
                    raise InputError(
                        f"{file} ({episode}) has no frame at {time:.3f} s, where the table has "
                        "one. Download it again, or leave the episode out with --episode_filter."
                    )
                yield converter.reformat(frame, format="rgb24").to_ndarray()
    except av.FFmpegError as error:
        raise reader.damaged(file, error.strerror, episode) from error


def _open(file: Path) -> av.container.InputContainer:
    # FFmpeg would take the start of a relative path with a colon for a protocol.
    return av.open(str(file.absolute()), format="mp4")
