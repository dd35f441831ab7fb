"""How each agent is fed: its memory, its batches, and when an update is due."""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from agents.dqn import DQN, PQN, DQNConfig, PQNConfig, make_network, schedules
from agents.replay import Replay, Rollouts
from agents.types import Agent, Network, Tree
from experiments.recipes.dqn.settings import QSettings
from experiments.runtime import hosts


class Method(abc.ABC):
    """Its counts are the whole run's. Its memory and its batches are this process's share."""

    agent: Any
    memory: Replay | Rollouts
    # The flags that set the memory's size, and the wait before the first update.
    size_flag: str
    wait_flag: str

    @abc.abstractmethod
    def updates_due(self, rows: int) -> int:
        """The updates that a run has made once each environment has had `rows` actions."""

    @abc.abstractmethod
    def sample(self, memory: Tree, key: Array, update: Tree, step: Tree) -> tuple[Tree, Tree]:
        """The batch for the run's `update`-th update, and its indices if it has priorities."""


class FromReplay(Method):
    size_flag, wait_flag = "replay_capacity", "learning_starts"

    def __init__(self, config: DQNConfig, agent: Agent, envs: int, stack: int) -> None:
        self._config, self.agent, self._envs = config, agent, envs
        self.memory: Replay = Replay(
            capacity=-(-config.replay_capacity // hosts.count()),
            batch_size=config.batch_size // hosts.count(),
            discount=config.discount,
            n_step=config.n_step,
            frame_stack=stack,
            priority_exponent=config.prioritized,
        )

    def updates_due(self, rows: int) -> int:
        if rows <= self._config.n_step:
            return 0
        return (
            max(0, rows * self._envs - self._config.learning_starts) // self._config.update_period
        )

    def sample(self, memory: Tree, key: Array, update: Tree, step: Tree) -> tuple[Tree, Tree]:
        batch, index = self.draw(memory, key, update, step)
        return batch, index if self._config.prioritized else None

    def draw(self, memory: Tree, key: Array, update: Tree, step: Tree) -> tuple[Tree, Array]:
        exponent = schedules.importance_exponent(self._config, step)
        return self.memory.sample(memory, jax.random.fold_in(key, update), exponent)

    def reprioritize(self, memory: Tree, indices: Tree, errors: Tree) -> Tree:
        """`indices` and `errors` are lists, with an entry for each batch or stack of batches."""
        both = (jnp.ravel(jnp.asarray(x)) for x in (indices, errors))
        return self.memory.reprioritize(memory, *both)


class _FromRollouts(Method):
    size_flag, wait_flag = "rollout_length or --num_envs", "rollout_length"

    def __init__(self, config: PQNConfig, network: Network, envs: int, stack: int) -> None:
        self._config = config
        self._per_rollout = config.epochs * config.rollout_length * envs // config.batch_size
        self.agent = PQN(config, network)
        self.memory: Rollouts = Rollouts(
            length=config.rollout_length,
            epochs=config.epochs,
            batch_size=config.batch_size // hosts.count(),
            discount=config.discount,
            lambda_=config.td_lambda,
            frame_stack=stack,
        )

    def updates_due(self, rows: int) -> int:
        length = self._config.rollout_length
        if self._config.overlap:
            return max(0, rows - length) * self._per_rollout // length
        return max(0, rows - 1) // length * self._per_rollout

    def sample(self, memory: Tree, key: Array, update: Tree, step: Tree) -> tuple[Tree, Tree]:
        return self.memory.sample(memory, key, update), None


def make_method(settings: QSettings, **network_options: bool) -> Method:
    config = settings.agent
    config = dataclasses.replace(
        config, anneal_steps=config.anneal_steps or settings.run.total_steps
    )
    network = make_network(config, len(settings.env.action_meanings()), **network_options)
    shape = settings.play.num_envs, settings.env.frame_stack
    if isinstance(config, DQNConfig):
        return FromReplay(config, DQN(config, network), *shape)
    return _FromRollouts(config, network, *shape)
