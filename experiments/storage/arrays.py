"""Trees of arrays as they are stored: by name, in a folder with the checksums of its files.

Leaves are stored as NumPy arrays, which name no device, so any machine can read them. Orbax
silently drops those of every process but the first, so the others write NumPy's own archives.
"""

import collections
import contextlib
import hashlib
import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agents.types import Tree
from experiments.hardware import hosts
from experiments.storage import archives, checksums, migrations, orbax_folders
from experiments.storage.checked_files import MISSING, Damaged

_ARCHIVE, _LAYOUT = "arrays.npz", "tree.json"


def flatten(tree: Tree) -> dict[str, np.ndarray]:
    """Copies of the leaves, under names such as `agent.params.conv0.kernel`.

    A typed PRNG key becomes its key data.
    """
    return {name: np.array(_without_key_type(leaf)) for name, leaf in _named(tree).items()}


def names(tree: Tree) -> list[str]:
    """Those that `flatten` gives."""
    return list(_named(tree))


def copied(tree: Tree) -> Tree:
    """`tree` with NumPy copies of its leaves, which outlive a donation."""
    return jax.tree.map(lambda leaf: np.array(_without_key_type(leaf)), tree)


def unflatten(like: Tree, leaves: dict[str, np.ndarray]) -> Tree:
    """The inverse of `flatten`, for a tree with the structure of `like`."""
    restored = [
        jax.random.wrap_key_data(jnp.asarray(leaves[name]), impl=_key_impl(old))
        if _is_key(old)
        else leaves[name]
        for name, old in _named(like).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(like), restored)


def nested(tree: Tree) -> Tree:
    """Any pytree as nested plain dictionaries of the same leaves, with the same names in `flatten`.

    A bare array stays as it is.
    """
    if type(tree) is dict:
        return {key: nested(child) for key, child in tree.items()}
    if tree is None or jax.tree_util.all_leaves([tree]):
        return tree
    children = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree)
    return {_name(path): nested(child) for path, child in children}


def shape_differences(there: Tree, here: Tree) -> list[str]:
    """A phrase for each leaf that the two trees do not have in one shape and one dtype."""
    a, b = ({name: _shape(leaf) for name, leaf in _named(tree).items()} for tree in (there, here))
    phrases = []
    for name in sorted(a | b):
        both = [side[name].shape if name in side else "absent" for side in (a, b)]
        if both[0] == both[1]:
            both = [a[name].dtype, b[name].dtype]
        if both[0] != both[1]:
            phrases.append(f"{name} is {both[0]} there and {both[1]} here")
    return phrases


def sha256(tree: Tree) -> str:
    """A digest of the leaves' bytes, in the order of their names."""
    digest = hashlib.sha256()
    for _, leaf in sorted(flatten(tree).items()):
        digest.update(leaf.tobytes())
    return digest.hexdigest()


def _without_key_type(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _named(tree: Tree) -> dict[str, Any]:
    """The leaves in the tree's order. `{"a.b": x, "a": {"b": y}}` has `a.b` and `a.b#2`."""
    leaves = jax.tree.leaves_with_path(tree)
    keys = [tuple(_name((key,)) for key in path) for path, _ in leaves]
    names, seen = {}, collections.Counter[str]()
    # Sorted, since `nested` may change the order of the leaves.
    for path in sorted(keys):
        name = ".".join(path)
        seen[name] += 1
        names[path] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return {names[path]: leaf for path, (_, leaf) in zip(keys, leaves, strict=True)}


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _key_impl(key: Any) -> Any:
    """Also of a key that is only described, as by `jax.eval_shape`."""
    found = []
    jax.eval_shape(lambda traced: found.append(jax.random.key_impl(traced)), key)
    return found[0]


def _shape(leaf: Any) -> Any:
    """Something that has the shape and the dtype of `leaf` as it is stored."""
    if _is_key(leaf):
        return jax.eval_shape(jax.random.key_data, leaf)
    return leaf if hasattr(leaf, "dtype") else np.asarray(leaf)


def save(path: Path, tree: Tree) -> None:
    """Outside the primary process, `tree` must be one flat dictionary."""
    if not hosts.is_primary():
        save_flat(path, tree)
        return
    tree = jax.tree.map(lambda leaf: np.asarray(_without_key_type(leaf)), tree)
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
    migrations.check_has_arrays(path)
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
            zipfile.ZipFile(path / _ARCHIVE).close()
        else:
            orbax_folders.check_opens(path)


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
