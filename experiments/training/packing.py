"""A tree of arrays as one array of bytes, which reaches a device in one transfer."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.types import Tree


def pack(tree: Tree, like: Tree, parts: int | None = None) -> np.ndarray:
    """`like` has the shapes and types to send, and `unpack` needs the same.

    With `parts`, `tree` holds so many batches like that, and each becomes a row.
    """
    leaves = zip(jax.tree.leaves(tree), jax.tree.leaves(like), strict=True)
    flat = (np.asarray(x, y.dtype).ravel().view(np.uint8) for x, y in leaves)
    return np.concatenate([x.reshape(parts, -1) if parts else x for x in flat], axis=-1)


def unpack(packed: Array, like: Tree) -> Tree:
    leaves, start = [], 0
    for x in jax.tree.leaves(like):
        size = x.size * x.dtype.itemsize
        leaves.append(jnp.asarray(packed[start : start + size]).view(x.dtype).reshape(x.shape))
        start += size
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
