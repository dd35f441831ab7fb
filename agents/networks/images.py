"""What the Flax and the Haiku networks both do to images [batch, frames, height, width]."""

import jax
import jax.numpy as jnp
from jax import Array

from agents.observations import Image

# The weight of a batch in the running mean of observations, and the examples read from it.
_BACKGROUND_RATE, _BACKGROUND_EXAMPLES = 1 / 400, 8


def channels_first(spec: Image, images: Array) -> Array:
    """[batch, channels, height, width], however `spec` has them."""
    if len(spec.shape) == 2:
        return images[:, None]
    return images if spec.channels_first else images.transpose(0, 3, 1, 2)


def follow_background(mean: Array, count: Array, observation: Array) -> Array:
    """The running mean [1, ...] of `count` batches, after one more.

    What moves on an Atari screen is a few pixels, and the rest drowns their gradient.
    """
    # On a CPU, `mean` over the first axis takes ten times as long as this sum.
    examples = observation[:_BACKGROUND_EXAMPLES, None].astype(jnp.float32)
    seen = sum(examples) / len(examples)
    return mean + jnp.maximum(1 / (count + 1), _BACKGROUND_RATE) * (seen - mean)


def nested_patches(images: Array) -> Array:
    """Patches of 4 × 4 pixels, [batch, blocks, 3 × 3 neighbours, frames × 16]."""
    n, frames, height, width = images.shape
    rows, columns = height // 12, width // 12
    images = images[:, :, : 12 * rows, : 12 * columns].reshape(n, frames, rows, 3, 4, columns, 3, 4)
    return images.transpose(0, 2, 5, 3, 6, 1, 4, 7).reshape(n, -1, 9, frames * 16)


def min_max(x: Array) -> Array:
    """Each example of a batch, scaled as a whole to [0, 1]."""
    rows = x.reshape(x.shape[0], -1)
    low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
    return ((rows - low) / (high - low + 1e-5)).reshape(x.shape)


def normalize_map(x: Array) -> Array:
    """Gives each example's whole feature map a mean of 0 and a variance of 1."""
    flat = x.reshape(x.shape[0], -1).astype(jnp.float32)
    centred = flat - flat.mean(axis=1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.square(centred).mean(axis=1, keepdims=True) + 1e-6)
    return (centred * scale).reshape(x.shape).astype(x.dtype)
