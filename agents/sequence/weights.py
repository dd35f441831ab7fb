"""First weights, from one draw of random numbers.

XLA compiles a generator afresh for each draw, which for hundreds of kernels takes minutes. So a
layer starts as its kernel's standard deviation, and `randomize` then multiplies all by noise.
"""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from agents.types import Tree


def deviation(key: Array, shape: tuple[int, ...], dtype: Tree = jnp.float32) -> Array:
    """LeCun's, 1 / √inputs."""
    return jnp.full(shape, math.prod(shape[:-1]) ** -0.5, dtype)


Dense = functools.partial(nn.Dense, kernel_init=deviation)


def randomize(key: Array, params: Tree) -> Tree:
    leaves, structure = jax.tree.flatten_with_path(params)
    sizes = [leaf.size * (path[-1].key == "kernel") for path, leaf in leaves]
    noise, start, result = jax.random.normal(key, (sum(sizes),)), 0, []
    for (_, leaf), size in zip(leaves, sizes, strict=True):
        result.append(leaf * noise[start : start + size].reshape(leaf.shape) if size else leaf)
        start += size
    return jax.tree.unflatten(structure, result)
