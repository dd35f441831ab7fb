"""An encoder of three matrix products, for tasks in which finding a few objects is all it takes."""

import flax.linen as nn
from jax import Array

from agents.networks.images import normalize_map
from agents.sequence.efficientnet import FiLM, patches
from agents.sequence.weights import Dense

# Each layer's kernel, stride and channels. A place of the last map sees 16 × 16 pixels.
_LAYERS = ((4, 4, 32), (2, 2, 48), (2, 1, 64))


class PatchEncoder(nn.Module):
    """Images in [0, 1] to a feature map with a place for each 8 × 8 pixels."""

    @nn.compact
    def __call__(self, image: Array, instruction: Array | None, train: bool = False) -> Array:
        x = 4 * image - 2
        for index, (kernel, stride, channels) in enumerate(_LAYERS):
            x = Dense(channels, name=f"conv{index}")(patches(x, kernel, stride))
            x = nn.relu(FiLM(name=f"conv{index}_film")(x, instruction))
        return normalize_map(x)
