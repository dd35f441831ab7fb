"""The keyboard's networks, in Haiku. The layers' names are part of the checkpoint format."""

import functools
import math
from collections.abc import Callable, Sequence

import haiku as hk
import jax
import jax.numpy as jnp
from jax import Array

from agents.networks import images
from agents.observations import EnvSpec, Image
from agents.types import Network, Tree

HIDDEN_SIZES = (64, 128)
_POLICY_SIZES = (32, 32)
# The side of the patch that the two convolutions cover together.
_SMALLEST_IMAGE = 12


def mlp_features(
    policies: int, actions: int, cumulants: int, hidden_sizes: Sequence[int] = HIDDEN_SIZES
) -> Network:
    """Successor features from an MLP for each cumulant, [batch, policies, actions, cumulants]."""

    def forward(observation: Array) -> Array:
        x = observation.reshape(observation.shape[0], -1).astype(jnp.float32)
        sizes = (*hidden_sizes, policies * actions)
        psi = [hk.nets.MLP(sizes, name=f"cumulant{index}")(x) for index in range(cumulants)]
        return jnp.stack(psi, axis=-1).reshape(-1, policies, actions, cumulants)

    return _transformed(forward)


def mlp_phi(actions: int, width: int, hidden_sizes: Sequence[int] = HIDDEN_SIZES) -> Network:
    """Each action's cumulants, [batch, actions, width], between 0 and 1."""

    def forward(observation: Array) -> Array:
        x = observation.reshape(observation.shape[0], -1).astype(jnp.float32)
        x = hk.nets.MLP((*hidden_sizes, actions * width), name="phi")(x)
        return jax.nn.sigmoid(x).reshape(-1, actions, width)

    return _transformed(forward)


def layer_sizes(params: Tree) -> list[int]:
    """The outputs of each layer of one MLP in the parameters of either network above."""
    mlp = min(params).split("/")[0]
    depth = sum(name.startswith(f"{mlp}/") for name in params)
    return [params[f"{mlp}/~/linear_{index}"]["b"].shape[-1] for index in range(depth)]


def features_for(env: EnvSpec, policies: int, cumulants: int, hidden_size: int) -> Network:
    """Successor features from convolutions for an image, and from MLPs for anything else."""
    shape = policies, env.num_actions, cumulants
    if _is_large_image(env.observation):

        def forward(observation: Array) -> Array:
            return _output(_convolutions(env.observation, observation, hidden_size), shape)

        return _transformed(forward)._replace(observe=functools.partial(_observe, env.observation))
    mlp = mlp_features(*shape, (hidden_size, hidden_size))
    return Network(
        lambda key, observation: mlp.init(key, env.flatten(observation)),
        lambda params, observation: mlp.apply(params, env.flatten(observation)),
    )


def universal_features(env: EnvSpec, hidden_size: int) -> Network:
    """From observations and z, [batch, policies, cumulants], to the successor features of each z.

    z joins after the torso, which therefore runs once however many policies there are.
    """
    spec, is_image = env.observation, _is_large_image(env.observation)

    def forward(observation: Tree, z: Array) -> Array:
        if is_image:
            x = _convolutions(spec, observation, hidden_size)
        else:
            x = _normalized_layer(env.flatten(observation), hidden_size, "hidden")
        n, policies, cumulants = z.shape
        # Scaling a task leaves its greedy policy as it is.
        z = z * jax.lax.rsqrt(jnp.square(z).sum(axis=2, keepdims=True) + 1e-12)
        z = hk.nets.MLP(_POLICY_SIZES, activate_final=True, name="policy")(z)
        # This sum is one dense layer on the two side by side.
        x = _linear(hidden_size, "from_state")(x)[:, None] + _linear(hidden_size, "from_policy")(z)
        x = _normalized_layer(jax.nn.relu(x).reshape(n * policies, -1), hidden_size, "joint")
        psi = _output(x, (env.num_actions, cumulants))
        return psi.reshape(n, policies, env.num_actions, cumulants)

    observe = functools.partial(_observe, spec) if is_image else None
    return _transformed(forward)._replace(observe=observe)


def _is_large_image(spec: Tree) -> bool:
    if not isinstance(spec, Image):
        return False
    return min(spec.shape[-2:] if spec.channels_first else spec.shape[:2]) >= _SMALLEST_IMAGE


def _convolutions(spec: Image, observation: Array, hidden_size: int) -> Array:
    """The DQN family's compact torso, [batch, hidden_size].

    A running mean of the screen is subtracted, and two convolutions that do not overlap are each
    normalised over the whole feature map.
    """
    n, observation = observation.shape[0], images.channels_first(spec, observation)
    mean = hk.get_parameter("background", (1, *observation.shape[1:]), init=jnp.zeros)
    hk.get_parameter("batches_seen", (), init=jnp.zeros)
    x, offset = map(images.nested_patches, (observation, jax.lax.stop_gradient(mean)))
    x = _linear(16, "conv0")((x - offset).reshape(-1, x.shape[-1]) * (1 / 255))
    x = jax.nn.relu(images.normalize_map(x.reshape(n, -1)))
    x = _linear(32, "conv1")(x.reshape(-1, 9 * 16))
    x = jax.nn.relu(images.normalize_map(x.reshape(n, -1)))
    return _normalized_layer(x, hidden_size, "hidden")


def _observe(spec: Image, params: Tree, observation: Array) -> Tree:
    mean, count = params["~"]["background"], params["~"]["batches_seen"]
    mean = images.follow_background(mean, count, images.channels_first(spec, observation))
    return params | {"~": {"background": mean, "batches_seen": count + 1}}


def _linear(size: int, name: str, gain: float = 1.0) -> hk.Linear:
    return hk.Linear(size, w_init=hk.initializers.VarianceScaling(2 * gain), name=name)


def _normalized_layer(x: Array, size: int, name: str) -> Array:
    return jax.nn.relu(hk.LayerNorm(-1, True, True, name=f"{name}_norm")(_linear(size, name)(x)))


def _output(x: Array, shape: tuple[int, ...]) -> Array:
    # Normalised features are large, and successor features should start near 0.
    return _linear(math.prod(shape), "output", gain=0.01)(x).reshape(x.shape[0], *shape)


def _transformed(forward: Callable[..., Array]) -> Network:
    return Network(*hk.without_apply_rng(hk.transform(forward)))
