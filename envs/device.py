"""Environments that are pure JAX functions, and so can run inside a compiled loop."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.settings import InputError
from agents.types import TimeStep, Tree
from envs.seeds import next_seeds


class Game(NamedTuple):
    """An environment's own state, and the time step that it shows."""

    state: Tree
    step: TimeStep


class DeviceEnv(NamedTuple):
    """Functions of one game. Lift them with `jax.vmap`.

    Attributes:
        reset: From a key to a new `Game`.
        step: From a key, a `Game` and an action to the next. After a game's last step it ignores
            the action, and gives the first step of a new game.
        draw: From an observation to a picture [height, width, 3], or None if there is no way to.
    """

    reset: Callable[[Array], Game]
    step: Callable[[Array, Game, Array], Game]
    draw: Callable[[Tree], np.ndarray] | None = None

    def begin(self, seeds: Array) -> tuple[Array, Game]:
        """For each seed, a game and the key of its later steps."""
        keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed)))(seeds)
        return keys[:, 0], jax.vmap(self.reset)(keys[:, 1])

    def advance(self, keys: Array, count: Tree, games: Game, action: Array) -> Game:
        """The `count`-th action in the games from `begin`."""
        keys = jax.vmap(jax.random.fold_in, (0, None))(keys, count)
        return jax.vmap(self.step)(keys, games, action)


def fault(step: TimeStep) -> Array:
    """For a batch: 0 where all is finite. Compiled code cannot raise, so it notes this instead."""
    fields = step.score, step.reward, step.observation
    found = jnp.zeros(len(step.first), jnp.int32)
    for code, field in enumerate(fields, 1):
        for x in jax.tree.leaves(field):
            found = jnp.where(jnp.isfinite(x).all(axis=range(1, x.ndim)), found, code)
    return found


def check_fault(faults: Tree, name: str) -> None:
    if code := np.max(faults, initial=0):
        part = ("sum of rewards", "reward", "observation")[code - 1]
        raise InputError(
            f"{name}'s {part} must be finite in float32, and it has NaN or infinity. Fix its reset "
            "and step."
        )


class DevicePool:
    """Steps a `DeviceEnv` from Python. `envs.config.Envs` has its methods."""

    def __init__(self, env: DeviceEnv, seeds: list[int], name: str) -> None:
        self._env, self._seeds, self._name, self._fault = env, seeds, name, jax.jit(fault)
        self._begin, self._advance = jax.jit(env.begin), jax.jit(env.advance)

    def reset(self) -> TimeStep:
        self._keys, self._games = self._begin(np.array(self._seeds, np.uint32))
        self._kept, self._count = np.arange(len(self._seeds)), 0
        self._seeds = next_seeds(self._seeds)
        return self.receive()

    def step(self, action: np.ndarray) -> TimeStep:
        self.send(action)
        return self.receive()

    def send(self, action: np.ndarray) -> None:
        # Dropped games play on, so that there is one shape to compile.
        actions = np.zeros(len(self._seeds), np.int32)
        actions[self._kept] = action
        self._games = self._advance(self._keys, self._count, self._games, actions)
        self._count += 1

    def receive(self) -> TimeStep:
        check_fault(np.asarray(self._fault(self._games.step))[self._kept], self._name)
        return jax.tree.map(lambda x: np.asarray(x)[self._kept], self._games.step)

    def keep(self, games: np.ndarray) -> None:
        self._kept = self._kept[games]

    def render(self) -> np.ndarray:
        assert self._env.draw
        return self._env.draw(jax.tree.map(lambda x: x[0], self.receive().observation))

    def close(self) -> None:
        """There is nothing to free."""
