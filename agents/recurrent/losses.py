"""The mathematics of learning from sequences. Time is the first axis."""

import chex
import jax
import jax.numpy as jnp
from jax import Array


def n_step_returns(r_t: Array, discount_t: Array, first_t: Array, v: Array, n: int) -> Array:
    """G[t] = r[t+1] + γ r[t+2] + ... + γⁿ v[t+n], for t from 0 to T − 1.

    A return bootstraps sooner at the sequence's end, and at the step before a reset step. At a true
    end of an episode the discount is 0 by then.

    Args:
        r_t: Rewards of steps 1 to T, [T, ...].
        discount_t: Their discounts, γ included.
        first_t: Whether they are reset steps.
        v: The values of steps 0 to T, [T + 1, ...].
        n: The most rewards in a return.
    """
    chex.assert_equal_shape([r_t, discount_t, first_t, v[1:]])

    def lengthen(_: Array, g: Array) -> Array:
        g_t = jnp.concatenate([g[1:], v[-1:]])
        return jnp.where(first_t, v[:-1], r_t + discount_t * g_t)

    return jax.lax.fori_loop(0, n, lengthen, v[:-1])


def sequence_error(errors: Array, valid: Array, max_weight: float) -> Array:
    """η max |δ| + (1 − η) mean |δ| over the `valid` steps, which sets a sequence's priority.

    >>> float(sequence_error(jnp.array([1.0, -3.0, 9.0]), jnp.array([1, 1, 0]), max_weight=0.5))
    2.5
    """
    size = jnp.abs(errors) * valid
    mean = size.sum(axis=0) / jnp.maximum(valid.sum(axis=0), 1)
    return max_weight * size.max(axis=0) + (1 - max_weight) * mean
