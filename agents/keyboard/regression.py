"""Finds the w of a new task from its rewards, so that GPI can solve it."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents.keyboard.episodes import Moves, learn_online
from agents.keyboard.gpi import gpi_action
from agents.keyboard.worlds import Function, World
from agents.types import Tree


class RegressionState(NamedTuple):
    w: Array
    optimizer: Tree
    updates: Array


@dataclasses.dataclass(frozen=True)
class Regression:
    """Adam on the summed squared error of reward ≈ cumulants · w."""

    learning_rate: float = 3e-2
    batch_size: int = 10

    def init(self, key: Array, cumulants: int) -> RegressionState:
        w = 0.1 * jax.random.normal(key, (cumulants,))
        return RegressionState(w, optax.adam(self.learning_rate).init(w), jnp.zeros((), jnp.int32))

    def update(self, state: RegressionState, cumulants: Array, rewards: Array) -> RegressionState:
        """One gradient step on `cumulants` [batch, cumulants] and their `rewards` [batch]."""
        gradient = jax.grad(lambda w: jnp.square(cumulants @ w - rewards).sum())(state.w)
        change, optimizer = optax.adam(self.learning_rate).update(gradient, state.optimizer)
        return RegressionState(state.w + change, optimizer, state.updates + 1)

    def learn_episode(
        self, features: Function, world: World, state: RegressionState, key: Array
    ) -> tuple[RegressionState, Array]:
        """One episode of GPI over `features(arenas)`, which explores with a random w each step."""

        def choose(_: RegressionState, arena: Tree, uniform: Array) -> Array:
            return gpi_action(features(arena[None])[0], 2 * uniform - 1)

        def update(state: RegressionState, moves: Moves) -> RegressionState:
            cumulants = moves.valid[:, None] * moves.step.observation["cumulants"]
            return self.update(state, cumulants, moves.step.reward)

        return learn_online(world, state, key, choose, update, self.batch_size, len(state.w))
