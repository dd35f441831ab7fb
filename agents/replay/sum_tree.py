"""Sampling in proportion to weights, in time logarithmic in their number.

A tree is a tuple of levels [nodes, 32], leaves first. Sums are recomputed from their children and
never adjusted by differences, so no rounding error builds up and a weight of 0 is never drawn.
"""

import jax
import jax.numpy as jnp

SumTree = tuple[jax.Array, ...]

_FAN_OUT = 32


def empty(size: int) -> SumTree:
    """A tree of `size` weights, all 0."""
    nodes = -(-size // _FAN_OUT)
    return (jnp.zeros((nodes, _FAN_OUT)), *(empty(nodes) if nodes > 1 else ()))


def get(tree: SumTree, index: jax.Array) -> jax.Array:
    return tree[0][index // _FAN_OUT, index % _FAN_OUT]


def put(tree: SumTree, index: jax.Array, weight: jax.Array) -> SumTree:
    """Sets the weights at `index` [n]. An index given twice gets the larger, on every backend."""
    levels = []
    for level in tree:
        index, child = index // _FAN_OUT, index % _FAN_OUT
        levels.append(level.at[index, child].set(0).at[index, child].max(weight))
        weight = levels[-1][index].sum(axis=1)
    return tuple(levels)


def sample(tree: SumTree, key: jax.Array, count: int) -> jax.Array:
    """Draws `count` indices, independently."""
    index = jnp.zeros(count, jnp.int32)
    uniform = jax.random.uniform(key, (len(tree), count, 1))
    # A product with this gives running sums, sooner than `cumsum` does.
    triangle = jnp.triu(jnp.ones((_FAN_OUT, _FAN_OUT)), 1)
    for level, share in zip(reversed(tree), uniform, strict=True):
        weights = level[index]
        before = jnp.dot(weights, triangle, precision="highest")
        begun = (weights > 0) & (before <= share * weights.sum(axis=1, keepdims=True))
        index = index * _FAN_OUT + (begun * jnp.arange(_FAN_OUT)[None]).max(axis=1)
    return index
