"""The keyboard's networks, in Haiku. The layers' names are part of the checkpoint format."""

from collections.abc import Callable, Sequence

import haiku as hk
import jax
import jax.numpy as jnp
from jax import Array

from agents.networks import images
from agents.observations import EnvSpec, Image
from agents.types import Network, Tree

HIDDEN_SIZES = (64, 128)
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
    spec, sizes = env.observation, (policies, env.num_actions, cumulants)
    if isinstance(spec, Image):
        sides = spec.shape[-2:] if spec.channels_first else spec.shape[:2]
        if min(sides) >= _SMALLEST_IMAGE:
            return _convolutional_features(spec, *sizes, hidden_size)
    mlp = mlp_features(*sizes, (hidden_size, hidden_size))
    return Network(
        lambda key, observation: mlp.init(key, env.flatten(observation)),
        lambda params, observation: mlp.apply(params, env.flatten(observation)),
    )


def _convolutional_features(
    spec: Image, policies: int, actions: int, cumulants: int, hidden_size: int
) -> Network:
    """Successor features of images, from one shared torso.

    It is the DQN family's compact network: a running mean of the screen is subtracted, and two
    convolutions that do not overlap are each normalised over the whole feature map.
    """

    def linear(size: int, name: str, gain: float = 1.0) -> hk.Linear:
        return hk.Linear(size, w_init=hk.initializers.VarianceScaling(2 * gain), name=name)

    def forward(observation: Array) -> Array:
        n, observation = observation.shape[0], images.channels_first(spec, observation)
        mean = hk.get_parameter("background", (1, *observation.shape[1:]), init=jnp.zeros)
        hk.get_parameter("batches_seen", (), init=jnp.zeros)
        x, offset = map(images.nested_patches, (observation, jax.lax.stop_gradient(mean)))
        x = linear(16, "conv0")((x - offset).reshape(-1, x.shape[-1]) * (1 / 255))
        x = jax.nn.relu(images.normalize_map(x.reshape(n, -1)))
        x = linear(32, "conv1")(x.reshape(-1, 9 * 16))
        x = jax.nn.relu(images.normalize_map(x.reshape(n, -1)))
        x = hk.LayerNorm(-1, True, True, name="hidden_norm")(linear(hidden_size, "hidden")(x))
        # Normalised features are large, and successor features should start near 0.
        psi = linear(policies * actions * cumulants, "output", gain=0.01)(jax.nn.relu(x))
        return psi.reshape(n, policies, actions, cumulants)

    def observe(params: Tree, observation: Array) -> Tree:
        mean, count = params["~"]["background"], params["~"]["batches_seen"]
        mean = images.follow_background(mean, count, images.channels_first(spec, observation))
        return params | {"~": {"background": mean, "batches_seen": count + 1}}

    return _transformed(forward)._replace(observe=observe)


def _transformed(forward: Callable[[Array], Array]) -> Network:
    return Network(*hk.without_apply_rng(hk.transform(forward)))
