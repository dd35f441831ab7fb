"""Some rows of a Parquet file, with no more of it in memory than their row groups."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from agents.settings import InputError
from envs.datasets import reader


def whole(file: Path) -> list[dict[str, Any]]:
    """Every row, without the columns of statistics."""
    with _opened(file) as opened:
        names = [name for name in opened.schema_arrow.names if not name.startswith("stats/")]
        return opened.read(names).to_pylist()


def episodes(file: Path, episode: str = "") -> dict[int, range]:
    """The rows of each episode that a table has, from its first to its last."""
    with _opened(file, ["episode_index"], episode) as opened:
        stored = opened.read(["episode_index"], use_threads=False)[0]
    column = numbers(stored, str(file))[:, 0] if len(stored) else np.zeros(0, int)
    found, firsts = np.unique(column, return_index=True)
    stops = len(column) - np.unique(column[::-1], return_index=True)[1]
    return dict(zip(found.tolist(), map(range, firsts.tolist(), stops.tolist()), strict=True))


class Tables:
    """Keeps the last row groups that it read, since one may hold hundreds of episodes."""

    def __init__(self) -> None:
        self._read = functools.lru_cache(2)(_read)

    def rows(self, file: Path, rows: range, keys: Sequence[str], episode: str) -> pa.Table:
        with _opened(file, keys, episode) as opened:
            groups, first = _groups(opened, rows)
            return self._read(file, groups, tuple(keys)).slice(rows.start - first, len(rows))


def cells(file: Path, rows: range, key: str, episode: str) -> Iterator[Any]:
    """The values of a column that is too large to read at once."""
    with _opened(file, [key], episode) as opened:
        groups, first = _groups(opened, rows)
        for batch in opened.iter_batches(16, groups, [key], use_threads=False):
            own = batch[max(0, rows.start - first) : rows.stop - first]
            yield from own[key].to_pylist()
            if (first := first + len(batch)) >= rows.stop:
                return


def numbers(column: pa.ChunkedArray, origin: str) -> np.ndarray:
    """[rows, numbers], from a column of numbers or of lists. A null is NaN."""
    values = column.combine_chunks()
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    while hasattr(values, "flatten") and not pa.types.is_struct(values.type):
        if values.null_count or len(np.unique(values.value_lengths())) > 1:
            raise InputError(f"{origin} has rows of different lengths. Mend it.")
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(len(column), -1)


def _read(file: Path, groups: tuple[int, ...], keys: tuple[str, ...]) -> pa.Table:
    with file.open("rb") as source:
        return pq.ParquetFile(source).read_row_groups(groups, keys, use_threads=False)


def _groups(opened: pq.ParquetFile, rows: range) -> tuple[tuple[int, ...], int]:
    """The row groups that hold `rows`, and the row that the first begins with."""
    about = opened.metadata
    starts = np.cumsum([0] + [about.row_group(i).num_rows for i in range(about.num_row_groups)])
    first, last = (np.searchsorted(starts, [rows[0], rows[-1]], "right") - 1).tolist()
    return tuple(range(first, last + 1)), int(starts[first])


@contextlib.contextmanager
def _opened(file: Path, keys: Sequence[str] = (), episode: str = "") -> Iterator[pq.ParquetFile]:
    try:
        # Python opens it, since Arrow would take a path with a colon for an address.
        with file.open("rb") as source:
            opened = pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
            names = opened.schema_arrow.names
            if missing := [key for key in keys if key not in names]:
                raise reader.no_key(f"{file} ({episode})", missing[0], names)
            yield opened
    except PermissionError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise reader.damaged(file, "it does not open as Parquet", episode) from error
