"""The kinds of observation, by which a command chooses its default preset."""

import jax

from agents.dqn.networks import SMALLEST_IMAGE
from agents.observations import Image, Integers, is_grid
from agents.types import Tree


def kind_of(observation: Tree, on_device: bool) -> str:
    """Of an observation's spec: images, small_images, grids, integers, or (device_)vectors."""
    entries = jax.tree.leaves(observation)
    images = [x for x in entries if isinstance(x, Image)]
    if sides := [min(x.shape[-2:] if x.channels_first else x.shape[:2]) for x in images]:
        return "images" if min(sides) >= SMALLEST_IMAGE["nature"] else "small_images"
    if on_device and is_grid(observation) and min(observation.shape[:2]) >= 3:
        return "grids"
    if any(isinstance(x, Integers) for x in entries):
        return "integers"
    return "device_vectors" if on_device else "vectors"
