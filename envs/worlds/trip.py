"""The Trip MDP (Borsa et al., 2019), in which GPI over the two obvious policies falls short."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from agents.settings import InputError

_ARRIVED, _EXPLORED, _DONE = range(3)


class Trip(gymnasium.Env[dict[str, Any], int]):
    """A traveller goes to one place, whose coffee and food are the two cumulants.

    Action `i` ends the episode at place `i`. The places are evenly spaced on the unit circle from
    coffee alone, (1, 0), to food alone, (0, 1), and at first only those two are legal. The last
    action explores: it takes `cost` from each cumulant, and makes every place legal.

    >>> env = Trip()
    >>> env.reset()[0]["action_mask"].tolist()
    [1, 0, 0, 0, 0, 0, 1, 1]
    >>> [round(env.step(action)[1], 3) for action in (7, 3)]
    [-0.1, 1.414]

    Args:
        places: How many there are.
        cost: Of exploring.
        w: The weight of each cumulant in the reward.
    """

    def __init__(self, places: int = 7, cost: float = 0.05, w: Sequence[float] = (1, 1)) -> None:
        if not isinstance(places, int) or places < 2:
            raise InputError(f"places must be a whole number of at least 2, not {places!r}.")
        if not isinstance(cost, int | float):
            raise InputError(f"cost must be a number, not {cost!r}.")
        self._w = np.asarray(w)
        if self._w.shape != (2,) or self._w.dtype.kind not in "iuf":
            raise InputError(f"w needs a weight for coffee and one for food, as [1,0], not {w!r}.")
        food = np.sin(np.linspace(0, np.pi / 2, places))
        self._cumulants = np.array([*zip(food[::-1], food, strict=True), (-cost, -cost)])
        self._explore, self._state = places, _ARRIVED
        self._legal = np.zeros((3, places + 1), np.int8)
        self._legal[_ARRIVED, [0, places - 1, places]] = self._legal[_EXPLORED, :places] = 1
        self.action_space: spaces.Space[Any] = spaces.Discrete(places + 1)
        self.observation_space = spaces.Dict(
            state=spaces.Discrete(3),
            cumulants=spaces.Box(-np.inf, np.inf, (2,)),
            action_mask=spaces.MultiBinary(places + 1),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self._state = _ARRIVED
        return self._observation(np.zeros(2)), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, Any]:
        if action not in (legal := np.flatnonzero(self._legal[self._state]).tolist()):
            raise InputError(f"Trip's legal actions are now {legal}, not {action}. Obey its mask.")
        self._state = _EXPLORED if action == self._explore else _DONE
        cumulants, ended = self._cumulants[action], self._state == _DONE
        return self._observation(cumulants), float(cumulants @ self._w), ended, False, {}

    def _observation(self, cumulants: np.ndarray) -> dict[str, Any]:
        return {
            "state": self._state,
            "cumulants": cumulants.astype(np.float32),
            "action_mask": self._legal[self._state].copy(),
        }
