"""Trees of arrays on disk, each in a folder with the checksums of its files.

Leaves are stored as NumPy arrays, which name no device, so any machine can read them. Orbax
silently drops those of every process but the first, so the others write NumPy's own archives.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

from agents.types import Tree
from experiments.runtime import archives, checksums, hosts, orbax_folders
from experiments.runtime.checked_files import MISSING, Damaged
from experiments.runtime.trees import (
    copied,
    flatten,
    nested,
    sha256,
    shape_differences,
    unflatten,
    without_key_type,
)

__all__ = [
    "cause",
    "check_opens",
    "copied",
    "flatten",
    "load",
    "nested",
    "save",
    "save_flat",
    "sha256",
    "shape_differences",
    "unflatten",
    "upgrade",
]

_ARCHIVE, _LAYOUT = "arrays.npz", "tree.json"


def save(path: Path, tree: Tree) -> None:
    """Outside the primary process, `tree` must be one flat dictionary."""
    if not hosts.is_primary():
        save_flat(path, tree)
        return
    tree = jax.tree.map(lambda leaf: np.asarray(without_key_type(leaf)), tree)
    path.parent.mkdir(parents=True, exist_ok=True)
    if _suits_orbax(tree):
        orbax_folders.write(path, tree)
    else:
        # Orbax refuses a tree without arrays.
        numbered = {"count": np.array(len(jax.tree.leaves(tree)))}
        layout = jax.tree.map(lambda leaf: _number(leaf, numbered), nested(tree))
        orbax_folders.write(path, numbered)
        (path / _LAYOUT).write_text(json.dumps(layout))
    checksums.write(path)


def save_flat(path: Path, named: Mapping[str, np.ndarray]) -> None:
    """Saves one flat dictionary. For many small arrays this is far quicker than `save`."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    archives.write(path / _ARCHIVE, named)
    checksums.write(path)


def load(path: Path, needs_checksums: bool = False) -> Tree:
    """Raises `Damaged` if a file has changed. Only format 1 has no checksums."""
    if not path.is_dir():
        raise Damaged(path, MISSING)
    if needs_checksums or (path / checksums.FILE).exists():
        checksums.verify(path)
    if (path / _ARCHIVE).exists():
        with _opening(path):
            return archives.read(path / _ARCHIVE)
    if orbax_folders.lacks_arrays(path):
        raise Damaged(
            path,
            "holds no arrays (if an earlier qdeck wrote the run under a path with a backslash, "
            "move it back there)",
        )
    with _opening(path):
        tree = orbax_folders.read(path)
    if not (path / _LAYOUT).exists():
        return tree
    return jax.tree.map(
        lambda entry: tree[entry] if isinstance(entry, str) else np.zeros(*entry),
        json.loads((path / _LAYOUT).read_bytes()),
        is_leaf=lambda entry: isinstance(entry, list),
    )


def check_opens(path: Path) -> None:
    """Raises `Damaged` unless every array can be found. It reads none of their values."""
    with _opening(path):
        if (path / _ARCHIVE).exists():
            archives.check_opens(path / _ARCHIVE)
        else:
            orbax_folders.check_opens(path)


def upgrade(path: Path) -> None:
    """Gives a folder of format 1 its checksums, and any arrays that were written outside it."""
    if path.is_dir() and not (path / checksums.FILE).exists():
        orbax_folders.copy_in_strayed(path)
        checksums.write(path)


def cause(error: Exception) -> str:
    """The gist of an error. TensorStore's run to pages."""
    if isinstance(error, Damaged):
        return f"{error.path} {error.problem}"
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    code = re.search(r"os_error_code='(\d+)'", text)
    return os.strerror(int(code[1])) if code else text.splitlines()[0][:160].rstrip(". ")


@contextlib.contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # Neither Orbax nor zipfile has one type for a damaged file.
        raise Damaged(path, f"does not open ({cause(error)})") from error


def _suits_orbax(tree: Tree) -> bool:
    """Orbax holds no empty array, and stores each of the others under its keys joined by dots."""
    leaves = jax.tree.leaves_with_path(tree)
    names = {jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves}
    return (
        0 < len(leaves) == len(names)
        and all(leaf.size for _, leaf in leaves)
        and all(re.fullmatch(r"\w[\w~.-]*(/[\w~][\w~.-]*)*", name) for name in names)
    )


def _number(leaf: np.ndarray, numbered: dict[str, np.ndarray]) -> str | list:
    """What `tree.json` has in place of a leaf: its name in `numbered`, or its shape and dtype."""
    if not leaf.size:
        return [leaf.shape, leaf.dtype.name]
    numbered[name := f"array_{len(numbered)}"] = leaf
    return name
