"""Self-predictive representations (Schwarzer et al., 2021): predict your own latent state.

A network for it gives a pair, (outputs, latent), and has two further methods:
`project(latent)` gives [batch, width], and `predict(latent, actions)` gives [batch, K, width].
"""

from collections.abc import Callable
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from agents.networks import images, layers
from agents.settings import InputError
from agents.types import Network, Tree


class Model(nn.Module):
    """From a latent [batch, height, width, channels] and actions [batch, K] to K predictions.

    Attributes:
        conv: From a name and a number of channels to a padded convolution.
        dense: From a width and a name to a dense layer.
    """

    num_actions: int
    conv: Callable[[str, int], Any]
    dense: Callable[[int, str], Any]
    batch_norm: bool
    min_max: bool

    @nn.compact
    def __call__(self, z: Array, actions: Array, project: Callable[[Array], Array]) -> Array:
        first, second = (self.conv(f"transition{index}", z.shape[3]) for index in range(2))
        # The model never acts, so it needs no running statistics.
        norm = nn.LayerNorm(1e-5, z.dtype, reduction_axes=(0, 1, 2), name="transition_norm")
        latents = []
        for action in actions.T:
            planes = jax.nn.one_hot(action, self.num_actions, dtype=z.dtype)[:, None, None]
            planes = jnp.broadcast_to(planes, (*z.shape[:3], self.num_actions))
            z = layers.relu(first(jnp.concatenate([z, planes], axis=3)))
            z = layers.relu(second(norm(z) if self.batch_norm else z))
            latents.append(z := images.min_max(z) if self.min_max else z)
        projected = project(jnp.stack(latents, axis=1).reshape(-1, *z.shape[1:]))
        return self.dense(projected.shape[1], "predictor")(projected).reshape(*actions.shape, -1)


def distance(predictions: Array, targets: Array, valid: Array) -> Array:
    """(1/K) Σₖ mₖ ‖uₖ/‖uₖ‖ − vₖ/‖vₖ‖‖², of one example. Each square is 2 − 2 cos.

    Args:
        predictions: u, [K, width].
        targets: v, [K, width].
        valid: m, which is False after the episode's end, [K].
    """
    chex.assert_equal_shape([predictions, targets])
    return jnp.where(valid, jnp.square(_unit(predictions) - _unit(targets)).sum(axis=1), 0).mean()


def loss(network: Network, params: Tree, target_params: Tree, latent: Tree, batch: Tree) -> Array:
    """Of each `Lookahead`, [batch]. `latent` is the online network's, at its first observation."""
    if latent is None:
        raise InputError(
            "With `spr`, the network must give (outputs, latent), and have the methods "
            "project(latent) and predict(latent, actions). Add those, or set `spr=False`."
        )
    predictions = network.apply(params, latent, actions=batch.future_actions, method="predict")
    seen = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch.future_observations)
    targets = network.apply(target_params, network.apply(target_params, seen)[1], method="project")
    return jax.vmap(distance)(predictions, targets.reshape(predictions.shape), batch.future_valid)


def _unit(x: Array) -> Array:
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(axis=1, keepdims=True), 1e-6))
