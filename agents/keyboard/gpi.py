"""Generalised policy evaluation and improvement (Barreto et al., 2017), for one state at a time."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.settings import InputError
from agents.types import Tree


def gpe(features: Array, w: Tree) -> Array:
    """Each known policy's action values on the task `w`, [policies, actions].

    Args:
        features: Successor features, [policies, actions, cumulants].
        w: The task's weight for each cumulant, [cumulants].
    """
    w = jnp.asarray(w, features.dtype)
    if w.shape != features.shape[2:]:
        raise InputError(
            f"w needs one weight for each of the {features.shape[-1]} cumulants, "
            f"and its shape is {w.shape}."
        )
    return (features * w[None, None]).sum(axis=2)


def gpi_action(features: Array, w: Tree) -> Array:
    """The action that any known policy values most on the task `w`.

    >>> features = jnp.array([[[1.0, 0.0], [0.0, 0.0]], [[0.0, 0.0], [0.0, 2.0]]])
    >>> int(gpi_action(features, (1, 1))), int(gpi_action(features, (1, -1)))
    (1, 0)
    """
    return gpe(features, w).max(axis=0).argmax()


def gpi_actions(features: Array, w: Tree) -> Array:
    """`gpi_action` for a batch of states, [batch, policies, actions, cumulants], on one task."""
    return jax.vmap(lambda each: gpi_action(each, w))(features)


def all_chords(cumulants: int) -> np.ndarray:
    """Every w of −1, 0 and 1 but the one of zeros, [3^cumulants − 1, cumulants]."""
    every = itertools.product((-1, 0, 1), repeat=cumulants)
    return np.array([w for w in every if any(w)], np.float32)
