"""What follows from an action spec: a `Discrete`, a `MultiDiscrete` or a `Bounded`."""

import itertools
import math

import numpy as np

from agents.settings import InputError
from agents.specs import Bounded, Discrete, MultiDiscrete
from agents.types import Tree

ActionSpec = Discrete | MultiDiscrete | Bounded

# Bounds that are further apart stand for none.
_WIDEST = 1e9


def dtype(spec: ActionSpec) -> np.dtype:
    return np.dtype(np.float32 if isinstance(spec, Bounded) else np.int32)


def smallest_dtype(spec: ActionSpec) -> np.dtype:
    """That holds every action."""
    return dtype(spec) if isinstance(spec, Bounded) else np.min_scalar_type(_counts(spec).max() - 1)


def blank(spec: ActionSpec, batch_size: int) -> np.ndarray:
    return np.zeros((batch_size, *spec.shape), dtype(spec))


def width(spec: ActionSpec) -> int:
    """A policy's outputs: one for each choice of each part, or for each float."""
    return math.prod(spec.shape) if isinstance(spec, Bounded) else int(_counts(spec).sum())


def parts(spec: Tree, outputs: Tree) -> list[Tree]:
    """From a value for each choice, [batch, width], to those of each part of an action."""
    edges = itertools.pairwise([0, *np.cumsum(_counts(spec)).tolist()])
    return [outputs[:, start:end] for start, end in edges]


def argmax(spec: ActionSpec, outputs: Tree) -> Tree:
    """The discrete actions whose every part has the highest of `outputs`, in NumPy or in JAX."""
    chosen = [part.argmax(axis=1) for part in parts(spec, outputs)]
    return outputs.__array_namespace__().stack(chosen, axis=1) if spec.shape else chosen[0]


def has_range(spec: Bounded) -> np.ndarray:
    """For each float, whether it is bounded on both sides."""
    return np.subtract(spec.high, spec.low) < _WIDEST


def from_unit(spec: Bounded, x: Tree) -> Tree:
    """From [batch, width], where the bounds are ±1, to actions. Without a range, a unit is 1."""
    centre, half = _centre_and_half(spec)
    return (centre + half * x).reshape(x.shape[0], *spec.shape)


def to_unit(spec: Bounded, action: Tree) -> Tree:
    """The inverse of `from_unit`."""
    centre, half = _centre_and_half(spec)
    return (action.reshape(action.shape[0], half.size) - centre) / half


def at_random(spec: ActionSpec, uniform: Tree, legal: Tree = None) -> Tree:
    """Actions from numbers in [0, 1), [batch, width]. `legal` is a mask of the same shape."""
    if isinstance(spec, Bounded):
        return as_sent(spec, from_unit(spec, 2 * uniform - 1))
    return argmax(spec, uniform if legal is None else uniform + (legal > 0)).astype(np.int32)


def are_allowed(spec: ActionSpec, action: Tree) -> Tree:
    """For each of a batch, in NumPy or in JAX. Any finite number is, since it will be clipped."""
    if isinstance(spec, Bounded):
        allowed = abs(action) < np.inf
    else:
        allowed = (action >= 0) & (action < _counts(spec)[None])
    return allowed.reshape(len(action), int(np.prod(spec.shape))).all(axis=1)


def as_sent(spec: ActionSpec, action: Tree) -> Tree:
    """What an environment is given for a batch of actions. A memory keeps them as they were."""
    if isinstance(spec, Bounded):
        action = action.clip(*np.array([[spec.low], [spec.high]], np.float32))
    return action.astype(dtype(spec))


def checked(spec: ActionSpec, action: np.ndarray) -> np.ndarray:
    """`as_sent`, unless one is not allowed. An emulator does not check its actions."""
    if (allowed := are_allowed(spec, action)).all():
        return as_sent(spec, action)
    wrong = f"The agent chose action {action[~allowed][0]}"
    if isinstance(spec, Bounded):
        raise InputError(f"{wrong}, which is not finite. It may have diverged.")
    if isinstance(spec, MultiDiscrete):
        raise InputError(f"{wrong}, and the environment's parts go from 0 to {_counts(spec) - 1}.")
    raise InputError(
        f"{wrong}, and the environment has 0 to {_counts(spec) - 1}. Give the network's last layer "
        "env.num_actions outputs."
    )


def _centre_and_half(spec: Bounded) -> np.ndarray:
    """[2, 1, width]. Where both bounds are the same, clipping keeps an action there."""
    low, high, is_ranged = np.array(spec.low), np.array(spec.high), has_range(spec)
    centre = np.where(is_ranged, (low + high) / 2, np.clip(0, low, high))
    half = np.where(is_ranged & (high > low), (high - low) / 2, 1)
    return np.array([centre, half], np.float32).reshape(2, 1, -1)


def _counts(spec: Tree) -> np.ndarray:
    counts = spec.counts if isinstance(spec, MultiDiscrete) else spec.count
    return np.broadcast_to(np.array(counts, np.int32), spec.shape)
