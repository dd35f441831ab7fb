"""LeRobot data sets, v2.1 and v3.0. It needs the extra `lerobot`, and not LeRobot itself."""

import bisect
import collections
import contextlib
import functools
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from agents.settings import InputError
from envs.datasets import columns, contents, parquet, reader, video
from envs.datasets.lerobot_meta import Listed, Meta
from envs.datasets.reader import Chunk, Episode, Field, Keep

_TASK = "task"
# LeRobot's copy of DROID repeats this in every row, and not in meta/.
_SUCCESS = "is_episode_successful"
_LONGEST_ADVICE = 200
_REMEDY = "Download it again, or leave the episode out with --episode_filter."


class LeRobotReader(reader.ListedReader):
    """It reads the episodes that have been downloaded. Each step's instruction is `task`."""

    def __init__(self, folder: Path, trust_meta: bool = False) -> None:
        """`trust_meta` takes meta/'s tables, splits and tasks literally, as early runs did."""
        self.path, self._meta, self._tables = folder, Meta(folder), parquet.Tables()
        meta, listed = self._meta, self._meta.episodes()
        self._tasks = {k: (str if trust_meta else reader.text)(x) for k, x in meta.tasks().items()}
        self._outcomes, self._rows = parquet.Tables(), _find_rows(folder, listed, trust_meta)
        self._starts = collections.defaultdict[Path, list[float]](list)
        for clip in (clip for episode in listed for clip in episode.clips.values()):
            bisect.insort(self._starts[clip.file], clip.start)
        self.fields = meta.fields | {_TASK: Field("text", ())}
        listed = [x._replace(table=next(iter(self._rows[x.number]), x.table)) for x in listed]
        here = self._downloaded(listed)
        if not here:
            cause = reader.damaged(listed[0].table, "") if listed else "It lists none."
            raise InputError(f"{folder} has no episode. {cause}")
        reader.warn_of_pointers(dict.fromkeys(episode.table for episode in listed))
        self._episodes = {episode.number: episode for episode in here}
        for key, clip in here[0].clips.items():
            # Tools that resize the videos leave meta/ as it was. Reading names a damaged one.
            with contextlib.suppress(InputError):
                if self.fields[key].is_image:
                    self.fields[key] = Field("image", video.header(clip.file, "").shape)
        self.title = reader.title(f"LeRobot {meta.version}", len(here), len(listed))
        splits = {
            name: [number for number in self._episodes if number in members]
            for name, members in meta.splits.items()
        }
        if len(splits) < 2:
            splits = {"train": list(self._episodes)}
        elif not trust_meta:
            # Tools that add episodes leave the splits as they were.
            added = set(self._episodes).difference(*splits.values())
            splits["train"] = sorted(added.union(splits.get("train", ())))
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
        for chunk in chunks:
            if self._is_kept(chunk.start, keep):
                listed = self._episodes[chunk.start]
                self._check_length(listed)
                for key in sorted(listed.clips.keys() & keys):
                    self._check_frames(listed, key, listed.length)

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
        if not self._rows[listed.number]:
            return {}
        *_, (file, rows) = self._rows[listed.number].items()
        table = self._outcomes.rows(file, rows[-1:], [_SUCCESS], "")
        return {_SUCCESS: str(parquet.numbers(table[_SUCCESS], "")[0, 0])}

    def _contents(self, number: int, keys: Sequence[str]) -> Iterator[Path | str]:
        yield from self._rows[number]
        yield f"{number} {self._meta.fps} {self._tasks_sha256 if _TASK in keys else ''}"
        for key, clip in sorted(self._episodes[number].clips.items()):
            if key in keys:
                yield from (clip.file, str(clip.start))

    @functools.cached_property
    def _tasks_sha256(self) -> str:
        return contents.sha256(map(str, sorted(self._tasks.items())))

    def _check_length(self, listed: Listed) -> None:
        count = sum(map(len, self._rows[listed.number].values()))
        if not count:
            parquet.episodes(listed.table, f"episode {listed.number}")  # It may be damaged.
        if count != listed.length or not count:
            raise InputError(
                f"{listed.name} has {count} rows, and meta/ says {listed.length}. {_REMEDY}"
            )

    def _episode(self, number: int, keys: Sequence[str]) -> Episode:
        listed, which = self._episodes[number], f"episode {number}"
        name, parts = listed.name, self._rows[number]
        self._check_length(listed)
        plain = [key for key in keys if key != _TASK and self.fields[key].kind != "image"]
        wanted = list(dict.fromkeys([*plain, "timestamp", "task_index"]))
        tables = [self._tables.rows(file, rows, wanted, which) for file, rows in parts.items()]
        table = pa.concat_tables(tables, promote_options="permissive")
        found: dict[str, Any] = {}
        for key in keys:
            field, origin = self.fields[key], f"{key} of {name}"
            if key in listed.clips:
                times = parquet.numbers(table["timestamp"], f"timestamp of {name}")[:, 0]
                found[key] = self._video(listed, key, times.astype(np.float64))
            elif field.kind == "image":
                images = functools.partial(self._images, parts, key, which)
                found[key] = columns.frames(len(table), field.shape, images, origin)
            elif key == _TASK:
                found[key] = self._instructions(table["task_index"].to_pylist(), name)
            elif field.kind == "text":
                found[key] = reader.texts(table[key].to_pylist())
            else:
                values = parquet.numbers(table[key], origin)
                fits = values.shape[1] == math.prod(field.shape)
                found[key] = values.reshape(-1, *field.shape) if fits else values
        return Episode(name, found, np.ones(len(table), bool))

    def _instructions(self, indices: list[int], name: str) -> np.ndarray:
        if unknown := set(indices) - self._tasks.keys():
            raise InputError(f"{name} has the task_index {unknown.pop()}, which meta/ lacks.")
        return np.array([self._tasks[index] for index in indices], object)

    def _video(self, listed: Listed, key: str, times: np.ndarray) -> columns.Lazy:
        clip, fps, which = listed.clips[key], self._meta.fps, f"episode {listed.number}"
        steps = np.rint(times * fps)
        if (wrong := ~(np.diff(steps, prepend=-1) > 0)).any():
            step = wrong.argmax()
            raise InputError(
                f"{listed.name} has the timestamp {times[step]:.3f} s at step {step}, which at "
                f"{fps:g} fps is no new frame. Mend the timestamps or meta/info.json, or leave the "
                "episode out with --episode_filter."
            )
        self._check_frames(listed, key, int(steps[-1]) + 1)

        def rows(start: int, stop: int) -> Iterator[np.ndarray]:
            return video.frames_at(clip.file, clip.start + times[start:stop], fps, which)

        return columns.frames(len(times), self.fields[key].shape, rows, f"{clip.file} ({which})")

    def _check_frames(self, listed: Listed, key: str, needed: int) -> None:
        """An episode's frames end with its file, or where another's begin. Spare ones are fine."""
        clip, fps, which = listed.clips[key], self._meta.fps, f"episode {listed.number}"
        header, starts = video.header(clip.file, which), self._starts[clip.file]
        following = starts[(at := bisect.bisect(starts, clip.start)) : at + 1]
        end = min([header.start + header.frames / fps, *following])
        if (count := max(0, round((end - clip.start) * fps))) < needed:
            raise InputError(
                f"{clip.file} ({which}) has {count} frames, and its rows need {needed}. {_REMEDY}"
            )

    def _images(
        self, parts: dict[Path, range], key: str, which: str, start: int, stop: int
    ) -> Iterator[np.ndarray]:
        """Those of a camera that has no video are files within the table."""
        for file, rows in parts.items():
            channels, origin = self.fields[key].shape[2], f"{key} of {file} ({which})"
            own, start, stop = rows[start:stop], max(0, start - len(rows)), max(0, stop - len(rows))
            for cell in parquet.cells(file, own, key, which) if own else ():
                yield columns.decode_image((cell or {}).get("bytes") or b"", channels, origin)


def _find_rows(
    folder: Path, listed: list[Listed], trust_meta: bool
) -> dict[int, dict[Path, range]]:
    """Each episode's rows, by table. Like LeRobot, it goes by the tables' own `episode_index`."""
    found = collections.defaultdict[int, dict[Path, range]](dict)
    for file in sorted({*folder.glob("data/*/[!.]*.parquet"), *(each.table for each in listed)}):
        with contextlib.suppress(InputError):  # It is named if an episode needs it.
            for number, rows in parquet.episodes(file).items():
                found[number][file] = rows
    for episode in listed:
        # Other tables may hold copies of an episode that is whole where meta/ says.
        named = found[episode.number].get(episode.table, range(0))
        if trust_meta or len(named) == episode.length:
            found[episode.number] = {episode.table: named} if named else {}
    return found


def _ranges(numbers: list[int]) -> str:
    """Rising numbers in few characters.

    >>> _ranges([1, 2, 3, 7])
    '1-3,7'
    """
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
