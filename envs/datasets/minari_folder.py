"""Minari's data sets, in HDF5, Arrow or Parquet. It needs the extra `minari`."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import minari
import numpy as np
from gymnasium import Space
from minari.dataset.minari_storage import MinariStorage

from agents.settings import InputError
from envs.datasets import reader
from envs.datasets.episodes import Episode, Episodes

_METADATA, _HDF5 = "metadata.json", "main_data.hdf5"
# Smaller arrays are not worth compressing.
_BLOCK_BYTES = 1 << 19


class MinariEpisodes(Episodes):
    """`folder` has the `metadata.json`."""

    def __init__(self, path: Path, folder: Path) -> None:
        self.path, self._folder = path, folder
        with _reading(folder / _METADATA):
            self.metadata = MinariStorage.read_raw_metadata(folder)
            # Minari would import the code that `env_spec` names, to ask it for the spaces.
            if not {"observation_space", "action_space"} <= self.metadata.keys():
                raise InputError(
                    f"{folder / _METADATA} has no observation_space or action_space, and its "
                    "env_spec is never imported. Add both, with minari.serialization."
                    "serialize_space."
                )
            self._count, is_hdf5 = len(range(self.metadata["total_episodes"])), self._is_hdf5()
        with _reading(folder / (_HDF5 if is_hdf5 and not (folder / _HDF5).exists() else _METADATA)):
            self._storage = MinariStorage.read(folder)
        self.observation_space = self._storage.observation_space
        self.action_space = self._storage.action_space

    def __len__(self) -> int:
        return self._count

    def read(self, numbers: Iterable[int]) -> Iterator[Episode]:
        numbers = list(map(int, numbers))
        episodes = iter(self._storage.get_episodes(numbers))
        for number in numbers:
            own = self._folder / str(number) / f"part-0.{self._storage.FORMAT}"
            with _reading(self._folder / _HDF5 if self._is_hdf5() else own, f"episode {number}"):
                stored = next(episodes)
            yield Episode(*(stored[name] for name in Episode._fields))

    def _is_hdf5(self) -> bool:
        return self.metadata["data_format"] == "hdf5"


def write(
    folder: Path,
    name: str,
    episodes: Iterable[Episode],
    spaces: tuple[Space, Space],
    about: dict[str, Any],
) -> None:
    """Writes `folder`/data, with `about` in its metadata.

    Minari's own writer cannot compress but by JPEG, so 1M steps of Atari would take 28 GB.
    """
    folder.mkdir()
    storage = MinariStorage.new(folder / "data", *spaces, jpeg_encoding=False)
    count = steps = 0
    with h5py.File(folder / "data" / _HDF5, "w", track_order=True) as file:
        for episode in episodes:
            group = file.create_group(f"episode_{count}")
            group.attrs.update(id=count, total_steps=len(episode.rewards))
            _write_arrays(group, episode._asdict() | {"infos": {}})
            count, steps = count + 1, steps + len(episode.rewards)
    plain = re.sub(r"[^\w-]", "-", name)
    identity = plain if re.search(r"\w-v\d+$", plain) else f"{plain}-v0"
    sizes = {"total_episodes": count, "total_steps": steps, "dataset_size": storage.get_size()}
    storage.update_metadata(
        {"dataset_id": identity, "minari_version": minari.__version__, **sizes, **about}
    )


def is_recording(folder: Path) -> bool:
    """Whether it holds what `write` wrote for qdeck, and nothing else."""
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    if names != {"data", f"data/{_METADATA}", f"data/{_HDF5}"}:
        return False
    with contextlib.suppress(ValueError):
        return "qdeck" in json.loads((folder / "data" / _METADATA).read_bytes())
    return False


def _write_arrays(group: h5py.Group, arrays: dict[str, Any]) -> None:
    for name, values in arrays.items():
        if isinstance(values, dict):
            _write_arrays(group.create_group(name), values)
        elif values.nbytes > _BLOCK_BYTES and not np.issubdtype(values.dtype, np.floating):
            block = max(1, _BLOCK_BYTES // values[0].nbytes), *values.shape[1:]
            group.create_dataset(name, data=values, chunks=block, compression=1)
        else:
            group.create_dataset(name, data=values)


@contextlib.contextmanager
def _reading(file: Path, episode: str = "") -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:  # Minari has no one type for a damaged file, and asserts too.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise reader.damaged(file, cause, episode) from error
