"""An environment on the device, stepped from Python."""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from agents import actions, device_envs
from agents.types import TimeStep
from envs.config import Envs
from envs.seeds import next_seeds


def episode_keys(seeds: Array) -> tuple[Array, Array]:
    """For each seed, the key of an episode's steps, and that of its start."""
    keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed)))(seeds)
    return keys[:, 0], keys[:, 1]


class DevicePool(Envs):
    """`config` is an `EnvConfig` that is `on_device`."""

    def __init__(self, config: Any, seeds: list[int]) -> None:
        self._config, self._seeds, env = config, seeds, config.pure()
        self._begin = jax.jit(functools.partial(device_envs.begin, env))
        self._play = jax.jit(functools.partial(device_envs.play, env))

    def reset(self) -> TimeStep:
        self._keys, first_keys = episode_keys(np.array(self._seeds, np.uint32))  # type: ignore[arg-type]
        self._episodes, self._kept = self._begin(first_keys), np.arange(len(self._seeds))
        self._seeds, self._count = next_seeds(self._seeds), 0
        return self.receive()

    def send(self, action: np.ndarray) -> None:
        # Dropped episodes play on, so that there is one shape to compile.
        every = actions.blank(self._config.spec().action, len(self._seeds))
        every[self._kept] = action
        keys = jax.vmap(jax.random.fold_in, (0, None))(self._keys, self._count)
        self._episodes, self._count = self._play(keys, self._episodes, every), self._count + 1

    def receive(self) -> TimeStep:
        both = self._episodes.time_step, self._episodes.faults
        step, faults = jax.tree.map(lambda x: np.asarray(x)[self._kept], both)
        faults.check(self._config.spec())
        return step

    def keep(self, games: np.ndarray) -> None:
        self._kept = self._kept[games]

    def render(self) -> np.ndarray:
        return self._config.draw(jax.tree.map(lambda x: x[0], self.receive().observation))
