"""LeRobot data sets, v2.1 and v3.0. It needs the extra `lerobot`, and not LeRobot itself."""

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
_REMEDY = "Download it again, or leave the episode out with --episode_filter."


class LeRobotReader(reader.ListedReader):
    """It reads the episodes that have been downloaded. Each step's instruction is `task`."""

    def __init__(self, folder: Path) -> None:
        self.path, self._meta, self._tables = folder, Meta(folder), parquet.Tables()
        meta, listed = self._meta, self._meta.episodes()
        self._tasks = meta.tasks()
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
        for number in (chunk.start for chunk in chunks if keep(*self._about(chunk.start))):
            for key, clip in self._episodes[number].clips.items():
                if key in keys and not reader.is_downloaded(clip.file):
                    raise reader.damaged(clip.file, "", f"episode {number}")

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
        listed = self._episodes[number]
        return f"{listed.table} (episode {number})", listed.metadata

    def _episode(self, number: int, keys: Sequence[str]) -> Episode:
        listed, which = self._episodes[number], f"episode {number}"
        name, _ = self._about(number)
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
        if not (np.isfinite(times).all() and (np.diff(times) >= 0).all()):
            raise InputError(f"{listed.table} ({which}) has timestamps that do not rise. Mend it.")
        count = video.frame_count(clip.file, which)
        if clip.end is not None:
            # Some data sets give the time of the last frame as the end, and most the time after.
            span = round((clip.end - clip.start) * fps)
            span += span == listed.length - 1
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
