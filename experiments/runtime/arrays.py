"""Trees of arrays on disk, through Orbax.

Leaves are stored as NumPy arrays, which name no device, so any machine can read them. Orbax
silently drops those of every process but the first, so the others write NumPy's own archives.
"""

import hashlib
import os
import zipfile
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from agents.types import Tree
from experiments.runtime import hosts

_ARCHIVE = "arrays.npz"


def save(path: Path, tree: Tree) -> None:
    """Outside the primary process, `tree` must be one flat dictionary."""
    if hosts.is_primary():
        with _checkpointer() as checkpointer:
            checkpointer.save(path.absolute(), jax.device_get(tree), force=True)
        return
    path.mkdir(parents=True, exist_ok=True)
    with (path / _ARCHIVE).open("wb") as file:
        # np.savez_compressed takes several times as long.
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, leaf in tree.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, leaf)
        file.flush()
        os.fsync(file.fileno())


def load(path: Path) -> Tree:
    if (path / _ARCHIVE).exists():
        with np.load(path / _ARCHIVE) as archive:
            return dict(archive)
    with _checkpointer() as checkpointer:
        return checkpointer.restore(path.absolute())


def flatten(tree: Tree) -> dict[str, np.ndarray]:
    """Copies of the leaves, under names such as `agent.params.conv0.kernel`."""
    return {_name(path): np.array(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def unflatten(like: Tree, leaves: dict[str, np.ndarray]) -> Tree:
    """The inverse of `flatten`, for a tree with the structure of `like`."""
    return jax.tree.map_with_path(lambda path, _: leaves[_name(path)], like)


def shape_differences(there: Tree, here: Tree) -> list[str]:
    """A phrase for each leaf that the two trees do not have in one shape."""
    a, b = (
        {_name(path): leaf.shape for path, leaf in jax.tree.leaves_with_path(tree)}
        for tree in (there, here)
    )
    return [
        f"{name} is {a.get(name, 'absent')} there and {b.get(name, 'absent')} here"
        for name in sorted(a | b)
        if a.get(name) != b.get(name)
    ]


def sha256(tree: Tree) -> str:
    """A digest of the leaves' bytes, in the order of their names."""
    digest = hashlib.sha256()
    for _, leaf in sorted(flatten(tree).items()):
        digest.update(leaf.tobytes())
    return digest.hexdigest()


def _checkpointer() -> ocp.Checkpointer:
    """One that acts alone. By default Orbax waits for all processes."""
    alone = ocp.options.MultiprocessingOptions(hosts.index(), active_processes={hosts.index()})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
