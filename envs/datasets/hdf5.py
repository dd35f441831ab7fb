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
from envs.datasets import cameras, reader
from envs.datasets.reader import Episode, Field

_INSTRUCTION = "language_instruction"
# ALOHA hands OpenCV its RGB frames, which that encodes as if they were BGR.
_ALOHA_CAMERAS = "/observations/images/"
# Longer attributes, such as a simulator's whole model, are no metadata to filter by.
_LONGEST_ATTRIBUTE = 1000


class Hdf5Reader(reader.ListedReader):
    """Keys are those of the first episode. robomimic's filter keys, under `mask`, are splits."""

    title = "HDF5"

    def __init__(self, path: Path, files: Sequence[Path], colors: str = "auto") -> None:
        """`colors` is the order of channels in encoded frames: rgb, bgr, or auto by the layout."""
        self.path, self._colors, self.fields = path, colors, {}
        self._episodes: list[tuple[Path, str]] = []
        splits: dict[str, list[int]] = {}
        for file in files:
            with _opened(file) as opened:
                groups, masks = _groups(file, opened), _masks(opened)
                self._add_fields(file, opened, groups[0])
            for name, members in ({"train": set(groups)} | masks).items():
                own = [at for at, group in enumerate(groups) if group in members]
                splits.setdefault(name, []).extend(len(self._episodes) + at for at in own)
            self._episodes += [(file, group) for group in groups]
        self._list(splits, [(file.name, file.stat().st_size) for file in files])

    def _add_fields(self, file: Path, opened: h5py.File, place: str) -> None:
        """Of a later file only the actions, which must not depend on the order of the files."""
        for key in _keys(opened[place]):
            if not self._episodes or ("action" in key and key not in self.fields):
                self.fields[key] = _field(opened[place][key], f"{key} of {file}")
        if not self._episodes and _instruction(opened):
            self.fields.setdefault(_INSTRUCTION, Field("text", ()))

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
                    found[key] = self._column(group[key], key, number)
                elif key == _INSTRUCTION and (said := _instruction(opened)):
                    found[key] = np.full(length, said, object)
                else:
                    raise reader.no_key(name, key, present)
        return Episode(name, found, np.ones(length, bool))

    def _contents(self, number: int, keys: Sequence[str]) -> list[Path | str]:
        file, place, which, _ = self._locate(number)
        with _opened(file, which) as opened:
            group = opened[place]
            files = [each for key in keys if key in group for each in _stored_in(group[key])]
        return [file, place, *files]

    def _column(self, values: h5py.Dataset, key: str, number: int) -> Any:
        if (field := self.fields[key]).kind != "image":
            return reader.texts(values[()]) if field.kind == "text" else values[()]
        file, place, which, name = self._locate(number)
        place = f"{place.rstrip('/')}/{key}"
        bgr = place.startswith(_ALOHA_CAMERAS) if self._colors == "auto" else self._colors == "bgr"
        rows = functools.partial(_rows, file, place, which)
        return cameras.frames(values.shape, field, rows, f"{key} of {name}", bgr)


def _rows(file: Path, place: str, which: str, start: int, stop: int) -> Iterator[Any]:
    with _opened(file, which) as opened:
        values = opened[place]
        # A compressed block is unpacked whole, however few of its frames are asked for.
        step = min(values.chunks[0], 32) if values.chunks else 1
        for at in range(start, stop, step):
            yield from values[at : min(at + step, stop)]


def _stored_in(values: h5py.Dataset) -> list[Path]:
    """A link or a virtual array leads to other files."""
    own = Path(values.file.filename)
    sources = values.virtual_sources() if values.is_virtual else ()
    return [own, *filter(Path.is_file, (own.parent / each.file_name for each in sources))]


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
    shape = values.shape[1:]
    field = cameras.describe(values.dtype, shape, lambda: next(iter(values), b""), origin)
    is_text = h5py.check_string_dtype(values.dtype) and not field.is_image
    return Field("text", shape) if is_text else field


def _instruction(opened: h5py.File) -> str:
    """LIBERO has one for each file."""
    if "data" not in opened or "problem_info" not in opened["data"].attrs:
        return ""
    said = json.loads(opened["data"].attrs["problem_info"]).get(_INSTRUCTION) or ""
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
