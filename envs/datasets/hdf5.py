"""HDF5 files in the layouts of robomimic, LIBERO and ALOHA. It needs the extra `hdf5`.

The first two have a group `data/demo_N` for each episode. ALOHA has a file for each.
"""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from agents.settings import InputError
from envs.datasets import columns, reader
from envs.datasets.reader import Episode, Field

_INSTRUCTION = "language_instruction"
# How a JPEG and a PNG begin.
_MAGIC = (b"\xff\xd8\xff", b"\x89PN")
# Longer attributes, such as a simulator's whole model, are no metadata to filter by.
_LONGEST_ATTRIBUTE = 1000


class Hdf5Reader(reader.ListedReader):
    """Keys are those of the first episode. robomimic's filter keys, under `mask`, are splits."""

    title = "HDF5"

    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self.path = path
        self._episodes: list[tuple[Path, str]] = []
        splits: dict[str, list[int]] = {}
        for file in files:
            with _opened(file) as opened:
                groups, masks = _groups(file, opened), _masks(opened)
            for name, members in ({"train": set(groups)} | masks).items():
                own = [at for at, group in enumerate(groups) if group in members]
                splits.setdefault(name, []).extend(len(self._episodes) + at for at in own)
            self._episodes += [(file, group) for group in groups]
        with _opened(files[0]) as opened:
            first = opened[self._episodes[0][1]]
            self.fields = {key: _field(first[key], f"{key} of {files[0]}") for key in _keys(first)}
            if _instruction(opened):
                self.fields.setdefault(_INSTRUCTION, Field("text", ()))
        self._list(splits, [(file.name, file.stat().st_size) for file in files])

    def _locate(self, number: int) -> tuple[Path, str, str, str]:
        """An episode's file, its place there, that place's own name, and its name for messages."""
        file, place = self._episodes[number]
        which = place.rpartition("/")[2]
        return file, place, which, f"{file} ({which})" if which else str(file)

    def _about(self, number: int) -> tuple[str, dict[str, str]]:
        file, place, which, name = self._locate(number)
        with _opened(file, which) as opened:
            stated = {key: reader.text(value) for key, value in opened[place].attrs.items()}
        metadata = {key: x for key, x in stated.items() if len(x) <= _LONGEST_ATTRIBUTE}
        return name, metadata | {"file": file.name} | ({"demo": which} if which else {})

    def _episode(self, number: int, keys: Sequence[str]) -> Episode:
        file, place, which, name = self._locate(number)
        with _opened(file, which) as opened:
            group, found = opened[place], dict[str, Any]()
            present = _keys(group)
            actions = [key for key in present if key.startswith("action")]
            if not (known := actions or present):
                raise reader.no_key(name, "actions", present)
            length = len(group[known[0]])
            for key in keys:
                if key in present:
                    found[key] = self._column(group[key], key, file, which, f"{key} of {name}")
                elif key == _INSTRUCTION and (said := _instruction(opened)):
                    found[key] = np.full(length, said, object)
                else:
                    raise reader.no_key(name, key, present)
        return Episode(name, found, np.ones(length, bool))

    def _column(self, values: h5py.Dataset, key: str, file: Path, which: str, origin: str) -> Any:
        if (kind := self.fields[key].kind) != "image":
            return reader.texts(values[()]) if kind == "text" else values[()]
        shape = values.shape[1:] if values.ndim == 4 else self.fields[key].shape
        rows = functools.partial(_frames, file, values.name, which, origin)
        return columns.frames(len(values), shape, rows, origin)


def _frames(
    file: Path, place: str, which: str, origin: str, start: int, stop: int
) -> Iterator[np.ndarray]:
    with _opened(file, which) as opened:
        values = opened[place]
        # A compressed block is unpacked whole, however few of its frames are asked for.
        step = min(values.chunks[0], 32) if values.chunks else 1
        for at in range(start, stop, step):
            for row in values[at : min(at + step, stop)]:
                if row.ndim == 3:
                    yield row
                else:
                    # ALOHA encodes and decodes with OpenCV, which takes the channels in reverse.
                    yield columns.decode_image(row.tobytes(), 3, origin)[..., ::-1]


def _groups(file: Path, opened: h5py.File) -> list[str]:
    """Where each episode is."""
    if isinstance(data := opened.get("data"), h5py.Group):
        names = [name for name in data if isinstance(data.get(name), h5py.Group)]
        if names:
            return [f"/data/{name}" for name in sorted(names, key=reader.in_natural_order)]
    elif "action" in opened or "actions" in opened:
        return ["/"]
    raise InputError(
        f"{file} has neither episodes under data/, as in robomimic and LIBERO, nor an action, as "
        f"in ALOHA. It has {', '.join(opened) or 'nothing'}."
    )


def _masks(opened: h5py.File) -> dict[str, set[str]]:
    masks = opened["mask"].items() if isinstance(opened.get("mask"), h5py.Group) else ()
    return {name: {f"/data/{demo}" for demo in reader.texts(each[()])} for name, each in masks}


def _keys(group: h5py.Group, prefix: str = "") -> list[str]:
    keys = []
    for name, member in group.items():
        if isinstance(member, h5py.Group):
            keys += _keys(member, f"{prefix}{name}/")
        elif isinstance(member, h5py.Dataset) and member.shape and name != "compress_len":
            keys.append(prefix + name)
    return keys


def _field(values: h5py.Dataset, origin: str) -> Field:
    if h5py.check_string_dtype(values.dtype):
        return Field("text", values.shape[1:])
    padded = values.dtype == np.uint8 and values.ndim == 2
    encoded = len(values) and (padded or h5py.check_vlen_dtype(values.dtype) == np.uint8)
    if encoded and (first := values[0].tobytes()).startswith(_MAGIC):
        return Field("image", columns.decode_image(first, 3, origin).shape)
    return reader.array_field(values.dtype, values.shape[1:])


def _instruction(opened: h5py.File) -> str:
    """LIBERO has one for each file."""
    if "data" not in opened or "problem_info" not in opened["data"].attrs:
        return ""
    said = json.loads(opened["data"].attrs["problem_info"]).get(_INSTRUCTION, "")
    return "".join(said).strip('"')


@contextlib.contextmanager
def _opened(file: Path, which: str = "") -> Iterator[h5py.File]:
    try:
        with h5py.File(file, "r") as opened:
            yield opened
    except BlockingIOError as error:
        raise InputError(f"{file} is open for writing in another program. Close it.") from error
    except PermissionError:
        raise
    except (OSError, KeyError, RuntimeError, json.JSONDecodeError) as error:
        raise reader.damaged(file, str(error).splitlines()[0], which) from error
