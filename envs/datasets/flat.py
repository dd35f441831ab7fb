"""One file of arrays with a row for each step, as d3rlpy and D4RL have them: HDF5 or `.npz`.

Row t has an observation, the action taken there, its reward, and whether the episode then ended.
"""

import contextlib
import logging
import math
import os
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from agents.settings import InputError
from envs.datasets import npz, reader
from envs.datasets.episodes import Episode, Episodes

# The names that each array may have.
_NAMES = {
    "observations": ("observations", "observation", "obs"),
    "actions": ("actions", "action"),
    "rewards": ("rewards", "reward"),
    "next_observations": ("next_observations", "next_observation", "next_obs"),
    "terminals": ("terminals", "terminations", "terminated", "terminateds", "terminal"),
    "timeouts": ("timeouts", "truncations", "truncated", "truncateds", "timeout"),
    "dones": ("dones", "done"),
    "episode_terminals": ("episode_terminals",),
}
_MARKS = "terminals", "timeouts", "dones", "episode_terminals"
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1 << 16, 1 << 22

_log = logging.getLogger(__name__)


class _Columns(Episodes):
    declares_spaces = False

    def _describe(self, observations: Any, actions: Iterable[np.ndarray]) -> None:
        """The spaces that an array of observations, and all the actions, suggest."""
        shape, kind = observations.shape[1:], observations.dtype
        is_image = kind == np.uint8 and len(shape) in (2, 3)
        limits = (0, 255, shape, kind) if is_image else (-np.inf, np.inf, shape, np.float32)
        self.observation_space = spaces.Box(*limits)
        ends = np.array([end for x in actions for end in (x.min(axis=0), x.max(axis=0))])
        if not np.isfinite(ends).all():
            raise InputError(f"{self.path} has actions that are not finite. Mend or remove them.")
        self.action_space = _action_space(ends.min(axis=0), ends.max(axis=0))

    def _check_numbers(self, columns: Mapping[str, Any]) -> None:
        for name, x in columns.items():
            if not getattr(x, "shape", ()) or x.dtype.kind not in "biuf":
                raise InputError(f"{name} of {self.path} must be an array of numbers, by step.")


class FlatEpisodes(_Columns):
    """Without `next_observations`, a truncated episode loses its last row's action."""

    def __init__(self, path: Path, arrays: Mapping[str, Any]) -> None:
        self.path = path
        known = {x.lower(): arrays[x] for x in arrays}
        self._columns = columns = {
            name: known[x] for name, names in _NAMES.items() for x in names[::-1] if x in known
        }
        for name in ("observations", "actions", "rewards"):
            if name not in columns:
                raise InputError(f"{path} has no {name}. It has {', '.join(arrays) or 'nothing'}.")
        self._check_numbers(columns)
        rows = columns["observations"].shape[0]
        for name, x in columns.items():
            if x.shape[0] != rows:
                raise InputError(
                    f"{path} has {rows:,} observations and {x.shape[0]:,} {name}. Every array "
                    "needs a row for each step."
                )
            if name in (*_MARKS, "rewards") and math.prod(x.shape[1:]) != 1:
                raise InputError(f"{name} of {path} must be [steps], not {list(x.shape)}.")
        shapes = [list(columns[x].shape) for x in columns if x.endswith("observations")]
        if shapes[0] != shapes[-1]:
            raise InputError(f"{path} has observations {shapes[0]}, and next ones {shapes[-1]}.")
        with _reading(path):
            self._find_ends(rows)
            if not {"terminals", "dones"} & columns.keys():
                _log.warning(
                    f"{path} has no terminals, so every episode counts as cut off. It has "
                    f"{', '.join(arrays)}."
                )
            starts = range(0, rows, _ROWS_AT_ONCE)
            blocks = (columns["actions"][at : at + _ROWS_AT_ONCE] for at in starts)
            self._describe(columns["observations"], blocks)

    def __len__(self) -> int:
        return len(self._spans)

    def read(self, numbers: Iterable[int]) -> Iterator[Episode]:
        columns = self._columns
        for number in numbers:
            start, stop, terminated = self._spans[number].tolist()
            with _reading(self.path):
                seen, taken, rewards = (columns[x][start:stop] for x in tuple(_NAMES)[:3])
                last = columns.get("next_observations", columns["observations"])[stop - 1 : stop]
            if terminated or "next_observations" in columns:
                seen = np.concatenate([seen, last])
            steps = len(seen) - 1
            yield Episode.ending(seen, taken[:steps], rewards[:steps].ravel(), bool(terminated))

    def _find_ends(self, rows: int) -> None:
        marks = {name: np.zeros(rows, bool) for name in _MARKS}
        for name in marks.keys() & self._columns.keys():
            values = np.ravel(self._columns[name][:])
            if not ((values == 0) | (values == 1)).all():
                raise InputError(f"{name} of {self.path} must be 0 or 1 in every row.")
            marks[name] = values != 0
        if marks.keys() & self._columns.keys() == {"dones"}:
            raise InputError(
                f"dones of {self.path} does not tell where a return ends from where an episode was "
                "cut off. Add the array timeouts, or call it terminals if none was cut off."
            )
        # d3rlpy 1 sets `terminals` in a failed episode's last two rows.
        ends = marks["episode_terminals"]
        ends = (ends if ends.any() else marks["terminals"]) | marks["timeouts"] | marks["dones"]
        if "terminals" not in self._columns:
            marks["terminals"] = marks["dones"] & ~marks["timeouts"]
        elif marks["timeouts"].any() and marks["terminals"][marks["timeouts"]].all():
            _log.warning(
                f"In {self.path}, every timeout is also a terminal, so no return bootstraps there. "
                "If terminals marks every end, call it dones."
            )
        if not ends.any():
            raise InputError(
                f"{self.path} marks no episode's end. Give it the arrays terminals, with 1 where "
                "the return ends, and timeouts, with 1 where an episode was cut off."
            )
        stops = np.flatnonzero(ends | self._jumps(ends)) + 1
        if stops[-1] < rows:
            _log.warning(
                f"{self.path} marks no end for its last {rows - stops[-1]:,} rows. They are read "
                "as an episode that was cut off."
            )
            stops = np.append(stops, rows)
        spans = np.stack([np.append(0, stops[:-1]), stops, marks["terminals"][stops - 1]], axis=1)
        has_step = spans[:, 2] | (np.diff(stops, prepend=0) > 1)
        self._spans = spans[(has_step > 0) | ("next_observations" in self._columns)]

    def _jumps(self, ends: np.ndarray) -> np.ndarray:
        """The rows that the next one does not follow, as where D4RL has dropped a timeout's row."""
        seen, jumps = self._columns["observations"], np.zeros_like(ends)
        if (following := self._columns.get("next_observations")) is None:
            return jumps
        size = max(1, _BYTES_AT_ONCE // (seen.dtype.itemsize * math.prod(seen.shape[1:])))
        for at in range(0, len(ends) - 1, size):
            now = seen[at + 1 : at + 1 + size].astype(np.float32)
            is_same = np.isclose(following[at : at + len(now)], now, equal_nan=True)
            jumps[at : at + len(now)] = ~is_same.reshape(len(now), -1).all(axis=1)
        if 2 * (jumps & ~ends).sum() > (~ends).sum():
            raise InputError(
                f"The rows of {self.path} are not in the order of time: most next_observations "
                "differ from the next row's observation. Save each episode's steps in a row."
            )
        return jumps


class DumpedEpisodes(_Columns):
    """What `dump` writes from d3rlpy 2 on: the same rows, in arrays for each episode."""

    def __init__(self, path: Path, file: Any) -> None:
        self.path, self._file = path, file
        with _reading(path):
            every = range(int(file["num_episodes"][()]))
            self._numbers = [x for x in every if len(file[f"rewards_{x}"]) > 1 or self._ended(x)]
            if not self._numbers or "observations_0" not in file:
                raise InputError(f"{path} has no steps, or observations of several arrays.")
            self._check_numbers({x: file[f"{x}_0"] for x in ("observations", "actions", "rewards")})
            actions = (file[f"actions_{number}"][()] for number in self._numbers)
            self._describe(file["observations_0"], actions)

    def __len__(self) -> int:
        return len(self._numbers)

    def read(self, numbers: Iterable[int]) -> Iterator[Episode]:
        for number in (self._numbers[each] for each in numbers):
            with _reading(self.path):
                seen, taken, rewards = (self._file[f"{x}_{number}"][()] for x in tuple(_NAMES)[:3])
                terminated = self._ended(number)
            seen = np.concatenate([seen, seen[-1:]]) if terminated else seen
            steps = len(seen) - 1
            yield Episode.ending(seen, taken[:steps], rewards[:steps].ravel(), terminated)

    def _ended(self, number: int) -> bool:
        return bool(self._file[f"terminated_{number}"][()])


def from_hdf5(path: Path) -> Episodes:
    import h5py

    with _reading(path):
        # Without a lock, the file can be written again while a notebook still has it open.
        file = h5py.File(path.open("rb"))
        return DumpedEpisodes(path, file) if "num_episodes" in file else FlatEpisodes(path, file)


def from_npz(path: Path) -> Episodes:
    wanted = {name for names in _NAMES.values() for name in names}
    with _reading(path), zipfile.ZipFile(path) as archive:
        names = {entry.removesuffix(".npy"): entry for entry in archive.namelist()}
        arrays = {
            name: _Unpacked(archive, entry) if name.lower() in wanted else None
            for name, entry in names.items()
        }
    return FlatEpisodes(path, arrays)


class _Unpacked:
    """An archive's array in a temporary file, from which any rows are quick to read."""

    def __init__(self, archive: zipfile.ZipFile, entry: str) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with archive.open(entry) as member:
            self.shape, self._by_column, self.dtype = npz.read_header(member)
            shutil.copyfileobj(member, self._file)
        self._file.flush()
        if not self.dtype.hasobject and self._file.tell() < self._bytes(self.shape):
            raise EOFError(f"{entry} is shorter than its shape")

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._by_column:
            return np.array(np.memmap(self._file, self.dtype, "r", 0, self.shape, "F")[rows])
        start, stop, _ = rows.indices(self.shape[0])
        size = self._bytes(self.shape[1:])
        data = os.pread(self._file.fileno(), (stop - start) * size, start * size)
        return np.frombuffer(data, self.dtype).reshape(stop - start, *self.shape[1:])

    def _bytes(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape) * self.dtype.itemsize


def _action_space(low: np.ndarray, high: np.ndarray) -> Space:
    if low.dtype.kind == "f":
        return spaces.Box(*np.float32([low, high]).reshape(2, -1))  # type: ignore[arg-type]
    counts = np.maximum(high.astype(int), 0).ravel() + 1
    return spaces.MultiDiscrete(counts) if counts[1:].size else spaces.Discrete(counts[0])


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, PermissionError):
        raise
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise reader.damaged(path, str(error).partition("\n")[0]) from error
