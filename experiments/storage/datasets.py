"""Finds the reader for a data set of episodes with rewards."""

import functools
import logging
import os
from pathlib import Path

from agents.settings import InputError
from envs.config import EnvConfig
from envs.datasets import flat
from envs.datasets.episodes import Episodes
from envs.datasets.steps import Steps
from experiments.settings import extras
from experiments.settings.versions import refuse_later
from experiments.storage.run_folder import local

_FORMATS = "Give a Minari data set's folder or id, or a .h5, .hdf5 or .npz file."


def load_data(path: str | os.PathLike[str]) -> Episodes:
    """The episodes of a data set, as they are stored. No code that it names is imported.

    Args:
        path: A Minari data set's folder or id, or an HDF5 or `.npz` file with a row for each step.
    """
    found = _located(path)
    if found.is_dir():
        extras.require("minari")
        from envs.datasets.minari_folder import MinariEpisodes

        episodes = MinariEpisodes(local(path), found)
        if isinstance(own := episodes.metadata.get("qdeck"), dict):
            refuse_later(found / "metadata.json", own.get("format_version"))
        return episodes
    if found.suffix.lower() == ".npz":
        return flat.from_npz(found)
    extras.require("hdf5")
    return flat.from_hdf5(found)


def steps(path: str, env: EnvConfig) -> Steps:
    """The same object while the files stay as they are, so that they are surveyed once."""
    found = _located(path).resolve()
    stats = (each.stat() for each in (found, *sorted(found.rglob("*"))) if each.is_file())
    return _steps(path, env, (found, *((x.st_size, x.st_mtime_ns) for x in stats)))


@functools.lru_cache(4)
def _steps(path: str, env: EnvConfig, files: tuple) -> Steps:
    episodes = load_data(path)
    recorded = getattr(episodes, "metadata", {}).get("qdeck", {}).get("protocol", {}).get("env")
    found = Steps(episodes, env)
    # Spaces do not tell one Atari game from another.
    if env.name and recorded and env.name.partition("-v")[0].split(":")[-1] not in recorded:
        logging.getLogger(__name__).warning(f"{path} was recorded in {recorded}, not {env.name}.")
    return found


def _located(typed: str | os.PathLike[str]) -> Path:
    """A flat file, or the folder with Minari's `metadata.json`."""
    path = local(typed)
    root = local(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets")
    if (
        path.name in ("main_data.hdf5", "metadata.json")
        and (path.parent / "metadata.json").is_file()
    ):
        path = path.parent
    for folder in (path / "data", path, *[root / path / "data"] * (not path.exists())):
        if (folder / "metadata.json").is_file():
            return folder
    if path.is_file() and path.suffix.lower() in (".h5", ".hdf5", ".hdf", ".npz"):
        return path
    if (path / "config.yaml").is_file():
        raise InputError(
            f"{path} is a run, and no data set. Make one of it with python -m experiments.record "
            f"--run={path}."
        )
    raise InputError(
        f"{path} {'is no data set' if path.exists() else 'does not exist'}. {_FORMATS}"
    )
