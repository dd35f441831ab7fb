"""The compact torso: convolutions of 4 × 4 and 3 × 3 that do not overlap, as matrix products."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from agents.networks.images import nested_patches

# As floats, the patches of so many Atari observations fit a core's own cache.
_IMAGES_AT_ONCE = 8


def torso(
    images: Array,
    background: Array | None,
    layers: list[tuple[Array, Array]],
    activate: Callable[[Array, int], Array],
    in_pieces: bool,
) -> Array:
    """Features [batch, blocks × channels] of `(images - background) / 255`.

    Args:
        images: [batch, frames, height, width].
        background: [1, frames, height, width].
        layers: The kernel [inputs, channels] and the bias of both layers.
        activate: From a layer's output [batch, places, channels] and its index.
        in_pieces: Take a few images at a time, which is faster on a CPU.
    """
    (first, first_bias), (second, second_bias) = layers
    first, blocks = first / 255, (images.shape[2] // 12) * (images.shape[3] // 12)
    # A CPU adds along one long axis faster than along many short ones.
    first_bias = jnp.broadcast_to(first_bias[None], (9 * blocks, len(first_bias))).reshape(1, -1)
    second_bias = jnp.broadcast_to(second_bias[None], (blocks, len(second_bias))).reshape(1, -1)
    if background is not None:
        offset = _dot(nested_patches(background).reshape(-1, len(first)), first)
        first_bias -= offset.reshape(1, -1)

    def features(patches: Array) -> Array:
        n = patches.shape[0]
        x = (_pixel_dot if in_pieces else _dot)(patches.reshape(-1, len(first)), first)
        x = activate((x.reshape(n, -1) + first_bias).reshape(n, 9 * blocks, -1), 0)
        x = (x.reshape(-1, len(second)) @ second).reshape(n, -1) + second_bias
        return activate(x.reshape(n, blocks, -1), 1).reshape(n, -1)

    if not in_pieces:
        return features(nested_patches(images))
    count = max(n for n in range(1, _IMAGES_AT_ONCE + 1) if len(images) % n == 0)
    # A loop of its own keeps XLA from fusing the transpose with a reshape, which is slow.
    patches = lax.map(_nested, images.reshape(-1, count, *images.shape[1:]))
    return lax.map(features, patches).reshape(len(images), -1)


def _nested(images: Array) -> Array:
    """As `nested_patches`, with every axis apart."""
    n, frames, height, width = images.shape
    return nested_patches(images).reshape(n, height // 12, width // 12, 3, 3, frames, 4, 4)


def _dot(patches: Array, kernel: Array) -> Array:
    return patches.astype(kernel.dtype) @ kernel


@jax.custom_vjp
def _pixel_dot(patches: Array, kernel: Array) -> Array:
    """As `_dot`. Its gradient keeps the patches as uint8."""
    return _dot(patches, kernel)


def _backward(saved: tuple[Array, Array], g: Array) -> tuple[Array | None, Array]:
    patches, kernel = saved
    # XLA would fold the transposes into the product, whose fast kernel cannot take one.
    apart = lax.optimization_barrier
    d_kernel = apart(apart(g.T) @ patches.astype(g.dtype)).T
    is_float = jnp.issubdtype(patches.dtype, jnp.floating)
    return (g @ kernel.T).astype(patches.dtype) if is_float else None, d_kernel


_pixel_dot.defvjp(lambda patches, kernel: (_dot(patches, kernel), (patches, kernel)), _backward)
