"""LeRobot data sets, v2.1 and v3.0. It needs the extra `lerobot`, and not LeRobot itself."""

import contextlib
import functools
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agents.settings import InputError
from envs.datasets import columns, parquet, reader, video
from envs.datasets.lerobot_meta import Listed, Meta
from envs.datasets.reader import Chunk, Episode, Field, Keep

_TASK = "task"
# LeRobot's copy of DROID repeats this in every row, and not in meta/.
_SUCCESS = "is_episode_successful"
_LONGEST_ADVICE = 200
_REMEDY = "Download it again, or leave the episode out with --episode_filter."


class LeRobotReader(reader.ListedReader):
    """It reads the episodes that have been downloaded. Each step's instruction is `task`."""

    def __init__(self, folder: Path) -> None:
        self.path, self._meta, self._tables = folder, Meta(folder), parquet.Tables()
        meta, listed = self._meta, self._meta.episodes()
        self._tasks, self._outcomes = meta.tasks(), parquet.Tables()
        self._starts = {
            (clip.file, round(clip.start * meta.fps))
            for episode in listed
            for clip in episode.clips.values()
            if clip.end is not None
        }
        self.fields = meta.fields | {_TASK: Field("text", ())}
        here = self._downloaded(listed)
        if not here:
            cause = reader.damaged(listed[0].table, "") if listed else "It lists none."
            raise InputError(f"{folder} has no episode. {cause}")
        reader.warn_of_pointers(dict.fromkeys(episode.table for episode in listed))
        self._episodes = {episode.number: episode for episode in here}
        self.title = reader.title(f"LeRobot {meta.version}", len(here), len(listed))
        splits = {
            name: [number for number in self._episodes if number in members]
            for name, members in meta.splits.items()
        }
        # Tools that add episodes often leave the one split as it was.
        splits = splits if len(splits) > 1 else {"train": list(self._episodes)}
        self._list(splits, [(episode.number, episode.length) for episode in here])

    def check_files(self, chunks: Sequence[Chunk], keys: Sequence[str], keep: Keep) -> None:
        lacking = {
            chunk.start: clip.file
            for chunk in chunks
            for key, clip in self._episodes[chunk.start].clips.items()
            if key in keys and not reader.is_downloaded(clip.file)
        }
        if numbers := [number for number in sorted(lacking) if keep(*self._about(number))]:
            first = reader.damaged(lacking[numbers[0]], "", f"episode {numbers[0]}")
            way = f"give --episode_filter='episode_index!={_ranges(numbers)}'"
            way = way if len(way) < _LONGEST_ADVICE else "move their tables out of data/"
            raise InputError(
                f"{first} Episodes that lack a video: {len(numbers):,} of {len(chunks):,}. To "
                f"train without them, {way}."
            )

    def _downloaded(self, listed: list[Listed]) -> list[Listed]:
        """Also marks the cameras of which no video is here, if there are others."""
        exists = functools.cache(reader.is_downloaded)
        here = [episode for episode in listed if exists(episode.table)]
        cameras = [k for k in self._meta.videos if any(exists(e.clips[k].file) for e in here)]
        for key in set(self._meta.videos).difference(cameras) if cameras else ():
            self.fields[key] = Field("video that is not downloaded", self.fields[key].shape)
        lacking = {
            episode.number: file
            for episode in here
            for key in cameras
            if not exists(file := episode.clips[key].file)
        }
        # In v3.0, the table of a downloaded episode brings the rows of others with it.
        wanted = {episode.table for episode in here if episode.number not in lacking}
        extra = [e.number for e in here if e.number in lacking and e.table in wanted]
        if extra:
            first = reader.damaged(lacking[extra[0]], "", f"episode {extra[0]}")
            logging.getLogger(__name__).warning(
                f"{first} Episodes that have rows and no video are left out: {len(extra)} in all."
            )
        return [e for e in here if e.number not in lacking or e.table not in wanted]

    def _about(self, number: int) -> tuple[str, dict[str, str]]:
        listed, outcome = self._episodes[number], {}
        if _SUCCESS in self.fields:
            # If the episode is kept, reading it will name the fault.
            with contextlib.suppress(InputError):
                outcome = self._outcome(listed)
        return listed.name, outcome | listed.metadata

    def _outcome(self, listed: Listed) -> dict[str, str]:
        if not (rows := self._outcomes.find(listed.table, "episode_index", listed.number, "")):
            return {}
        table = self._outcomes.rows(listed.table, rows[-1:], [_SUCCESS], "")
        return {_SUCCESS: str(parquet.numbers(table[_SUCCESS], "")[0, 0])}

    def _episode(self, number: int, keys: Sequence[str]) -> Episode:
        listed, which = self._episodes[number], f"episode {number}"
        name = listed.name
        rows = self._tables.find(listed.table, "episode_index", number, which)
        if len(rows) != listed.length or not rows:
            raise InputError(
                f"{name} has {len(rows)} rows, and meta/ says {listed.length}. {_REMEDY}"
            )
        plain = [key for key in keys if key != _TASK and self.fields[key].kind != "image"]
        wanted = dict.fromkeys([*plain, "timestamp", "task_index"])
        table = self._tables.rows(listed.table, rows, list(wanted), which)
        found: dict[str, Any] = {}
        for key in keys:
            field, origin = self.fields[key], f"{key} of {name}"
            if key in listed.clips:
                times = parquet.numbers(table["timestamp"], f"timestamp of {name}")[:, 0]
                found[key] = self._video(listed, key, times.astype(np.float64))
            elif field.kind == "image":
                images = functools.partial(self._images, listed.table, rows, key, which)
                found[key] = columns.frames(len(rows), field.shape, images, origin)
            elif key == _TASK:
                found[key] = self._instructions(table["task_index"].to_pylist(), name)
            elif field.kind == "text":
                found[key] = reader.texts(table[key].to_pylist())
            else:
                values = parquet.numbers(table[key], origin)
                fits = values.shape[1] == math.prod(field.shape)
                found[key] = values.reshape(-1, *field.shape) if fits else values
        return Episode(name, found, np.ones(len(rows), bool))

    def _instructions(self, indices: list[int], name: str) -> np.ndarray:
        if unknown := set(indices) - self._tasks.keys():
            raise InputError(f"{name} has the task_index {unknown.pop()}, which meta/ lacks.")
        return np.array([self._tasks[index] for index in indices], object)

    def _video(self, listed: Listed, key: str, times: np.ndarray) -> columns.Lazy:
        clip, fps, which = listed.clips[key], self._meta.fps, f"episode {listed.number}"
        # Otherwise a row would get another row's frame, or one of the next episode.
        due = np.arange(len(times)) / fps + (times[0] if clip.end is None else 0)
        if (wrong := ~(np.abs(times - due) < 0.5 / fps)).any():
            step = wrong.argmax()
            raise InputError(
                f"{listed.name} has the timestamp {times[step]:.3f} s at step {step}, where "
                f"{fps:g} fps gives {due[step]:.3f} s. Mend the timestamps or meta/info.json, or "
                "leave the episode out with --episode_filter."
            )
        count = video.frame_count(clip.file, which)
        if clip.end is not None:
            # Some data sets give the time of the last frame as the end, and most the time after.
            span = round((clip.end - clip.start) * fps)
            # If another episode begins at that time, this one has lost a frame.
            taken = span > 0 and (clip.file, round(clip.end * fps)) in self._starts
            span += span == listed.length - 1 and not taken
            count = max(0, min(span, count - round(clip.start * fps)))
        if count != listed.length:
            raise InputError(
                f"{clip.file} ({which}) has {count} frames, and the table has {listed.length} "
                f"rows. {_REMEDY}"
            )

        def rows(start: int, stop: int) -> Iterator[np.ndarray]:
            return video.frames_at(clip.file, clip.start + times[start:stop], fps, which)

        return columns.frames(len(times), self.fields[key].shape, rows, f"{clip.file} ({which})")

    def _images(
        self, file: Path, rows: range, key: str, which: str, start: int, stop: int
    ) -> Iterator[np.ndarray]:
        """Those of a camera that has no video are files within the table."""
        channels, origin = self.fields[key].shape[2], f"{key} of {file} ({which})"
        for cell in parquet.cells(file, rows[start:stop], key, which):
            yield columns.decode_image((cell or {}).get("bytes") or b"", channels, origin)


def _ranges(numbers: list[int]) -> str:
    """Rising numbers in few characters.

    >>> _ranges([1, 2, 3, 7])
    '1-3,7'
    """
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
