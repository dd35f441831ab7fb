"""DrQ's image augmentation (Kostrikov et al., 2021): a random shift, and a random brightness."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from agents import specs
from agents.observations import Image, as_images
from agents.settings import InputError
from agents.types import Tree


def augment(key: Array, observation: Tree, shift: int, intensity: Tree, spec: Tree = None) -> Tree:
    """A batch of observations with its images changed, as float32 on the scale that they had.

    Each image has draws of its own, which the frames of a stack share.

    Args:
        key: A random key.
        observation: An array [batch, ...], or a dictionary of them.
        shift: An image moves by up to this many pixels each way, and its edge fills the gap.
        intensity: It is multiplied by 1 + intensity × clip(N(0, 1), ±2).
        spec: Of an observation. Without it, images are told by their shapes.
    """
    entries, structure = jax.tree.flatten(observation)
    spec = jax.tree.map(_guess, observation) if spec is None else spec
    kinds = jax.tree.leaves(as_images(spec))
    if not any(isinstance(kind, Image) for kind in kinds):
        raise InputError(
            "`augment` needs images, and these observations have none. Set `augment=False`."
        )
    changed = [
        _augment(key, x, kind, shift, intensity) if isinstance(kind, Image) else x
        for key, x, kind in zip(jax.random.split(key, len(kinds)), entries, kinds, strict=True)
    ]
    return jax.tree.unflatten(structure, changed)


def augment_fields(key: Array, batch: Tree, fields: Sequence[str], *how: Tree) -> Tree:
    """The NamedTuple `batch`, with `augment` applied to each of `fields` by draws of its own."""
    keys = dict(zip(fields, jax.random.split(key, len(fields)), strict=True))
    return batch._replace(**{x: augment(keys[x], getattr(batch, x), *how) for x in fields})


def _augment(key: Array, images: Array, spec: Image, shift: int, intensity: Tree) -> Array:
    top = int(spec.channels_first)
    height, width = spec.shape[top : top + 2]
    if shift >= min(height, width):
        raise InputError(f"`augment={shift}` could move a {height} × {width} image away. Lower it.")
    margins = [shift * (top <= axis < top + 2) for axis in range(len(spec.shape))]
    padded = jnp.pad(images, [(each, each) for each in (0, *margins)], "edge")

    def crop(image: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(image, [*corner], spec.shape)

    place, brightness = jax.random.split(key)
    limits = 2 * jnp.array([margins]) + 1
    corners = jax.random.randint(place, (len(images), len(margins)), 0, limits)
    factor = 1 + intensity * jnp.clip(jax.random.normal(brightness, (len(images),)), -2, 2)
    return jax.vmap(crop)(padded, corners) * jnp.expand_dims(factor, range(1, images.ndim))


def _guess(x: Array) -> Image | specs.Array:
    shape = x.shape[1:]
    if len(shape) == 3:
        return Image(shape, channels_first=shape[1] == shape[2] or shape[1] != shape[0] < shape[2])
    return Image(shape) if len(shape) == 2 and x.dtype == jnp.uint8 else specs.Array(shape)
