"""The Q-networks, in Flax."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from agents import specs
from agents.dqn import losses, spr
from agents.dqn.config import NetworkConfig
from agents.networks import compact, convolution, images, layers
from agents.networks.spectral import spectral_norm
from agents.observations import EnvSpec, Image, as_images, as_vector
from agents.settings import InputError
from agents.types import Network, Tree

# Each convolution's features, size and stride.
_CONVOLUTIONS = {
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    "data_efficient": ((32, 5, 5), (64, 5, 5)),
    "small": ((16, 3, 1),),
    "minatar": ((16, 3, 1),),
}
_IMPALA_FEATURES = (16, 32, 32)
_RESIDUAL_LAYERS, _HIDDEN_LAYERS = r".*conv\d[ab]\d", "(value_)?hidden(/mean)?"
# The variance of each uniform initialiser, times the fan-in.
_UNIFORM_VARIANCES = {"torch": 1 / 3, "iqn": 3**-0.5}
# The shortest side that leaves a network a feature map.
SMALLEST_IMAGE = {"nature": 36, "data_efficient": 25, "compact": 12, "minatar": 3}
NOT_DISCRETE = (
    "Q-learning needs one discrete action, and these actions are continuous or multi-discrete. "
    "Use SAC (python -m experiments.sac) for continuous ones, or PPO (experiments.ppo) for either."
)


class BuiltInNetwork(Network):
    """One that obeys the network's settings. `observation` is the spec that it was made for."""

    observation: Tree = None


def make_network(
    config: NetworkConfig, num_actions: int | EnvSpec, *, features: bool = False
) -> Network:
    """The network that `config` describes. Its outputs are [batch, actions, atoms].

    With `implicit_quantile`, its functions take `levels=` [batch, n], and it gives
    [batch, actions, n]. With `spr`, it gives a pair: the outputs, and its last feature map.

    Args:
        config: A `DQNConfig` or a `PQNConfig`.
        num_actions: An `EnvSpec`, for a network that takes any observation. With a number,
            observations are vectors, or images [batch, frames, height, width] of 0 to 255.
        features: Give a pair: the outputs, and what the torso made of each observation.
    """
    is_spec = isinstance(num_actions, EnvSpec)
    env: Any = num_actions if is_spec else EnvSpec(observation=None, num_actions=num_actions)  # type: ignore[arg-type]
    if not env.num_actions:
        raise InputError(NOT_DISCRETE)
    if features and vars(config).get("spr"):
        raise InputError("With `spr`, the network already gives its features. Leave out features=.")
    module = QNetwork(config, env, features)

    def apply(params: Tree, observation: Tree, key: Array | None = None, **inputs: Tree) -> Tree:
        rngs = {} if key is None else {"noise": key}
        return module.apply(params, observation, rngs=rngs, **inputs)

    def observe(params: Tree, observation: Tree) -> Tree:
        return params | module.apply(params, observation, mutable="statistics")[1]

    network = Network(module.init, apply, observe if config.subtract_background else None)
    if config.spectral_norm:
        is_impala = config.network == "impala"
        network = spectral_norm(network, _RESIDUAL_LAYERS if is_impala else _HIDDEN_LAYERS)
    built_in = BuiltInNetwork(*network)
    built_in.observation = env.observation
    return built_in


class QNetwork(nn.Module):
    """The layers' names are part of the checkpoint format.

    Each image has a torso of its own. All other entries of an observation share a dense layer.
    Where there are no pixels, a grid, such as MinAtar's, is an image that needs no scaling.
    """

    config: NetworkConfig
    env: EnvSpec
    gives_features: bool = False

    @nn.compact
    def __call__(self, observation: Tree, levels: Array | None = None) -> Tree:
        config, features, vectors = self.config, [], []
        if config.adaptive_pool and config.network in ("mlp", "compact"):
            raise InputError(
                f"`network={config.network}` has no feature map for `adaptive_pool`. "
                "Set `adaptive_pool=False`."
            )
        if config.normalization == "residual" and config.network != "impala":
            raise InputError(
                f"`network={config.network}` has no residual blocks for `normalization=residual`. "
                "Choose another `normalization`."
            )
        for prefix, declared, spec, x in self._entries(observation):
            is_image = isinstance(spec, Image)
            scale = 1 / 255 if isinstance(declared, Image) else config.grid_scale
            x = images.channels_first(spec, x) if is_image else as_vector(spec, x)
            background = None
            if config.subtract_background:
                shaped = x.reshape(-1, *spec.shape) if isinstance(spec, specs.Array) else x
                background = layers.Background(name=f"{prefix}background")(shaped)
            if is_image and config.network != "mlp":
                features.append(self._torso(x, scale, background, prefix))
            else:
                x = x if background is None else x - background.reshape(1, *x.shape[1:])
                vectors.append(x.reshape(x.shape[0], -1) / (255 if is_image else 1))
        if config.network != "mlp" and not features:
            raise InputError(f"`network={config.network}` needs images. Use `network=mlp`.")
        if vectors:
            x = self._dense(config.hidden_size, "input")(jnp.concatenate(vectors, axis=1))
            features.append(self._activate(x, "input")[:, None, None])

        # One image's features keep their places. Several entries are joined into one place.
        joined = (each.reshape(each.shape[0], 1, 1, -1) for each in features)
        z = jnp.concatenate(list(joined), axis=3) if features[1:] else features[0]
        z = images.min_max(z) if config.min_max else z
        outputs = self._outputs(x := z.reshape(z.shape[0], -1), levels)
        if not vars(config).get("spr"):
            return (outputs, x) if self.gives_features else outputs
        if self.is_initializing():
            width = len(self._streams) * config.hidden_size
            self._model(z)(z, jnp.zeros((len(z), 1), int), lambda x: jnp.zeros((len(x), width)))
        return outputs, z

    @nn.compact
    def project(self, latent: Array) -> Array:
        """SPR's projection: the hidden layer before its ReLU, and without noise."""
        config, x = self.config, latent.reshape(len(latent), -1)
        parts = (self._dense(config.hidden_size, k, config.noisy, wide=True) for k in self._streams)
        return jnp.concatenate([part(x) for part in parts], axis=1)

    @nn.compact
    def predict(self, latent: Array, actions: Array) -> Array:
        """SPR's predictions of the projections after each of `actions` [batch, K]."""
        project = functools.partial(self.clone().apply, self.variables, method="project")
        return self._model(latent)(latent, actions, project)  # type: ignore[arg-type]

    @property
    def _streams(self) -> list[str]:
        is_apart = self.config.dueling and not self.config.share_hidden
        return ["hidden", "value_hidden"][: 1 + is_apart]

    @nn.nowrap
    def _model(self, latent: Array) -> spr.Model:
        conv = functools.partial(self._conv, size=min(3, *latent.shape[1:3]), stride=1, padded=True)
        options = vars(self.config)["spr_batch_norm"], self.config.min_max
        return spr.Model(self.env.num_actions, conv, self._dense, *options, name="model")

    @nn.nowrap
    def _outputs(self, x: Array, levels: Array | None) -> Array:
        if not (config := self.config).is_implicit:
            return self._head(x)
        if levels is None:
            levels = jnp.tile(losses.midpoints(vars(config)["policy_quantiles"]), (x.shape[0], 1))
        x = layers.QuantileEmbedding(self._initializer(), self.dtype, name="embedding")(x, levels)
        outputs = self._head(x.reshape(-1, x.shape[2]), rows=levels.shape[1])
        return outputs.reshape(*levels.shape, -1).transpose(0, 2, 1)

    @property
    def dtype(self) -> Any:
        return jnp.bfloat16 if self.env.bfloat16 else jnp.float32

    @property
    def _is_normalized(self) -> bool:
        return self.config.normalization in ("layer", "feature_map")

    @nn.nowrap
    def _entries(self, observation: Tree) -> list[tuple[str, Any, Any, Array]]:
        """For each entry: its layers' prefix, its spec, the spec it is read by, and its value."""
        spec = self.env.observation
        read = spec if self.config.network in ("mlp", "compact") else as_images(spec)
        if isinstance(spec, Mapping):
            return [(f"{key}_", spec[key], read[key], observation[key]) for key in sorted(spec)]
        if isinstance(observation, Mapping):
            raise InputError("For a dictionary of observations, call make_network(config, env).")
        shape = observation.shape[1:]
        guess = Image(shape, channels_first=True) if len(shape) == 3 else specs.Array(shape)
        return [("", spec or guess, read or guess, observation)]

    @nn.nowrap
    def _torso(self, x: Array, scale: float, background: Array | None, prefix: str) -> Array:
        """From images [batch, channels, height, width] to a feature map with its channels last."""
        name = self.config.network
        padded = name == "small" or (name in _CONVOLUTIONS and self.config.pad_convolutions)
        if not padded and min(x.shape[2:]) < SMALLEST_IMAGE.get(name, 1):
            raise InputError(
                f"`network={name}` needs images of {SMALLEST_IMAGE[name]} pixels a side or more, "
                f"and these are {x.shape[2]} × {x.shape[3]}. Use `network=small`."
            )
        if name == "compact":
            blocks = x.shape[0], x.shape[2] // 12, x.shape[3] // 12
            return self._compact(x, background, prefix).reshape(*blocks, -1)
        x, background = jax.tree.map(lambda x: x.transpose(0, 2, 3, 1), (x, background))
        if name == "impala":
            return self._pool(self._impala(x, scale, background, prefix))
        for index, shape in enumerate(_CONVOLUTIONS[name]):
            conv = self._conv(layer := f"{prefix}conv{index}", *shape, padded)
            x = self._activate(conv(x) if index else conv(x, scale, background), layer)
        return self._pool(x)

    @nn.nowrap
    def _pool(self, x: Array) -> Array:
        if (size := self.config.adaptive_pool) > min(x.shape[1:3]):
            raise InputError(
                f"`adaptive_pool={size}` is larger than the {x.shape[1]} × {x.shape[2]} feature "
                f"map of `network={self.config.network}`. Lower it, or set `adaptive_pool=False`."
            )
        return layers.adaptive_max_pool(x, size) if size else x

    @nn.nowrap
    def _compact(self, x: Array, background: Array | None, prefix: str) -> Array:
        names, shapes = (f"{prefix}conv0", f"{prefix}conv1"), ((16 * x.shape[1], 16), (9 * 16, 32))
        weights = [
            layers.Weights(shape, self._initializer(), self.dtype, name=name)()
            for name, shape in zip(names, shapes, strict=True)
        ]
        # Flax cannot make a module inside a loop.
        in_pieces = self.env.cpu_kernels and self.config.normalization != "layer"
        in_pieces &= not vars(self.config).get("log_dormant")

        def activate(x: Array, index: int) -> Array:
            x = self._normalize(x, names[index])
            return layers.relu(x) if in_pieces else layers.ReLU(name=f"{names[index]}_relu")(x)

        return compact.torso(x, background, weights, activate, in_pieces)

    @nn.nowrap
    def _impala(self, x: Array, scale: float, background: Array | None, prefix: str) -> Array:
        """The large network of Espeholt et al. (2018), without its LSTM."""
        for stage, features in enumerate(self.config.impala_width * n for n in _IMPALA_FEATURES):
            conv = self._conv(f"{prefix}conv{stage}", features, 3, 1, padded=True)
            x = conv(x) if stage else conv(x, scale, background)
            margins = jax.lax.padtype_to_pads(x.shape[1:3], (3, 3), (2, 2), "SAME")
            x = layers.max_pool(x, tuple(margins))
            for block in "ab":
                y = x
                for name in (f"{prefix}conv{stage}{block}0", f"{prefix}conv{stage}{block}1"):
                    y = self._conv(name, features, 3, 1, padded=True)(self._activate(y, name, True))
                x += y
        return self._activate(x, f"{prefix}torso")

    @nn.nowrap
    def _head(self, x: Array, rows: int = 1) -> Array:
        """From features to [batch, actions, atoms]. An example is `rows` consecutive rows."""
        config = self.config

        def hidden(name: str) -> Array:
            wide = self._dense(config.hidden_size, name, config.noisy, wide=True, rows=rows)
            return self._activate(wide(x), name)

        def output(x: Array, actions: int, name: str) -> Array:
            # Normalised features are large, and Q-values should start near 0.
            small = 0.5 if config.initializer == "pqn" else 0.01
            gain, size = small if self._is_normalized else 1.0, actions * config.atoms
            # In bfloat16, the values of close actions would tie.
            x = self._dense(size, name, config.noisy, gain, dtype=jnp.float32, rows=rows)(x)
            return x.reshape(x.shape[0], actions, config.atoms)

        first = hidden("hidden")
        outputs = output(first, self.env.num_actions, "output")
        if config.dueling:
            second = first if config.share_hidden else hidden("value_hidden")
            outputs += output(second, 1, "value_output") - outputs.mean(axis=1, keepdims=True)
        return outputs

    @nn.nowrap
    def _activate(self, x: Array, name: str, in_block: bool = False) -> Array:
        return layers.ReLU(name=f"{name}_relu")(self._normalize(x, name, in_block))

    @nn.nowrap
    def _normalize(self, x: Array, name: str, in_block: bool = False) -> Array:
        if in_block and self.config.normalization == "residual":
            x = nn.LayerNorm(reduction_axes=(1, 2, 3), dtype=self.dtype, name=f"{name}_norm")(x)
        elif self.config.normalization == "feature_map" and x.ndim > 2:
            x = images.normalize_map(x)
        elif self._is_normalized:
            x = nn.LayerNorm(dtype=self.dtype, name=f"{name}_norm")(x)
        return x

    @nn.nowrap
    def _conv(self, name: str, features: int, size: int, stride: int, padded: bool = False) -> Any:
        init = self._initializer()
        convolve = convolution.cpu_conv if self.env.cpu_kernels else convolution.xla_conv
        return layers.Conv(features, size, stride, convolve, init, self.dtype, padded, name=name)

    @nn.nowrap
    def _dense(
        self,
        features: int,
        name: str,
        noise: float = 0.0,
        gain: float = 1.0,
        wide: bool = False,
        dtype: Any = None,
        rows: int = 1,
    ) -> Any:
        dtype = dtype or self.dtype
        if noise:
            return layers.NoisyDense(features, noise, dtype, rows, name=name)
        layer: Any = layers.WideDense if wide else nn.Dense
        return layer(features, kernel_init=self._initializer(gain), dtype=dtype, name=name)

    @nn.nowrap
    def _initializer(self, gain: float = 1.0) -> Callable[..., Array]:
        """LeCun's, as in CleanRL's DQN, or He's for a normalised network, as in PQN."""
        if self.config.initializer == "xavier":
            return nn.initializers.variance_scaling(gain, "fan_avg", "uniform")
        if variance := _UNIFORM_VARIANCES.get(self.config.initializer):
            return nn.initializers.variance_scaling(gain * variance, "fan_in", "uniform")
        variance = gain * (2 if self._is_normalized else 1)
        return nn.initializers.variance_scaling(variance, "fan_in", "truncated_normal")
