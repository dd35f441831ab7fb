"""A keyboard that learns from a replay, against a target network, as a DQN does."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from agents import observations, schedules
from agents.agent import Agent
from agents.keyboard.agent import Keyboard, State
from agents.keyboard.config import KeyboardConfig
from agents.keyboard.gpi import gpe
from agents.keyboard.networks import convolutional_features
from agents.observations import EnvSpec
from agents.replay import Replay, Transition
from agents.settings import InputError, counts, matrix, setting
from agents.types import Decision, Report, TimeStep, Tree

CUMULANTS = ("points won", "points lost", "lives lost")

# (observation, action, the time step that they led to) to cumulants, [envs, cumulants].
Cumulants = Callable[[Tree, Array, TimeStep], Array]


def points_and_lives(observation: Tree, action: Array, step: TimeStep) -> Array:
    """The `CUMULANTS`, which every Atari game has."""
    won, lost = jnp.maximum(step.reward, 0), jnp.maximum(-step.reward, 0)
    return jnp.stack([won, lost, step.life_lost], axis=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayedKeyboardConfig(KeyboardConfig):
    topic: ClassVar[str] = "The Atari keyboard"

    discount: float = setting(0.99, "Discount for each step.", at_least=0, at_most=1)
    learning_rate: float = setting(5e-4, "Adam's step size.", above=0)
    batch_size: int = setting(64, "Steps in an update.", at_least=1, at_most=65_536)
    epsilon: float = setting(0.01, "Last chance of a random action.", at_least=0, at_most=1)
    num_seeds: int = setting(1, "Always 1: an emulator cannot run under vmap.", at_least=1)
    policy_weights: str = setting(
        "1,-1,-1;-1,1,1", f"Each base policy's weights for {', '.join(CUMULANTS)}.", numbers="rows"
    )
    policy_shares: str = setting(
        "7,1", "Each base policy's share of the games.", numbers="counts", at_least=1
    )
    tasks: str = setting(
        "1,-1,0;-1,1,0;0,-1,-1",
        "On Atari, each w to evaluate. The first one's score is eval_return.",
        numbers="rows",
    )
    hidden_size: int = setting(256, "Units after the convolutions.", at_least=1, at_most=16_384)
    learning_rate_end: float = setting(
        0.1, "Fraction of the learning rate left after --anneal_steps.", at_least=0, at_most=1
    )
    anneal_steps: int = setting(
        0,
        "Steps over which the learning rate falls. 0 is the whole run.",
        at_least=0,
        whole_run=True,
    )
    epsilon_steps: int = setting(30_000, "Steps over which --epsilon is reached.", at_least=1)
    replay_capacity: int = setting(50_000, "Steps that the replay holds.", at_least=1)
    learning_starts: int = setting(5_000, "Steps before the first update.", at_least=0)
    update_period: int = setting(16, "Steps for each update.", at_least=1)
    target_period: int = setting(2_000, "Steps between copies to the target network.", at_least=1)
    n_step: int = setting(5, "Steps summed before bootstrapping.", at_least=1, at_most=1000)
    prioritized: float = setting(
        0.5, "Sample in proportion to error to this power; 0 is uniform.", at_least=0, at_most=1
    )

    def check(self) -> None:
        if self.num_seeds > 1:
            raise InputError("--study=atari has one seed a run. Start one for each --seed.")
        if self.replay_capacity < self.batch_size:
            raise InputError(f"--replay_capacity must hold a batch, {self.batch_size} steps.")
        if len(counts(self.policy_shares)) != (policies := len(matrix(self.policy_weights))):
            raise InputError(f"--policy_shares needs a share for each of {policies} base policies.")

    def followed(self, num_envs: int) -> np.ndarray:
        """The base policy of each environment."""
        ends = np.cumsum(counts(self.policy_shares))
        followed = np.searchsorted(ends, (np.arange(num_envs) + 0.5) * ends[-1] / num_envs)
        if len(set(followed.tolist())) < len(ends):
            raise InputError(
                f"--num_envs={num_envs} leaves a base policy without a game at "
                f"--policy_shares={self.policy_shares}. Raise it, or even out the shares."
            )
        return followed


class ReplayedState(NamedTuple):
    params: Tree
    target_params: Tree
    optimizer: Tree
    updates: Array


class _ReplayByEnv(Replay):
    """A batch also has the environment of each transition."""

    def batch(self, state: Tree, key: Array, update: Tree, step: Tree) -> tuple[Tree, Tree]:
        exponent = schedules.linear(self.importance_exponent, 1.0, self.anneal_steps, step)
        batch, index = self.sample(state, key, exponent)
        return (batch, index % state.ring.envs), index if self.priority_exponent else None


class ReplayedKeyboard(Agent):
    """Each environment always follows one base policy.

    A transition teaches only the base policy that made it, so its n-step sums are that policy's.
    """

    def __init__(
        self, config: ReplayedKeyboardConfig, env: EnvSpec, cumulants: Cumulants = points_and_lives
    ) -> None:
        self.config, self._cumulants = config, cumulants
        self._policies, weights = config.followed(env.num_envs), matrix(config.policy_weights)
        sizes = len(weights), env.num_actions, weights.shape[1], config.hidden_size
        optimizer = optax.adam(self._learning_rate, b2=0.99)
        self.keyboard = Keyboard(config, convolutional_features(*sizes), weights, optimizer)

    def init(self, key: Array, observation: Tree) -> ReplayedState:
        params, optimizer, updates = self.keyboard.init(key, observation)
        return ReplayedState(params, jax.tree.map(jnp.copy, params), optimizer, updates)

    def memory(self) -> Replay:
        config = self.config
        return _ReplayByEnv(
            capacity=config.replay_capacity,
            batch_size=config.batch_size,
            discount=config.discount,
            n_step=config.n_step,
            priority_exponent=config.prioritized,
            importance_exponent=0.4,
            anneal_steps=config.anneal_steps,
            learning_starts=config.learning_starts,
            update_period=config.update_period,
        )

    def reward(self, observation: Tree, action: Array, step: TimeStep) -> Array:
        return self._cumulants(observation, action, step)

    def act(self, state: ReplayedState, key: Array, observation: Tree, step: Tree) -> Decision:
        actions = jax.eval_shape(self.keyboard.features, state.params, observation).shape[2]
        uniform = jax.random.uniform(key, (2, len(self._policies)))
        greedy = self.keyboard.follow(state.params, observation, jnp.asarray(self._policies))
        random = observations.random_action(uniform[1], actions)
        return Decision(jnp.where(uniform[0] < self._epsilon(step), random, greedy))

    def update(
        self, state: ReplayedState, key: Array, batch: tuple[Transition, Array], step: Tree = 0
    ) -> tuple[ReplayedState, Report]:
        """`batch` has transitions whose rewards are cumulants, and the environment of each."""
        transitions, envs = batch
        inner = State(state.params, state.optimizer, state.updates)
        (params, optimizer, updates), report = self.keyboard.update(
            inner, transitions, jnp.asarray(self._policies)[envs], state.target_params
        )
        every = max(self.config.target_period // self.config.update_period, 1)
        target = schedules.sync_target(params, state.target_params, updates, every)
        return ReplayedState(params, target, optimizer, updates), report

    def tasks(self) -> dict[str, dict[str, Tree]]:
        return {",".join(f"{x + 0.0:g}" for x in w): {"w": w} for w in matrix(self.config.tasks)}

    def policy(self, params: Tree, observation: Tree, w: Tree) -> dict[str, Array]:  # type: ignore[override]
        """The GPI actions for the tasks `w`, [batch, cumulants]."""
        features = self.keyboard.features(params, observation)
        values = jax.vmap(gpe)(features, w).max(axis=1)
        return {"successor_features": features, "action": values.argmax(axis=1)}

    def metrics(self, state: ReplayedState, step: Tree) -> dict[str, Tree]:
        return {"epsilon": self._epsilon(step), "learning_rate": self._learning_rate(state.updates)}

    def _epsilon(self, step: Tree) -> Array:
        return schedules.linear(1.0, self.config.epsilon, self.config.epsilon_steps, step)

    def _learning_rate(self, updates: Tree) -> Array:
        config = self.config
        length = config.anneal_steps // config.update_period
        return schedules.learning_rate(
            config.learning_rate, config.learning_rate_end, length, updates
        )
