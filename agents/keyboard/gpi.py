"""Generalised policy evaluation and improvement (Barreto et al., 2017)."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.observations import mask_illegal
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


def gpi_actions(features: Array, w: Tree, observation: Tree = None) -> Array:
    """`gpi_action` for a batch of states, among the actions that `observation` marks as legal.

    Args:
        features: Successor features, [batch, policies, actions, cumulants].
        w: One task, [cumulants], or one for each state, [batch, cumulants].
        observation: The batch that `features` came from, if it may have an action mask.
    """
    w = jnp.asarray(w)
    axis = 0 if w.shape[:-1] == features.shape[:1] else None
    values = jax.vmap(gpe, (0, axis))(features, w).max(axis=1)
    return mask_illegal(values, observation).argmax(axis=1)


def all_chords(cumulants: int) -> np.ndarray:
    """Every w of −1, 0 and 1 but the one of zeros, [3^cumulants − 1, cumulants]."""
    every = itertools.product((-1, 0, 1), repeat=cumulants)
    return np.array([w for w in every if any(w)], np.float32)


def spell(w: np.ndarray) -> str:
    """A task as its flag writes it: "1,-1"."""
    return ",".join(f"{weight + 0.0:g}" for weight in w)
