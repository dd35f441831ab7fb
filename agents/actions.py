"""What follows from an action spec: a `Discrete`, a `MultiDiscrete` or a `Bounded`."""

import numpy as np

from agents.settings import InputError
from agents.specs import Bounded, Discrete, MultiDiscrete
from agents.types import Tree

ActionSpec = Discrete | MultiDiscrete | Bounded


def dtype(spec: ActionSpec) -> np.dtype:
    return np.dtype(np.float32 if isinstance(spec, Bounded) else np.int32)


def smallest_dtype(spec: ActionSpec) -> np.dtype:
    """That holds every action."""
    return dtype(spec) if isinstance(spec, Bounded) else np.min_scalar_type(_counts(spec).max() - 1)


def blank(spec: ActionSpec, batch_size: int) -> np.ndarray:
    return np.zeros((batch_size, *spec.shape), dtype(spec))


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
    raise InputError(
        f"{wrong}, and the environment has 0 to {_counts(spec) - 1}. Give the network's last layer "
        "env.num_actions outputs."
    )


def _counts(spec: Discrete | MultiDiscrete) -> np.ndarray:
    counts = spec.counts if isinstance(spec, MultiDiscrete) else spec.count
    return np.broadcast_to(np.array(counts, np.int32), spec.shape)
