"""Cumulants: the features of a transition, which a task's weights w sum to its reward."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.settings import InputError
from agents.types import TimeStep, Tree

# From batches of observations, actions and the time steps that they led to, to [batch, cumulants].
Cumulants = Callable[[Tree, Array, TimeStep], Array]

POINTS_AND_LIVES = ("points won", "points lost", "lives lost")
# A transposed result would pass the check if there were as many cumulants as this.
_TRACED_BATCH = 97


def points_and_lives(observation: Tree, action: Array, step: TimeStep) -> Array:
    """The `POINTS_AND_LIVES`, which every Atari game has."""
    won, lost = jnp.maximum(step.reward, 0), jnp.maximum(-step.reward, 0)
    return jnp.stack([won, lost, step.life_lost], axis=1)


def observed(observation: Tree, action: Array, step: TimeStep) -> Array:
    """The entry `cumulants` of the observation that an action led to."""
    if not (isinstance(step.observation, Mapping) and "cumulants" in step.observation):
        raise InputError(
            "The environment's observation has no entry named cumulants. Add one, or give the "
            "agent of your own experiment cumulants=, a function of (observation, action, step)."
        )
    return step.observation["cumulants"]


def described(cumulants: Cumulants) -> list[str] | str:
    """For the user of an exported file."""
    if cumulants is points_and_lives:
        return list(POINTS_AND_LIVES)
    if cumulants is observed:
        return "the environment's own"
    return f"those of the function {name_of(cumulants)}"


def name_of(cumulants: Cumulants) -> str:
    return getattr(cumulants, "__name__", type(cumulants).__name__)


def count_cumulants(cumulants: Cumulants, step: TimeStep) -> int:
    """How many the function gives. `step` has the shapes and types of one environment's."""
    if not callable(cumulants):
        raise InputError(
            f"cumulants must be a function of (observation, action, step), not {cumulants!r}."
        )
    action, step = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((_TRACED_BATCH, *x.shape), x.dtype), (np.int32(0), step)
    )
    result = jax.eval_shape(cumulants, step.observation, action, step)
    shape = getattr(result, "shape", None)
    if shape is None or len(shape) != 2 or shape[0] != _TRACED_BATCH or not shape[1]:
        found = f"a {type(result).__name__}" if shape is None else list(shape)
        raise InputError(
            f"The cumulant function {name_of(cumulants)} must return one array, [batch, "
            f"cumulants]. For a batch of {_TRACED_BATCH} transitions it returns {found}. Join "
            "the cumulants with jnp.stack([...], axis=1)."
        )
    return shape[1]


def check_width(name: str, weights: np.ndarray, cumulants: int) -> None:
    if weights.ndim != 2 or weights.shape[1] != cumulants or not weights.size:
        raise InputError(
            f"`{name}` needs a weight for each of the {cumulants} cumulants in each row, "
            f"and it is {weights.tolist()}."
        )
