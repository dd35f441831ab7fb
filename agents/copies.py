"""Finds the copies of an agent's parameters in its first state, such as a target network."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from agents.settings import InputError
from agents.types import Tree


def with_params(state: Tree, params: Tree) -> Tree:
    """`state` with `params` for its own, and likewise for every copy of those or of a part of them.

    Random numbers are equal only if they are copies. Constants prove nothing, since an optimiser's
    zeros equal a new bias. So a subtree counts as a copy if it is equal and has some of the former.
    """
    parts = list(zip(_subtrees(state.params), _subtrees(params), strict=True))

    def replaced(name: str, node: Tree) -> Tree:
        leaves = jax.tree.leaves(node)
        found = [new for old, new in parts if _equal(leaves, old)]
        if name == "params" or (found and any(map(_varies, leaves))):
            if name != "params" and not all(_equal(found[0], new) for new in found):
                raise _ambiguous(name, "two parts of params start out equal")
            typed = (jnp.array(x, y.dtype) for x, y in zip(found[0], leaves, strict=True))
            return jax.tree.unflatten(jax.tree.structure(node), typed)
        if _equal(leaves, parts[0][0]):
            raise _ambiguous(name, "params starts out as constants")
        return _each_child(lambda key, child: replaced(f"{name}.{key}", child), node)

    return _each_child(replaced, state)


def _each_child(function: Callable[[str, Tree], Tree], node: Tree) -> Tree:
    if jax.tree_util.all_leaves([node]):
        return node
    return jax.tree.map_with_path(
        lambda path, child: function(jax.tree_util.keystr(path, simple=True), child),
        node,
        is_leaf=lambda child: child is not node,
    )


def _subtrees(tree: Tree) -> Iterator[list[Tree]]:
    """The leaves of `tree`, and then those of each subtree."""
    yield jax.tree.leaves(tree)
    if not jax.tree_util.all_leaves([tree]):
        for child in jax.tree.leaves(tree, is_leaf=lambda child: child is not tree):
            yield from _subtrees(child)


def _equal(copies: list[Tree], originals: list[Tree]) -> bool:
    """A copy may be kept at a lower precision."""

    def is_copy(x: Tree, y: Tree) -> bool:
        if not all(jnp.issubdtype(jax.typeof(each).dtype, jnp.floating) for each in (x, y)):
            return jax.typeof(x).dtype == jax.typeof(y).dtype and bool(jnp.array_equal(x, y))
        return np.array_equal(x, np.asarray(y, jax.typeof(x).dtype))

    return 0 < len(copies) == len(originals) and all(map(is_copy, copies, originals))


def _varies(x: Tree) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating) and len(np.unique(np.float32(x))) > 1


def _ambiguous(name: str, reason: str) -> InputError:
    return InputError(
        f"The agent's state.{name} may be a copy of its parameters, and {reason}, so nothing shows "
        "what it should hold. Give the agent a method with_params(state, params) that returns the "
        "state to start from."
    )
