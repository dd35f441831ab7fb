"""Pytrees as named arrays and as nested dictionaries, which is how they are stored."""

import collections
import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from agents.types import Tree


def flatten(tree: Tree) -> dict[str, np.ndarray]:
    """Copies of the leaves, under names such as `agent.params.conv0.kernel`.

    A typed PRNG key becomes its key data.
    """
    return {name: np.array(without_key_type(leaf)) for name, leaf in _named(tree).items()}


def copied(tree: Tree) -> Tree:
    """`tree` with NumPy copies of its leaves, which outlive a donation."""
    return jax.tree.map(lambda leaf: np.array(without_key_type(leaf)), tree)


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


def without_key_type(leaf: Any) -> Any:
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
