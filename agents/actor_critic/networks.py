"""The networks of SAC and PPO. The layers' names are part of the checkpoint format."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from agents import actions
from agents.networks import convolution, images, layers
from agents.observations import EnvSpec, Image, as_images, as_vector
from agents.settings import InputError
from agents.types import Tree

# Each convolution's features, size and stride, and the shortest side that leaves a feature map.
_TORSOS = {"nature": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), 36), "minatar": (((16, 3, 1),), 3)}
# CrossQ's, as SBX has them.
_MOMENTUM, _EPSILON, _PLAIN_UPDATES = 0.99, 1e-3, 100_000


class BatchRenorm(nn.Module):
    """Batch renormalisation (Ioffe, 2017) of [batch, features], after a time of plain batch norm.

    Its corrections make a training pass give what the running statistics would.
    """

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        shape = 1, x.shape[1]
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        variance = self.variable("batch_stats", "variance", jnp.ones, shape)
        count = self.variable("batch_stats", "count", jnp.zeros, (), jnp.int32)
        deviation = jnp.sqrt(variance.value + _EPSILON)
        y = (x - mean.value) / deviation
        if train:
            own_mean, own_variance = x.mean(0, keepdims=True), x.var(0, keepdims=True)
            own = jnp.sqrt(own_variance + _EPSILON)
            r = jax.lax.stop_gradient(jnp.clip(own / deviation, 1 / 3, 3))
            d = jax.lax.stop_gradient(jnp.clip((own_mean - mean.value) / deviation, -5, 5))
            is_plain = count.value < _PLAIN_UPDATES
            y = (x - own_mean) / own * jnp.where(is_plain, 1, r) + jnp.where(is_plain, 0, d)
            mean.value += (1 - _MOMENTUM) * (own_mean - mean.value)
            variance.value += (1 - _MOMENTUM) * (own_variance - variance.value)
            count.value += 1
        scale = self.param("scale", nn.initializers.ones, shape)
        return y * scale + self.param("bias", nn.initializers.zeros, shape)


class MLP(nn.Module):
    """SAC's: two hidden layers with ReLU, initialised as in PyTorch."""

    width: int
    outputs: int
    renormalize: bool = False
    bfloat16: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        dtype = jnp.bfloat16 if self.bfloat16 else jnp.float32
        for name in ("hidden0", "hidden1", "output"):
            if self.renormalize:
                x = BatchRenorm(name=f"{name}_norm")(x.astype(jnp.float32), train)
            if name != "output":
                x = layers.relu(nn.Dense(self.width, dtype=dtype, kernel_init=init, name=name)(x))
        return nn.Dense(self.outputs, dtype=jnp.float32, kernel_init=init, name="output")(x)


class ActorCritic(nn.Module):
    """PPO's. It gives the policy's logits or means, [batch, outputs], and the value, [batch].

    The two share a convolutional torso. With `mlp`, each has two tanh layers of its own.
    """

    env: EnvSpec
    torso: str
    width: int

    @nn.compact
    def __call__(self, observation: Tree) -> tuple[Array, Array]:
        if self.torso == "mlp":
            policy = value = self.env.flatten(observation)
            for index in range(2):
                policy = jnp.tanh(self._dense(f"policy{index}", self.width)(policy))
                value = jnp.tanh(self._dense(f"value{index}", self.width)(value))
        else:
            hidden = layers.WideDense(self.width, _orthogonal(), self._dtype, name="hidden")
            policy = value = layers.relu(hidden(self._features(observation)))
        outputs = self._dense("policy", actions.width(self.env.action), 0.01, jnp.float32)(policy)
        return outputs, self._dense("value", 1, 1.0, jnp.float32)(value)[:, 0]

    @property
    def _dtype(self) -> Any:
        return jnp.bfloat16 if self.env.bfloat16 else jnp.float32

    @nn.nowrap
    def _dense(self, name: str, size: int, gain: float = 2**0.5, dtype: Any = None) -> nn.Dense:
        return nn.Dense(size, dtype=dtype or self._dtype, kernel_init=_orthogonal(gain), name=name)

    @nn.nowrap
    def _features(self, observation: Tree) -> Array:
        """Each image's flattened feature map, beside any other entries."""
        trees = self.env.observation, as_images(self.env.observation), observation
        declared, read, seen = (x if isinstance(x, Mapping) else {"": x} for x in trees)
        shapes, smallest = _TORSOS[self.torso]
        convolve = convolution.cpu_conv if self.env.cpu_kernels else convolution.xla_conv
        if not any(isinstance(spec, Image) for spec in read.values()):
            raise InputError(f"`network={self.torso}` needs images. Use `network=mlp`.")
        features = []
        for key, spec in sorted(read.items()):
            if not isinstance(spec, Image):
                features.append(as_vector(spec, seen[key]))
                continue
            x = images.channels_first(spec, seen[key]).transpose(0, 2, 3, 1)
            if min(x.shape[1:3]) < smallest:
                raise InputError(
                    f"`network={self.torso}` needs images of {smallest} pixels a side or more, and "
                    f"these are {x.shape[1]} × {x.shape[2]}. Choose another `network`."
                )
            scale = 1 / 255 if isinstance(declared[key], Image) else 1
            for index, shape in enumerate(shapes):
                name = f"{key}conv{index}"
                conv = layers.Conv(*shape, convolve, _orthogonal(), self._dtype, False, name=name)
                x = layers.relu(conv(x, 1 if index else scale))
            features.append(x.reshape(x.shape[0], -1))
        return jnp.concatenate(features, axis=1)


def _orthogonal(gain: float = 2**0.5) -> Any:
    return nn.initializers.orthogonal(gain)
