"""What changes as a run goes on, for every agent: rates, exploration and the target network."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents.types import Tree


def linear(start: float, end: float, steps: int, step: Tree) -> Array:
    """Moves from `start` to `end` over `steps`, and then stays. With 0 steps it never moves."""
    return optax.linear_schedule(start, end, steps)(step)


def exponential(start: float, end: float, steps: int, step: Tree) -> Array:
    """Moves from `start` towards `end`. In each `steps`, 1/e of the gap is left."""
    return end + (start - end) * jnp.exp(-jnp.maximum(step, 0) / steps)


def spread(epsilon: Tree, exponent: Tree, envs: int) -> Array:
    """An ε for each environment, log-uniform from ε to ε^(1 + `exponent`) (Horgan et al., 2018).

    >>> [round(float(each), 4) for each in spread(0.1, exponent=2, envs=3)]
    [0.1, 0.01, 0.001]
    """
    return epsilon ** (1 + exponent * jnp.linspace(0, 1, envs))


def learning_rate(
    peak: float, end: float, anneal_steps: int, step: Tree, warmup: int = 0, updates: Tree = 0
) -> Array:
    """Falls to the fraction `end` of `peak` by steps, and rises over the first `warmup` updates.

    >>> float(learning_rate(2.0, end=0.5, anneal_steps=100, step=50, warmup=3, updates=1))
    0.75
    """
    return peak * linear(0.0, 1.0, warmup + 1, updates + 1) * linear(1.0, end, anneal_steps, step)


def sync_target(params: Tree, target: Tree, before: Tree, step: Tree, period: Tree) -> Tree:
    """`params` if a `period` of steps has ended since the step `before`, and otherwise `target`.

    With a period of 1 it is always `params`, also between the updates of one step.
    """
    # With `lax.cond`, a GPU would wait for the host to read the condition.
    is_due = (step // period != before // period) | (period == 1)
    return jax.tree.map(lambda new, old: jnp.where(is_due, new, old), params, target)
