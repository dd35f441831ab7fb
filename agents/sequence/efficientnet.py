"""EfficientNet (Tan and Le, 2019), with FiLM (Perez et al., 2018) after each block.

Layers have the names that Keras gives them. Feature maps are [batch, height, width, channels].
"""

import string
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.networks.images import normalize_map
from agents.sequence.config import SequenceConfig
from agents.sequence.weights import Dense, deviation

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


class Stage(NamedTuple):
    kernel: int
    stride: int
    channels: int
    expansion: int = 1
    blocks: int = 1


# The stem, the stages, and the channels at the top.
_SIZES = {
    "b3": (
        Stage(3, 2, 40),
        (
            Stage(3, 1, 24, 1, 2),
            Stage(3, 2, 32, 6, 3),
            Stage(5, 2, 48, 6, 3),
            Stage(3, 2, 96, 6, 5),
            Stage(5, 1, 136, 6, 5),
            Stage(5, 2, 232, 6, 6),
            Stage(3, 1, 384, 6, 2),
        ),
        1536,
    ),
    "small": (Stage(4, 4, 32), (Stage(3, 2, 48, 1, 1), Stage(3, 1, 48, 2, 1)), 96),
}


class FiLM(nn.Module):
    """(1 + γ) x + β, for each channel. It starts as the identity, so trained weights survive it."""

    @nn.compact
    def __call__(self, x: Array, instruction: Array | None) -> Array:
        if instruction is None:
            return x
        gamma, beta = (
            Dense(x.shape[-1], kernel_init=nn.initializers.zeros, name=name)(instruction)
            for name in ("gamma", "beta")
        )
        return (1 + gamma[:, None, None]) * x + beta[:, None, None]


class EfficientNet(nn.Module):
    """Images in [0, 1] to a feature map. With `cpu_kernels`, no convolution is left to XLA."""

    config: SequenceConfig
    cpu_kernels: bool = True

    @nn.compact
    def __call__(self, image: Array, instruction: Array | None, train: bool = False) -> Array:
        stem, stages, top = _SIZES[self.config.encoder]
        pieces = patches(self._standardize(image), stem.kernel, stem.stride)
        x = Dense(stem.channels, use_bias=False, name="stem_conv")(pieces)
        x = nn.silu(self._normalize(x, "stem_bn", train))
        blocks = [
            (f"block{number}{letter}", stage if letter == "a" else stage._replace(stride=1))
            for number, stage in enumerate(stages, 1)
            for letter in string.ascii_lowercase[: stage.blocks]
        ]
        for depth, (name, stage) in enumerate(blocks):
            change = self._block(x, stage, name, train)
            if change.shape == x.shape:
                rate = 2 * self.config.dropout * depth / len(blocks)
                change = x + nn.Dropout(rate, (1, 2, 3), deterministic=not train)(change)
            x = FiLM(name=f"{name}_film")(change, instruction)
        x = Dense(top, use_bias=False, name="top_conv")(x)
        return nn.silu(self._normalize(x, "top_bn", train))

    def _standardize(self, image: Array) -> Array:
        channels = image.shape[-1]
        statistics = self.variable(
            "batch_stats",
            "normalization",
            lambda: {
                "mean": jnp.resize(IMAGENET_MEAN, (channels,)),
                "variance": jnp.resize(IMAGENET_DEVIATION**2, (channels,)),
                "count": jnp.zeros(()),  # Keras stores it, and the published size includes it.
            },
        ).value
        mean, variance = (statistics[name][None, None, None] for name in ("mean", "variance"))
        return (image - mean) * jax.lax.rsqrt(variance)

    def _block(self, x: Array, stage: Stage, name: str, train: bool) -> Array:
        """Expands, filters each channel, weighs the channels, and projects."""
        squeezed, expanded = max(1, x.shape[-1] // 4), x.shape[-1] * stage.expansion
        if stage.expansion > 1:
            x = Dense(expanded, use_bias=False, name=f"{name}_expand_conv")(x)
            x = nn.silu(self._normalize(x, f"{name}_expand_bn", train))
        # Keras, given no input shape, pads as if every size were even. That makes RT-1's map 9 × 9.
        padded_as = (2, 2) if self.config.encoder == "b3" else x.shape[1:3]
        x = _padded(x, stage.kernel, stage.stride, padded_as)
        x = _Depthwise(stage.kernel, stage.stride, self.cpu_kernels, name=f"{name}_dwconv")(x)
        x = nn.silu(self._normalize(x, f"{name}_bn", train))
        gate = nn.silu(Dense(squeezed, name=f"{name}_se_reduce")(x.mean(axis=(1, 2))))
        x = x * nn.sigmoid(Dense(expanded, name=f"{name}_se_expand")(gate))[:, None, None]
        x = Dense(stage.channels, use_bias=False, name=f"{name}_project_conv")(x)
        return self._normalize(x, f"{name}_project_bn", train)

    def _normalize(self, x: Array, name: str, train: bool) -> Array:
        if self.config.normalization == "frame":
            return normalize_map(x)
        stored = not train or self.config.normalization == "frozen"
        return nn.BatchNorm(use_running_average=stored, epsilon=1e-3, name=name)(x)


class _Depthwise(nn.Module):
    size: int
    stride: int
    cpu_kernels: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, 1, x.shape[-1])
        kernel = self.param("kernel", deviation, shape)
        if not self.cpu_kernels:
            layout = ("NHWC", "HWIO", "NHWC")
            return jax.lax.conv_general_dilated(
                x, kernel, [self.stride] * 2, "VALID", None, None, layout, x.shape[-1]
            )
        weights = kernel.reshape(-1, 1, 1, 1, x.shape[-1])
        taps = [view * weights[i] for i, view in enumerate(_views(x, self.size, self.stride))]
        return sum(taps[1:], taps[0])


def patches(x: Array, size: int, stride: int) -> Array:
    """What a kernel covers at each place, [batch, rows, columns, size × size × channels]."""
    x = _padded(x, size, stride, x.shape[1:3])
    if size != stride:
        return jnp.concatenate(_views(x, size, stride), axis=-1)
    n, rows, columns, line = x.shape[0], x.shape[1] // size, x.shape[2] // size, size * x.shape[3]
    x = x.reshape(n, rows, size, columns, line).swapaxes(2, 3)
    return x.reshape(n, rows, columns, size * line)


def _views(x: Array, size: int, stride: int) -> list[Array]:
    """What each element of a kernel meets as it slides."""
    n, height, width, channels = x.shape
    return [
        jax.lax.slice(
            x,
            (0, i, j, 0),
            (n, height - size + i + 1, width - size + j + 1, channels),
            (1, stride, stride, 1),
        )
        for i in range(size)
        for j in range(size)
    ]


def _padded(x: Array, size: int, stride: int, shape: tuple[int, ...]) -> Array:
    """With the zeros that a "SAME" convolution gives a map of `shape`."""
    same = jax.lax.padtype_to_pads(shape, (size, size), (stride, stride), "SAME")
    return jnp.pad(x, ((0, 0), *same, (0, 0)))
