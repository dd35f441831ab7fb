"""Episodes with rewards, as Minari has them, whatever file they are from."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from agents.types import Tree


class Episode(NamedTuple):
    """T steps. The last has a termination, where the return ends, or a truncation.

    Attributes:
        observations: [T + 1, ...], or a dictionary or a tuple of such arrays.
        actions: [T, ...].
        rewards: For those actions, [T].
        terminations: [T].
        truncations: [T].
    """

    observations: Tree
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray

    @classmethod
    def ending(
        cls, observations: Tree, actions: np.ndarray, rewards: np.ndarray, terminated: bool
    ) -> "Episode":
        last = np.arange(len(rewards)) == len(rewards) - 1
        return cls(observations, actions, rewards, last & terminated, last & (not terminated))


class Episodes(Sequence[Episode]):
    """Each is read when it is asked for.

    Attributes:
        path: Where they are stored.
        observation_space: Gymnasium's, as is `action_space`.
        declares_spaces: Whether the file has those, or they are what its arrays suggest.
    """

    path: Path
    observation_space: Space
    action_space: Space
    declares_spaces = True

    @abc.abstractmethod
    def read(self, numbers: Iterable[int]) -> Iterator[Episode]:
        """For many, this is quicker than indexing."""

    def __iter__(self) -> Iterator[Episode]:
        return self.read(range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        numbers = range(len(self))[index]
        return list(self.read(numbers)) if isinstance(index, slice) else next(self.read([numbers]))
