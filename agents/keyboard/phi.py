"""Learns cumulants φ(observation, action) in which the rewards of several tasks are linear."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents.keyboard.episodes import Moves, unroll
from agents.keyboard.worlds import World
from agents.settings import Config, setting
from agents.types import Network, Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhiConfig(Config):
    """Learning cumulants from the rewards of several tasks."""

    phi_learning_rate: float = setting(3e-3, "Adam's step size for φ.", above=0)
    phi_batch_size: int = setting(128, "Steps in each batch for φ.", at_least=2, at_most=65_536)


class Rewarded(NamedTuple):
    """A batch of actions, with each task's reward for them, [batch, tasks]."""

    observation: Tree
    action: Array
    rewards: Array


class PhiState(NamedTuple):
    """`task_weights`, [width, tasks], maps φ to each task's reward. Its columns have norm 1."""

    params: Tree
    task_weights: Array
    optimizer: Tree
    updates: Array


class PhiLearner:
    def __init__(self, config: PhiConfig, network: Network | tuple[Callable, Callable]) -> None:
        """`network` maps observations to [batch, actions, width]."""
        self.config, self._network = config, Network(*network)
        self._optimizer = optax.adam(config.phi_learning_rate)

    def init(self, key: Array, observation: Tree, tasks: int) -> PhiState:
        params = self._network.init(key, observation)
        weights = jnp.zeros((self._network.apply(params, observation).shape[-1], tasks))
        optimizer = self._optimizer.init((params, weights))
        return PhiState(params, weights, optimizer, jnp.zeros((), jnp.int32))

    def error(self, state: PhiState, batch: Rewarded) -> Array:
        """The mean squared error of the rewards that `state` predicts."""
        phi = self._network.apply(state.params, batch.observation)
        phi = phi[jnp.arange(len(phi)), batch.action]
        return jnp.square(phi @ state.task_weights - batch.rewards).mean()

    def update(self, state: PhiState, batch: Rewarded) -> tuple[PhiState, Array]:
        """One gradient step on `error`, which it also gives."""

        def loss_of(both: Tree) -> Array:
            return self.error(state._replace(params=both[0], task_weights=both[1]), batch)

        both = state.params, state.task_weights
        loss, gradients = jax.value_and_grad(loss_of)(both)
        change, optimizer = self._optimizer.update(gradients, state.optimizer)
        params, weights = optax.apply_updates(both, change)
        weights /= jnp.maximum(jnp.linalg.norm(weights, axis=0, keepdims=True), 1e-6)
        return PhiState(params, weights, optimizer, state.updates + 1), loss

    def learn_round(
        self, world: World, tasks: Tree, state: PhiState, key: Array, updates: int
    ) -> tuple[PhiState, Array]:
        """Makes `updates` from as many episodes of `random_play`. Gives their mean error."""
        play_key, sample_key = jax.random.split(key)
        steps, chances = random_play(world, tasks, play_key, updates)
        shape = updates, self.config.phi_batch_size
        drawn = jax.random.choice(sample_key, len(chances), shape, p=chances)

        def learn(state: PhiState, rows: Array) -> tuple[PhiState, Array]:
            return self.update(state, jax.tree.map(lambda x: x[rows], steps))

        state, losses = jax.lax.scan(learn, state, drawn)
        return state, losses.mean()


def random_play(world: World, tasks: Tree, key: Array, episodes: int) -> tuple[Rewarded, Array]:
    """Steps, and chances of drawing them that give the rewarded ones as much as the others.

    Each row of `tasks` weighs the world's cumulants into a reward, once scaled to norm 1.
    """
    reset_key, action_key = jax.random.split(key)

    def episode(key: Array, actions: Array) -> Moves:
        return unroll(world, world.reset(key), lambda _, action: action, actions)[1]

    actions = jax.random.randint(action_key, (episodes, world.max_steps), 0, world.num_actions)
    moves = jax.vmap(episode)(jax.random.split(reset_key, episodes), actions)
    moves = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), moves)
    tasks = jnp.asarray(tasks, jnp.float32)
    tasks /= jnp.linalg.norm(tasks, axis=1, keepdims=True)
    rewards = moves.step.observation["cumulants"] @ tasks.T
    rewarded = (rewards != 0).any(axis=1)
    groups = jnp.stack([moves.valid & rewarded, moves.valid & ~rewarded])
    chances = (groups / jnp.maximum(groups.sum(axis=1, keepdims=True), 1)).sum(axis=0)
    return Rewarded(moves.arena, moves.action, rewards), chances / chances.sum()
