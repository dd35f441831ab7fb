"""The folder `meta` of a LeRobot data set: its keys, its tasks, and where each episode is."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from agents.settings import InputError
from envs.datasets import parquet, reader
from envs.datasets.reader import Field

# v2.0 differs from v2.1 only in its statistics, which are not read.
_VERSIONS = ("v2.0", "v2.1", "v3.0")


class Clip(NamedTuple):
    """Where an episode begins in a video, in seconds."""

    file: Path
    start: float = 0.0


class Listed(NamedTuple):
    """`table` is the file that meta/ names, which need not be the one that has the rows."""

    number: int
    length: int
    table: Path
    clips: dict[str, Clip]
    metadata: dict[str, str]

    @property
    def name(self) -> str:
        return f"{self.table} (episode {self.number})"


class Meta:
    def __init__(self, folder: Path) -> None:
        self._folder, file = folder, folder / "meta/info.json"
        with _reading(file):
            self._info = info = json.loads(file.read_bytes())
            self.version = info["codebase_version"]
            if self.version not in _VERSIONS:
                raise InputError(
                    f"{file} has the version {self.version}, and qdeck reads "
                    f"{', '.join(_VERSIONS)}. Convert it with LeRobot's scripts."
                )
            self.fps, features = float(info["fps"]), info["features"]
            if not self.fps > 0:
                raise ValueError(f"fps is {self.fps:g}")
            self.fields = {key: _field(feature) for key, feature in features.items()}
            self.videos = [key for key, each in features.items() if each["dtype"] == "video"]
            splits = (info.get("splits") or {}).items()
            self.splits = {name: range(*map(int, text.split(":"))) for name, text in splits}
            self._paths = info["data_path"], info["video_path"] if self.videos else ""

    def tasks(self) -> dict[int, Any]:
        """Each is a text, or null."""
        file = self._folder / f"meta/tasks.{'parquet' if self.version == 'v3.0' else 'jsonl'}"
        with _reading(file):
            # pandas stores the text as its index, which has a name only in later data sets.
            return {
                row["task_index"]: row["task" if "task" in row else "__index_level_0__"]
                for row in _rows(file)
            }

    def episodes(self) -> list[Listed]:
        meta = self._folder / "meta"
        files, describe = [meta / "episodes.jsonl"], self._in_own_files
        if self.version == "v3.0":
            files = sorted(meta.glob("episodes/chunk-*/file-*.parquet"))
            files = files or [meta / "episodes/chunk-000/file-000.parquet"]
            describe = self._in_shared_files
        episodes = []
        for file in files:
            with _reading(file):
                for row in _rows(file):
                    metadata = {k: _words(x) for k, x in row.items() if "/" not in k}
                    number, length = int(row["episode_index"]), int(row["length"])
                    episodes.append(Listed(number, length, *describe(row), metadata))
        return sorted(episodes, key=lambda episode: episode.number)

    def _in_own_files(self, row: dict[str, Any]) -> tuple[Path, dict[str, Clip]]:
        number = row["episode_index"]
        place = {"episode_index": number, "episode_chunk": number // self._info["chunks_size"]}
        table, video = self._paths
        return self._folder / table.format(**place), {
            key: Clip(self._folder / video.format(video_key=key, **place)) for key in self.videos
        }

    def _in_shared_files(self, row: dict[str, Any]) -> tuple[Path, dict[str, Clip]]:
        def path(pattern: str, part: str, **key: str) -> Path:
            place = {name: int(row[f"{part}/{name}"]) for name in ("chunk_index", "file_index")}
            return self._folder / pattern.format(**place, **key)

        table, video = self._paths
        return path(table, "data"), {
            key: Clip(
                path(video, f"videos/{key}", video_key=key),
                float(row[f"videos/{key}/from_timestamp"]),
            )
            for key in self.videos
        }


def _field(feature: dict[str, Any]) -> Field:
    kind, shape = feature["dtype"], tuple(feature["shape"])
    if kind in ("video", "image"):
        about = feature.get("info") or feature.get("video_info") or {}
        if len(shape) != 3 or about.get("video.is_depth_map") or about.get("is_depth_map"):
            return Field("depth", shape)
        height, width, channels = (*shape[1:], shape[0]) if shape[0] <= 4 < shape[2] else shape
        return Field("image", (height, width, 3 if kind == "video" else channels))
    if kind == "string":
        return Field("text", ())
    names = feature.get("names") or []
    names = list(names.values()) if isinstance(names, dict) else names
    flat = [name for each in names for name in (each if isinstance(each, list) else [each])]
    named = (len(flat),) == shape and all(isinstance(name, str) for name in flat)
    return Field(kind, shape, tuple(flat) if named else ())


def _rows(file: Path) -> list[dict[str, Any]]:
    if file.suffix == ".parquet":
        return parquet.whole(file)
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]


def _words(value: Any) -> str:
    return "; ".join(map(reader.text, value)) if isinstance(value, list) else str(value)


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise reader.damaged(file, f"it has no {error}") from error
    except (FileNotFoundError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise reader.damaged(file, error) from error
