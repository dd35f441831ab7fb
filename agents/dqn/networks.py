"""The Q-networks, in Flax. Images are stacks [batch, frames, height, width] of 0 to 255."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from agents.dqn.config import QConfig
from agents.networks import convolution, images, layers
from agents.settings import InputError
from agents.types import Network, Tree

# Each convolution's features, size and stride.
_CONVOLUTIONS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "data_efficient": ((32, 5, 5), (64, 5, 5)),
}
_IMPALA_FEATURES = (16, 32, 32)


def make_network(
    config: QConfig, num_actions: int, *, cpu_kernels: bool = False, bfloat16: bool = False
) -> Network:
    """The network that `config` describes. Its outputs are [batch, actions, atoms].

    The two options change how it is computed, and leave its parameters as they are.

    Args:
        config: A `DQNConfig` or a `PQNConfig`.
        num_actions: How many actions there are.
        cpu_kernels: Convolve in the way that is fastest on a CPU.
        bfloat16: Compute in bfloat16. Parameters and outputs stay float32.
    """
    module = _QNetwork(
        config,
        num_actions,
        convolution.matmul_conv if cpu_kernels else convolution.xla_conv,
        jnp.bfloat16 if bfloat16 else jnp.float32,
    )

    def apply(params: Tree, observation: Array, key: Array | None = None) -> Tree:
        return module.apply(params, observation, rngs={} if key is None else {"noise": key})

    def observe(params: Tree, observation: Array) -> Tree:
        return params | module.apply(params, observation, mutable="statistics")[1]

    return Network(module.init, apply, observe if config.subtract_background else None)


class _QNetwork(nn.Module):
    """The layers' names are part of the checkpoint format."""

    config: QConfig
    num_actions: int
    convolve: Callable[[Array, Array, int], Array]
    dtype: Any

    @nn.compact
    def __call__(self, observation: Array) -> Array:
        config = self.config
        background = None
        if config.subtract_background:
            background = layers.Background(name="background")(observation)

        if config.network == "mlp":
            x = observation if background is None else observation - background
            x = x.reshape(x.shape[0], -1) / (255 if observation.ndim == 4 else 1)
            x = self._activate(self._dense(config.hidden_size, "input")(x), "input")
        elif observation.ndim != 4:
            raise InputError(f"--network={config.network} needs images. Use --network=mlp.")
        elif config.network == "compact":
            x = self._compact(observation, background)
        else:
            torso = self._impala if config.network == "impala" else self._convolutions
            x = torso(*jax.tree.map(lambda x: x.transpose(0, 2, 3, 1), (observation, background)))
            x = x.reshape(x.shape[0], -1)

        outputs = self._stream(x, self.num_actions, "")
        if config.dueling:
            outputs += self._stream(x, 1, "value_") - outputs.mean(axis=1, keepdims=True)
        return outputs

    @nn.nowrap
    def _convolutions(self, x: Array, background: Array | None) -> Array:
        for index, shape in enumerate(_CONVOLUTIONS[self.config.network]):
            conv = self._conv(f"conv{index}", *shape)
            x = self._activate(conv(x) if index else conv(x, 1 / 255, background), f"conv{index}")
        return x

    @nn.nowrap
    def _compact(self, x: Array, background: Array | None) -> Array:
        """Convolutions of 4 × 4 and 3 × 3 that do not overlap, and so are matrix products."""
        n = x.shape[0]
        patches, offset = jax.tree.map(images.nested_patches, (x, background))
        x = self._activate(self._conv("conv0", 16, 1, 1)(patches, 1 / 255, offset), "conv0")
        x = self._dense(32, "conv1")(x.reshape(-1, 9 * 16))
        return self._activate(x.reshape(n, -1, 32), "conv1").reshape(n, -1)

    @nn.nowrap
    def _impala(self, x: Array, background: Array | None) -> Array:
        """The large network of Espeholt et al. (2018), without its LSTM."""
        for stage, features in enumerate(_IMPALA_FEATURES):
            conv = self._conv(f"conv{stage}", features, 3, 1, padding=1)
            x = conv(x) if stage else conv(x, 1 / 255, background)
            x = nn.max_pool(x, (3, 3), strides=(2, 2), padding="SAME")
            for block in "ab":
                y = x
                for name in (f"conv{stage}{block}0", f"conv{stage}{block}1"):
                    y = self._conv(name, features, 3, 1, padding=1)(self._activate(y, name))
                x += y
        return self._activate(x, "torso")

    @nn.nowrap
    def _stream(self, x: Array, actions: int, prefix: str) -> Array:
        config, hidden, output = self.config, f"{prefix}hidden", f"{prefix}output"
        wide = self._dense(config.hidden_size, hidden, config.noisy, wide=True)
        x = self._activate(wide(x), hidden)
        # Normalised features are large, and Q-values should start near 0.
        gain = 1.0 if config.normalization == "none" else 0.01
        x = self._dense(actions * config.atoms, output, config.noisy, gain)(x)
        return x.reshape(x.shape[0], actions, config.atoms).astype(jnp.float32)

    @nn.nowrap
    def _activate(self, x: Array, name: str) -> Array:
        if self.config.normalization == "feature_map" and x.ndim > 2:
            x = images.normalize_map(x)
        elif self.config.normalization != "none":
            x = nn.LayerNorm(dtype=self.dtype, name=f"{name}_norm")(x)
        return nn.relu(x)

    @nn.nowrap
    def _conv(self, name: str, features: int, size: int, stride: int, padding: int = 0) -> Any:
        init = self._initializer()
        return layers.Conv(
            features, size, stride, self.convolve, init, self.dtype, padding, name=name
        )

    @nn.nowrap
    def _dense(
        self, features: int, name: str, noise: float = 0.0, gain: float = 1.0, wide: bool = False
    ) -> Any:
        if noise:
            return layers.NoisyDense(features, noise, self.dtype, name=name)
        layer: Any = layers.WideDense if wide else nn.Dense
        return layer(features, kernel_init=self._initializer(gain), dtype=self.dtype, name=name)

    @nn.nowrap
    def _initializer(self, gain: float = 1.0) -> Callable[..., Array]:
        """LeCun's, as in CleanRL's DQN, or He's for a normalised network, as in PQN."""
        variance = gain * (1 if self.config.normalization == "none" else 2)
        return nn.initializers.variance_scaling(variance, "fan_in", "truncated_normal")
