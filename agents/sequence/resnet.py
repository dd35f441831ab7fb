"""ResNet-18 (He et al., 2016), with FiLM (Perez et al., 2018) after each block.

Layers have the names that timm and torchvision give them, with underscores for dots. Feature maps
are [batch, height, width, channels].
"""

import flax.linen as nn
import numpy as np
from jax import Array

from agents.networks.images import normalize_map
from agents.networks.layers import max_pool
from agents.sequence.config import SequenceConfig
from agents.sequence.efficientnet import IMAGENET_DEVIATION, IMAGENET_MEAN, FiLM
from agents.sequence.weights import deviation

_CHANNELS = (64, 128, 256, 512)


class ResNet18(nn.Module):
    """Images in [0, 1] to a map of 512 features, with a place for each 32 × 32 pixels."""

    config: SequenceConfig

    @nn.compact
    def __call__(self, image: Array, instruction: Array | None, train: bool = False) -> Array:
        mean, spread = (
            np.resize(each, (1, 1, 1, image.shape[-1]))
            for each in (IMAGENET_MEAN, IMAGENET_DEVIATION)
        )
        x = _convolve((image - mean) / spread, "conv1", _CHANNELS[0], size=7, stride=2)
        x = nn.relu(self._normalize(x, "bn1", train))
        x = max_pool(x, ((1, 1), (1, 1)))
        for stage, channels in enumerate(_CHANNELS, 1):
            for name in (f"layer{stage}_0", f"layer{stage}_1"):
                x = FiLM(name=f"{name}_film")(self._block(x, channels, name, train), instruction)
        return x

    def _block(self, x: Array, channels: int, name: str, train: bool) -> Array:
        """Two convolutions beside a shortcut. A block that adds channels halves the map."""
        stride = 1 if channels == x.shape[-1] else 2
        change = _convolve(x, f"{name}_conv1", channels, size=3, stride=stride)
        change = nn.relu(self._normalize(change, f"{name}_bn1", train))
        change = _convolve(change, f"{name}_conv2", channels, size=3, stride=1)
        change = self._normalize(change, f"{name}_bn2", train)
        if stride > 1:
            x = _convolve(x, f"{name}_downsample_0", channels, size=1, stride=stride)
            x = self._normalize(x, f"{name}_downsample_1", train)
        return nn.relu(x + change)

    def _normalize(self, x: Array, name: str, train: bool) -> Array:
        if self.config.normalization == "frame":
            return normalize_map(x)
        stored = not train or self.config.normalization == "frozen"
        # The momentum and the epsilon are PyTorch's.
        return nn.BatchNorm(use_running_average=stored, momentum=0.9, epsilon=1e-5, name=name)(x)


def _convolve(x: Array, name: str, channels: int, size: int, stride: int) -> Array:
    # PyTorch pads both sides alike. With a stride, "SAME" does not.
    return nn.Conv(
        channels, (size, size), stride, size // 2, use_bias=False, kernel_init=deviation, name=name
    )(x)
