"""Images on their way to the network."""

import jax
import jax.numpy as jnp
from jax import Array

from agents.settings import InputError
from agents.types import Tree

# Resizing with a cubic kernel overshoots by up to about this much.
_OVERSHOOT = 0.25


def unit_range(image: Tree) -> Array:
    """uint8, or floats in [0, 1], as the latter. Anything else is refused, under `jit` too."""
    if image.dtype == jnp.uint8:
        return jnp.asarray(image, jnp.float32) / 255
    if not jnp.issubdtype(image.dtype, jnp.floating):
        raise InputError(f"An image must be uint8, or floats in [0, 1], not {image.dtype}.")
    if isinstance(image, jax.core.Tracer):
        jax.debug.callback(_check_range, image.min(), image.max())
    else:
        _check_range(image.min(), image.max())
    return jnp.asarray(image, jnp.float32)


def shift(key: Array, frames: Array, rows: int, columns: int) -> Array:
    """Moves all of `frames` [time, height, width, channels] alike, and fills in with black."""
    padded = jnp.pad(frames, ((0, 0), (rows, rows), (columns, columns), (0, 0)))
    top, left = jax.random.randint(key, (2,), 0, jnp.array([2 * rows + 1, 2 * columns + 1]))
    return jax.lax.dynamic_slice(padded, (0, top, left, 0), frames.shape)


def _check_range(low: Tree, high: Tree) -> None:
    if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
        raise InputError(
            f"An image of floats must be in [0, 1], and this one spans {low:g} to {high:g}. "
            "Give it as uint8, or divide it by 255."
        )
