"""The layers that the Q-networks are made of."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.networks.images import follow_background

_COSINES = 64


class Background(nn.Module):
    """The running mean [1, ...] of observations. It moves only when "statistics" is mutable."""

    @nn.compact
    def __call__(self, observation: Array) -> Array:
        mean = self.variable("statistics", "mean", jnp.zeros, (1, *observation.shape[1:]))
        count = self.variable("statistics", "count", jnp.zeros, ())
        if self.is_initializing() or self.is_mutable_collection("statistics"):
            mean.value = follow_background(mean.value, count.value, observation)
            count.value += not self.is_initializing()
        return jax.lax.stop_gradient(mean.value)


class Weights(nn.Module):
    """A dense layer's kernel and bias, for a function that applies them itself."""

    shape: tuple[int, int]
    kernel_init: Callable[..., Array]
    dtype: Any

    @nn.compact
    def __call__(self) -> tuple[Array, Array]:
        kernel = self.param("kernel", self.kernel_init, self.shape)
        bias = self.param("bias", nn.initializers.zeros, self.shape[1:])
        return kernel.astype(self.dtype), bias.astype(self.dtype)


class Conv(nn.Module):
    """A square convolution of `scale * (images - offset)`, [batch, height, width, channels].

    Both are applied to the kernel's side of the product, so that images can stay uint8.
    """

    features: int
    size: int
    stride: int
    convolve: Callable[[Array, Array, int], Array]
    kernel_init: Callable[..., Array]
    dtype: Any
    padded: bool = False

    @nn.compact
    def __call__(self, images: Array, scale: float = 1.0, offset: Array | None = None) -> Array:
        shape = (self.size, self.size, images.shape[-1], self.features)
        kernel = (self.param("kernel", self.kernel_init, shape) * scale).astype(self.dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,)).astype(self.dtype)

        def convolve(x: Array) -> Array:
            if self.padded:
                strides = [self.stride] * 2
                margins = jax.lax.padtype_to_pads(x.shape[1:3], shape[:2], strides, "SAME")
                # TFLite cannot pad uint8.
                x = jnp.pad(x.astype(self.dtype), ((0, 0), *margins, (0, 0)))
            return self.convolve(x, kernel, self.stride)

        bias = bias[None, None, None]
        return convolve(images) + (bias if offset is None else bias - convolve(offset))


class WideDense(nn.Module):
    """A dense layer for many inputs. Its kernel is [features, inputs], the transpose of Flax's.

    A CPU's matrix product copies its right operand and streams its left. With a small batch on the
    right in place of a large kernel, it takes less than half the time.
    """

    features: int
    kernel_init: Callable[..., Array]
    dtype: Any

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = x.shape[1], self.features
        kernel = self.param("kernel", lambda key: self.kernel_init(key, shape).T)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        kernel, bias, x = (each.astype(self.dtype) for each in (kernel, bias, x))
        return jax.lax.dot_general(kernel, x, (((1,), (1,)), ((), ()))).T + bias[None]


class NoisyDense(nn.Module):
    """A dense layer with learned, factorised noise (Fortunato et al., 2018).

    Each example draws its own noise, so that environments explore independently. An example is
    `rows` consecutive rows of the input.
    """

    features: int
    scale: float
    dtype: Any
    rows: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        bound = 1 / math.sqrt(x.shape[-1])

        def uniform(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
            return jax.random.uniform(key, shape, dtype, -bound, bound)

        def dense(name: str, init: Callable[..., Array]) -> nn.Dense:
            return nn.Dense(
                self.features, dtype=self.dtype, kernel_init=init, bias_init=init, name=name
            )

        def noise(shape: tuple[int, ...]) -> Array:
            shape = (shape[0] // self.rows, *shape[1:])
            normal = jax.random.normal(self.make_rng("noise"), shape, self.dtype)
            return jnp.repeat(jnp.sign(normal) * jnp.sqrt(jnp.abs(normal)), self.rows, axis=0)

        y = dense("mean", uniform)(x)
        if self.is_initializing() or self.has_rng("noise"):
            deviation = dense("deviation", nn.initializers.constant(self.scale * bound))
            y += deviation(x * noise(x.shape)) * noise(y.shape)
        return y


class QuantileEmbedding(nn.Module):
    """IQN's layer (Dabney et al., 2018): features × ReLU(Dense(cos(πiτ), i = 1…64)).

    It takes features [batch, width] and levels τ [batch, n], and gives [batch, n, width].
    """

    kernel_init: Callable[..., Array] = nn.initializers.lecun_normal()
    dtype: Any = None

    @nn.compact
    def __call__(self, features: Array, levels: Array) -> Array:
        cosines = jnp.cos(levels[..., None] * (np.pi * np.arange(1, _COSINES + 1))[None, None])
        dense = nn.Dense(features.shape[1], kernel_init=self.kernel_init, dtype=self.dtype)
        return features[:, None] * nn.relu(dense(cosines))


class ReLU(nn.Module):
    """As a module, it is among a network's features, and its units can be counted as dormant."""

    def __call__(self, x: Array) -> Array:
        return relu(x)


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Its gradient needs only its output, so cuDNN can compute it within a convolution."""
    return jnp.maximum(x, 0)


@relu.defjvp
def _relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = relu(*primals)
    # XLA would turn y > 0 back into x > 0.
    return y, jnp.where(y != 0, *tangents, 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def max_pool(x: Array, margins: Any) -> Array:
    """The largest of each 3 × 3 window of [batch, height, width, channels], at a stride of 2.

    XLA's own gradient is a select-and-scatter, for which a GPU has no deterministic kernel.
    """
    return nn.max_pool(x, (3, 3), strides=(2, 2), padding=margins)


@max_pool.defjvp
def _max_pool_jvp(margins: Any, primals: tuple[Array], tangents: tuple[Array]) -> Any:
    y = max_pool(*primals, margins)

    def windows(x: Array, fill: float) -> list[Array]:
        x = jnp.pad(x, ((0, 0), *margins, (0, 0)), constant_values=fill)
        n, height, width, channels = y.shape
        corners = [(i, j) for i in range(3) for j in range(3)]
        ends = [(n, i + 2 * height - 1, j + 2 * width - 1, channels) for i, j in corners]
        pairs = zip(corners, ends, strict=True)
        return [jax.lax.slice(x, (0, *corner, 0), end, (1, 2, 2, 1)) for corner, end in pairs]

    # Of equal values the first counts, as in XLA.
    first = jnp.stack(windows(*primals, -jnp.inf)).argmax(axis=0).astype(jnp.int8)
    return y, sum(jnp.where(first == k, x, 0) for k, x in enumerate(windows(*tangents, 0)))


def adaptive_max_pool(x: Array, size: int) -> Array:
    """Pools [batch, height, width, channels] to [batch, size, size, channels], as PyTorch does.

    Of a side of length n, window i spans from ⌊in / size⌋ to ⌈(i + 1)n / size⌉.
    """
    for axis in (1, 2):
        n = x.shape[axis]
        edges = [(i * n // size, math.ceil((i + 1) * n / size)) for i in range(size)]
        windows = [jax.lax.slice_in_dim(x, *each, axis=axis) for each in edges]
        x = jnp.concatenate([each.max(axis, keepdims=True) for each in windows], axis)
    return x
