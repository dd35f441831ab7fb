"""Scavenger as a Gymnasium environment, for any agent that learns as it plays.

It is in NumPy, since a call of JAX for each step of each game would take most of a run's time.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from agents.settings import InputError
from envs.scavenger import MOVES, Scavenger


class ScavengerEnv(gymnasium.Env[dict[str, Any], int]):
    """The rules and arguments are those of `Scavenger` with its linear rewarder."""

    def __init__(
        self,
        arena_size: int = Scavenger.arena_size,
        num_channels: int = Scavenger.num_channels,
        num_objects: int = Scavenger.num_objects,
        egocentric: bool = Scavenger.egocentric,
        w: Sequence[float] | None = None,
    ) -> None:
        if not all(isinstance(each, int) for each in (arena_size, num_channels, num_objects)):
            raise InputError("arena_size, num_channels and num_objects must be whole numbers.")
        if not isinstance(egocentric, bool):
            raise InputError(f"egocentric must be true or false, not {egocentric!r}.")
        if w is not None and np.asarray(w).dtype.kind not in "iuf":
            raise InputError(f"w must be a list of numbers, as [1,-1], not {w!r}.")
        self._rules = Scavenger(arena_size, num_channels, num_objects=num_objects, w=w)
        self._w, self._egocentric = np.array(self._rules.w or [1] * num_channels), egocentric
        self._shape = arena_size, arena_size, num_channels + 2
        self.action_space: spaces.Space[Any] = spaces.Discrete(Scavenger.num_actions)
        self.observation_space = spaces.Dict(
            arena=spaces.MultiBinary(self._shape), cumulants=spaces.Box(0, 1, (num_channels,))
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        rules, side = self._rules, self._rules.arena_size - 1
        places = self.np_random.choice(side**2, rules.num_objects + 1, replace=False)
        kinds = self.np_random.integers(rules.num_channels, size=rules.num_objects)
        x, y = places // side + 1, places % side + 1
        # The player's channel stays empty here.
        self._arena, self._player = np.zeros(self._shape, np.int8), (int(x[0]), int(y[0]))
        self._arena[x[1:], y[1:], kinds] = self._arena[0, :, -1] = self._arena[:, 0, -1] = 1
        return self._observation(np.zeros(rules.num_channels, np.float32)), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, Any]:
        (x, y), (dx, dy), last = self._player, MOVES[action], self._rules.arena_size - 1
        self._player = min(max(x + dx, 1), last), min(max(y + dy, 1), last)
        here = self._arena[self._player]
        taken = here[:-2].astype(np.float32)
        here[:] = 0
        return self._observation(taken), float(taken @ self._w), False, False, {}

    def _observation(self, cumulants: np.ndarray) -> dict[str, np.ndarray]:
        x, y = self._player if self._egocentric else (0, 0)
        arena = np.concatenate([self._arena[x:], self._arena[:x]])
        arena = np.concatenate([arena[:, y:], arena[:, :y]], axis=1)
        arena[self._player[0] - x, self._player[1] - y, -2] = 1
        return {"arena": arena, "cumulants": cumulants}
