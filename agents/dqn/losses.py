"""The mathematics of Q-learning, for one example at a time. Lift it with `jax.vmap`."""

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

# The slope of `rescale` far from 0. It keeps the inverse's slope finite.
_LINEAR = 1e-3


def rescale(x: Array) -> Array:
    """h(x) = sign(x)(√(|x| + 1) − 1) + 0.001x, elementwise (Pohlen et al., 2018).

    A network that predicts h(Q) can learn from rewards that are not clipped.
    """
    # The same, without the subtraction that would lose the digits of a small x.
    return x / (jnp.sqrt(jnp.abs(x) + 1) + 1) + _LINEAR * x


def unscale(x: Array) -> Array:
    """The inverse of `rescale`."""
    # With u = √(|result| + 1) − 1, |x| = 0.001u² + bu. The usual root loses 3 digits in float32.
    b = 1 + 2 * _LINEAR
    u = 2 * x / (b + jnp.sqrt(b * b + 4 * _LINEAR * jnp.abs(x)))
    return u * (jnp.abs(u) + 2)


def td_loss(error: Array, huber: bool) -> Array:
    """The squared error, or Huber's loss, whose gradient is the error clipped to ±1."""
    return optax.huber_loss(error) if huber else jnp.square(error)


def categorical_projection(support: Array, atoms: Array, masses: Array) -> Array:
    """Shares each atom's mass between its neighbours on a grid (Bellemare et al., 2017).

    Args:
        support: An evenly spaced grid, [n].
        atoms: Where the masses are, [m]. Those beyond the grid move to its ends.
        masses: [m].
    """
    chex.assert_equal_shape([atoms, masses])
    distance = jnp.abs(jnp.clip(atoms, support[0], support[-1])[:, None] - support[None])
    return (masses[:, None] * jnp.maximum(1 - distance / (support[1] - support[0]), 0)).sum(axis=0)


def categorical_loss(logits: Array, support: Array, atoms: Array, masses: Array) -> Array:
    """Cross-entropy of `logits` [n] on `support` with a target of `masses` at `atoms` [m]."""
    return -(categorical_projection(support, atoms, masses) * jax.nn.log_softmax(logits)).sum()


def midpoints(n: int) -> Array:
    """The levels (i + ½) / n, whose quantiles best stand for a distribution."""
    return (jnp.arange(n) + 0.5) / n


def quantile_loss(
    quantiles: Array, atoms: Array, masses: Array, levels: Array | None = None
) -> Array:
    """The quantile Huber loss, κ = 1, summed over quantiles (Dabney et al., 2018).

    Args:
        quantiles: Estimates, [n].
        atoms: The target's values, [m].
        masses: Their probabilities, [m].
        levels: Those of the estimates, [n]. By default, the `midpoints`.
    """
    levels = midpoints(len(quantiles)) if levels is None else levels
    chex.assert_equal_shape([atoms, masses])
    chex.assert_equal_shape([quantiles, levels])
    error = atoms[:, None] - quantiles[None]
    return (masses[:, None] * jnp.abs(levels[None] - (error < 0)) * optax.huber_loss(error)).sum()


def soft_policy(q: Array, temperature: float) -> tuple[Array, Array]:
    """π = softmax(q / τ) and τ log π, for values `q` [actions]."""
    log_pi = jax.nn.log_softmax(q / temperature)
    return jnp.exp(log_pi), temperature * log_pi


def munchausen_bonus(q_tm1: Array, a_tm1: Array, scale: float, temperature: float) -> Array:
    """α τ log π(a), with τ log π no lower than −1 (Vieillard et al., 2020)."""
    return scale * jnp.maximum(soft_policy(q_tm1, temperature)[1][a_tm1], -1)
