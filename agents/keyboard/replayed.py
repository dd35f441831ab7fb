"""A keyboard that learns from a replay, against a target network, as a DQN does."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from agents.keyboard.agent import Keyboard, State
from agents.replay import Transition
from agents.types import Decision, Report, Tree


class ReplayedState(NamedTuple):
    params: Tree
    target_params: Tree
    optimizer: Tree
    updates: Array


class ReplayedKeyboard:
    """An `Agent` for a batch of environments, of which `i` always follows `policies[i]`.

    A transition teaches only the base policy that made it, so its n-step sums are that policy's.
    """

    def __init__(
        self,
        keyboard: Keyboard,
        policies: Tree,
        epsilon: Callable[[Tree], Array],
        target_updates: int,
    ) -> None:
        """`epsilon` maps the run's step to the chance of a random action."""
        self.keyboard, self._policies = keyboard, jnp.asarray(policies)
        self._epsilon, self._target_updates = epsilon, target_updates

    def init(self, key: Array, observation: Tree) -> ReplayedState:
        params, optimizer, updates = self.keyboard.init(key, observation)
        return ReplayedState(params, jax.tree.map(jnp.copy, params), optimizer, updates)

    def act(self, state: ReplayedState, key: Array, observation: Tree, step: Tree) -> Decision:
        actions = jax.eval_shape(self.keyboard.features, state.params, observation).shape[2]
        uniform = jax.random.uniform(key, (2, len(self._policies)))
        greedy = self.keyboard.follow(state.params, observation, self._policies)
        random = (uniform[1] * actions).astype(jnp.int32)
        return Decision(jnp.where(uniform[0] < self._epsilon(step), random, greedy))

    def update(
        self, state: ReplayedState, key: Array, batch: tuple[Transition, Array], step: Tree = 0
    ) -> tuple[ReplayedState, Report]:
        """`batch` has transitions whose rewards are cumulants, and the environment of each."""
        transitions, envs = batch
        inner = State(state.params, state.optimizer, state.updates)
        (params, optimizer, updates), report = self.keyboard.update(
            inner, transitions, self._policies[envs], state.target_params
        )
        due = updates % self._target_updates == 0
        target = jax.lax.cond(due, lambda: params, lambda: state.target_params)
        return ReplayedState(params, target, optimizer, updates), report
