"""Orbax checkpoints under any path.

Orbax writes the arrays to `ocdbt.process_0/`, finds that folder again with a pattern, and makes a
`manifest.ocdbt` from it. Under a path with brackets the pattern would match nothing.
"""

import contextlib
from pathlib import Path

import orbax.checkpoint as ocp

from agents.types import Tree
from experiments.hardware import hosts
from experiments.storage import migrations, paths
from experiments.storage.checked_files import MISSING, Damaged

_MANIFEST = "manifest.ocdbt"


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


def _readable(path: Path) -> contextlib.AbstractContextManager[Path]:
    return paths.plain(path) if (path / _MANIFEST).exists() else migrations.with_manifest(path)


def _checkpointer() -> ocp.Checkpointer:
    """One that acts alone. By default Orbax waits for all processes."""
    alone = ocp.options.MultiprocessingOptions(hosts.index(), active_processes={hosts.index()})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
