"""Gymnasium's action spaces, which EnvPool and gymnax also use, as the specs that agents take."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from agents.actions import ActionSpec
from agents.settings import InputError
from agents.specs import Bounded, Discrete, MultiDiscrete
from agents.types import Tree

# A policy has an output for each choice.
_MOST_CHOICES = 65_536
_LARGEST = np.finfo(np.float32).max


@dataclasses.dataclass(frozen=True)
class Actions:
    """An agent counts each choice from 0, and has several as a vector, whatever their `space`."""

    spec: ActionSpec
    space: Any
    start: Any = 0

    def as_played(self, action: Tree) -> Tree:
        """A batch of an agent's actions as the environment takes them, in NumPy or in JAX."""
        if not isinstance(self.spec, Bounded):
            start = np.broadcast_to(self.start, self.space.shape).astype(np.int32)
            return action.reshape(action.shape[0], *self.space.shape) + start[None]
        if not isinstance(action, np.ndarray):
            return action
        # In float32, a bound of float64 may have been rounded outwards.
        return action.astype(self.space.dtype).clip(self.space.low, self.space.high)


def read(space: Space, env: str) -> Actions:
    """An infinite bound becomes the largest float32.

    >>> read(spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [0, 7]]), "Example").spec
    MultiDiscrete(counts=(2, 3, 4, 5))
    """
    start: Any = 0
    if isinstance(space, spaces.Discrete):
        return Actions(Discrete(int(space.n)), space, int(space.start))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        low, high = np.clip(np.array([space.low, space.high], float), -_LARGEST, _LARGEST)
        return Actions(Bounded(tuple(map(int, space.shape)), low, high), space)
    if isinstance(space, spaces.Box):
        start, counts = space.low, space.high.astype(float) - space.low + 1
    elif isinstance(space, spaces.MultiDiscrete):
        start, counts = space.start, space.nvec
    elif isinstance(space, spaces.MultiBinary):
        counts = np.full(space.shape, 2)
    else:
        raise InputError(
            f"{env} has structured actions ({' '.join(str(space).split())[:80]}). Wrap it in a "
            "Gymnasium environment whose action_space is one Box, Discrete or MultiDiscrete."
        )
    if counts.sum() > _MOST_CHOICES:
        raise InputError(
            f"{env}'s actions are integers with {counts.sum():,.0f} choices, and a policy can have "
            f"{_MOST_CHOICES:,}. Narrow their bounds, or declare them as floats."
        )
    return Actions(MultiDiscrete(tuple(map(int, counts.ravel()))), space, start)
