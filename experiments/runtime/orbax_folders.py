"""Orbax checkpoints under any path, and those that format 1 left incomplete.

Orbax writes the arrays to `ocdbt.process_0/`, finds that folder again with a pattern, and makes a
`manifest.ocdbt` from it. Format 1 gave it the run's own path. With brackets the pattern matched
nothing, so there is no manifest. With a backslash, which TensorStore took for a slash, the arrays
also went to another folder.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import orbax.checkpoint as ocp

from agents.types import Tree
from experiments.runtime import hosts, paths
from experiments.runtime.checked_files import MISSING, Damaged

_ARRAYS, _MANIFEST = "ocdbt.process_0", "manifest.ocdbt"


def write(path: Path, tree: Tree) -> None:
    """`path` has a plain name, in a folder that exists."""
    with paths.plain(path.parent) as parent, _checkpointer() as checkpointer:
        checkpointer.save(parent / path.name, tree, force=True)
    # Orbax writes it once it has found every array, and does not raise if it finds none.
    if not (path / _MANIFEST).exists():
        raise Damaged(path / _MANIFEST, MISSING)


def read(path: Path) -> Tree:
    with _readable(path) as place, _checkpointer() as checkpointer:
        return checkpointer.restore(place)


def check_opens(path: Path) -> None:
    """Opens each array, and reads none of its values."""
    with _readable(path) as place, _checkpointer() as checkpointer:
        if checkpointer.metadata(place).item_metadata is None:
            raise ValueError("Orbax finds no arrays in it")


def strayed(path: Path) -> Path | None:
    """The folder outside `path` in which format 1 left its arrays, if it did."""
    if (path / _ARRAYS).exists():
        return None
    for spelling in (os.path.abspath(path), os.path.realpath(path)):
        arrays = Path(spelling.replace("\\", "/") + ".orbax-checkpoint-tmp", _ARRAYS)
        if arrays.is_dir():
            return arrays
    return None


def lacks_arrays(path: Path) -> bool:
    return not ((path / _ARRAYS).exists() or strayed(path))


def copy_in_strayed(path: Path) -> None:
    """Makes `path` independent of where it is."""
    if arrays := strayed(path):
        shutil.copytree(arrays, path / ".copy", copy_function=_copy_to_disk, dirs_exist_ok=True)
        (path / ".copy").rename(path / _ARRAYS)


def _copy_to_disk(source: str, target: str) -> None:
    with open(shutil.copyfile(source, target), "rb") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def _readable(path: Path) -> Iterator[Path]:
    if (path / _MANIFEST).exists():
        with paths.plain(path) as place:
            yield place
        return
    # One process wrote all the arrays, so its own manifest can stand in for the missing one.
    arrays = strayed(path) or path / _ARRAYS
    with paths.scratch() as links:
        for entry in (*path.glob("_*"), *path.glob("commit_success.txt"), *arrays.iterdir()):
            Path(links, entry.name).symlink_to(entry.resolve())
        yield Path(links)


def _checkpointer() -> ocp.Checkpointer:
    """One that acts alone. By default Orbax waits for all processes."""
    alone = ocp.options.MultiprocessingOptions(hosts.index(), active_processes={hosts.index()})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
