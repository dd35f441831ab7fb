"""Episodes in NumPy's `.npz` files, as a run records them.

A file has its episodes one after another, [steps, ...] under each key. `lengths` holds each
episode's steps, and `mask` whether each step's action has a meaning. Both are optional.
"""

import contextlib
import functools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from agents.settings import InputError
from envs.datasets import cameras, reader
from envs.datasets.reader import Episode, Field

# An array is read in blocks of about this size, since a compressed one has no index.
_BLOCK_BYTES = 32 * 2**20


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype


class NpzReader(reader.ListedReader):
    """In a run's recordings, `00000.npz` is the split `val`."""

    title = "NumPy archives"

    def __init__(
        self, path: Path, files: Sequence[Path], check_version: Callable[[Path, int], None]
    ) -> None:
        self.path, self._block = path, functools.lru_cache(8)(_block)
        self._headers = {file: _headers(file) for file in files}
        self._episodes: list[tuple[Path, int, range]] = []
        splits: dict[str, list[int]] = {"train": [], "val": []}
        for file, headers in self._headers.items():
            if recorded := "format_version" in headers:
                check_version(file, int(_whole(file, "format_version")))
            held_out = recorded and file.name == "00000.npz" and len(files) > 1
            for number, steps in enumerate(_steps(file, headers)):
                splits["val" if held_out else "train"].append(len(self._episodes))
                self._episodes.append((file, number, steps))
        self.fields = {
            key: _field(files[0], key, header)
            for key, header in _per_step(self._headers[files[0]]).items()
            if key != "mask"
        }
        self._list(splits, [(file.name, file.stat().st_size) for file in files])

    def _about(self, number: int) -> tuple[str, dict[str, str]]:
        file, own, _ = self._episodes[number]
        return f"{file} (episode {own})", {"file": file.name, "record": f"{file.name}:{own}"}

    def _contents(self, number: int, keys: Sequence[str]) -> list[Path | str]:
        file, own, _ = self._episodes[number]
        return [file, str(own)]

    def _episode(self, number: int, keys: Sequence[str]) -> Episode:
        file, _, steps = self._episodes[number]
        name, headers = self._about(number)[0], self._headers[file]

        def parts(key: str, start: int = 0, stop: int = len(steps)) -> Iterator[np.ndarray]:
            size, wanted = _block_rows(headers[key]), steps[start:stop]
            for at in range(wanted.start // size * size, wanted.stop, size):
                yield self._block(file, key, at)[max(0, wanted.start - at) : wanted.stop - at]

        def rows(key: str, start: int, stop: int) -> Iterator[np.ndarray]:
            return (row for part in parts(key, start, stop) for row in part)

        found: dict[str, Any] = {}
        for key in keys:
            if key not in headers:
                raise reader.no_key(name, key, list(_per_step(headers)))
            if (field := self.fields[key]).kind == "image":
                shape, own = (len(steps), *headers[key].shape[1:]), functools.partial(rows, key)
                found[key] = cameras.frames(shape, field, own, f"{key} of {name}")
            else:
                values = np.concatenate(list(parts(key)))
                found[key] = reader.texts(values) if field.kind == "text" else values
        mask = np.concatenate(list(parts("mask"))) if "mask" in headers else np.ones(len(steps))
        return Episode(name, found, mask.astype(bool))


def _field(file: Path, key: str, header: _Header) -> Field:
    def first() -> Any:
        return _block(file, key, 0)[0] if header.shape[0] else b""

    return cameras.describe(header.dtype, header.shape[1:], first, f"{key} of {file}")


def _per_step(headers: dict[str, _Header]) -> dict[str, _Header]:
    return {key: header for key, header in headers.items() if header.shape and key != "lengths"}


def _steps(file: Path, headers: dict[str, _Header]) -> list[range]:
    """The rows of each episode that has any."""
    counts = {key: header.shape[0] for key, header in _per_step(headers).items()}
    lengths = np.ravel(_whole(file, "lengths") if "lengths" in headers else [*counts.values()][:1])
    if not counts or lengths.dtype.kind not in "iu" or (lengths < 0).any():
        raise InputError(f"{file} needs arrays of [steps, ...], and lengths of whole numbers.")
    for key, count in counts.items():
        if count != lengths.sum():
            raise InputError(
                f"{file} has {lengths.sum()} steps, and {count} of {key}. Every array but lengths "
                "needs a row for each step."
            )
    ends = np.cumsum(lengths).tolist()
    return [range(end - n, end) for end, n in zip(ends, lengths.tolist(), strict=True) if n]


def _headers(file: Path) -> dict[str, _Header]:
    headers = {}
    with _opened(file) as archive:
        for entry in archive.namelist():
            with archive.open(entry) as member:
                headers[entry.removesuffix(".npy")] = header = read_header(member)
            if header.dtype.hasobject:
                raise InputError(
                    f"{entry} in {file} holds pickled objects, which could run code. Save it as an "
                    "array of numbers or of str."
                )
    return headers


def read_header(member: IO[bytes]) -> _Header:
    npy = np.lib.format
    is_first = npy.read_magic(member)[0] == 1
    read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    return _Header(*read(member))


def _whole(file: Path, key: str) -> np.ndarray:
    with _opened(file) as archive, archive.open(f"{key}.npy") as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def _block_rows(header: _Header) -> int:
    if header.fortran:  # Its rows are spread over the whole array.
        return header.shape[0]
    return max(1, _BLOCK_BYTES // max(1, _row_bytes(header)))


def _row_bytes(header: _Header) -> int:
    return math.prod(header.shape[1:]) * header.dtype.itemsize


def _block(file: Path, key: str, first: int) -> np.ndarray:
    with _opened(file) as archive, archive.open(f"{key}.npy") as member:
        header = read_header(member)
        rows = min(_block_rows(header), header.shape[0] - first)
        member.seek(first * _row_bytes(header), 1)
        values = np.frombuffer(member.read(rows * _row_bytes(header)), header.dtype)
        return values.reshape((rows, *header.shape[1:]), order="F" if header.fortran else "C")


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise reader.damaged(file, error) from error
