"""A batch of games that are spread over pools of different ages.

A slot is a place in the batch. A generation is a pool with a new seed for each slot. Seeds are
independent, so a slot plays the same whichever others share its pool.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from agents.types import TimeStep
from envs.config import EnvConfig


class _Generation:
    def __init__(self, config: EnvConfig, seeds: list[int], slots: np.ndarray) -> None:
        self.pool: Any = config.make([seeds[slot] for slot in slots])
        self.slots = self.playing = slots
        try:
            self.first: TimeStep = self.pool.reset()
        except BaseException:
            self.pool.close()
            raise

    def select(self, games: np.ndarray) -> None:
        """`games` is a mask over the whole batch."""
        if not np.array_equal(playing := self.slots[games[self.slots]], self.playing):
            self.pool.select(games[self.slots])
            self.playing = playing


class Generations:
    """Only EnvPool's games, with an array as their observation, may differ in age or `select`.

    Args:
        config: The environment.
        seeds: From a generation's number to the seed of each slot.
        ages: The number of each slot's generation.
    """

    def __init__(
        self, config: EnvConfig, seeds: Callable[[int], list[int]], ages: np.ndarray
    ) -> None:
        self._config, self._seeds, self.ages = config, seeds, ages.copy()
        self._pools: dict[int, _Generation] = {}
        self._whole: Any = None

    def open(self, newest: int) -> TimeStep:
        """Makes the pools, and returns each slot's first step. Slots may later join `newest`."""
        for age in np.unique(self.ages).tolist():
            self._make(age, (self.ages == age) | (age == newest))
        self.select(np.ones(len(self.ages), bool))
        if self._whole:
            return self._pools[self.ages[0]].first
        step = self._config.blank_step(len(self.ages))
        for age in self._pools:
            step = self._with_first(step, self.ages == age, age)
        return step

    def select(self, games: np.ndarray) -> None:
        """Between steps, chooses the slots that play. The others wait where they are."""
        for age, each in self._pools.items():
            each.select(games & (self.ages == age))
        whole = (each.pool for each in self._pools.values() if len(each.playing) == len(games))
        self._whole = next(whole, None)

    def move(self, step: TimeStep, games: np.ndarray, newest: int) -> TimeStep:
        """Moves the slots in the mask `games` to `newest`. Returns `step` with their first one."""
        if newest not in self._pools:
            self._make(newest, np.ones_like(games))
        self.ages[games] = newest
        for age in self._pools.keys() - set(self.ages.tolist()):
            self._pools.pop(age).pool.close()
        self.select(np.ones_like(games))
        return self._with_first(step, games, newest)

    def send(self, action: np.ndarray) -> None:
        if self._whole:
            self._whole.send(action)
            return
        for each in self._playing():
            each.pool.send(action[each.playing])

    def receive(self, before: TimeStep) -> TimeStep:
        """A slot that waits repeats its part of `before`."""
        if self._whole:
            return self._whole.receive()
        return _merged(before, [(each.playing, each.pool.receive()) for each in self._playing()])

    def close(self) -> None:
        self._whole = None
        while self._pools:
            self._pools.popitem()[1].pool.close()

    def _make(self, age: int, games: np.ndarray) -> None:
        self._pools[age] = _Generation(self._config, self._seeds(age), np.flatnonzero(games))

    def _playing(self) -> list[_Generation]:
        return [each for each in self._pools.values() if len(each.playing)]

    def _with_first(self, step: TimeStep, games: np.ndarray, age: int) -> TimeStep:
        each = self._pools[age]
        return _merged(step, [(games, TimeStep(*(x[games[each.slots]] for x in each.first)))])


def _merged(step: TimeStep, parts: list[tuple[np.ndarray, TimeStep]]) -> TimeStep:
    """A copy of `step` in which each part replaces its slots."""
    step = TimeStep._make(map(np.array, step))
    for slots, part in parts:
        for field, values in zip(step, part, strict=True):
            field[slots] = values
    return step
