"""A keyboard that learns from a replay, against a target network, as a DQN does."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from agents import observations, schedules
from agents.agent import Agent
from agents.keyboard.agent import Keyboard, State
from agents.keyboard.config import KeyboardConfig
from agents.keyboard.cumulants import (
    POINTS_AND_LIVES,
    Cumulants,
    check_width,
    count_cumulants,
    name_of,
    points_and_lives,
)
from agents.keyboard.gpi import gpi_actions, spell
from agents.keyboard.networks import features_for
from agents.observations import EnvSpec
from agents.replay import Replay, Transition
from agents.settings import InputError, counts, matrix, setting
from agents.types import Decision, Report, TimeStep, Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayedKeyboardConfig(KeyboardConfig):
    topic: ClassVar[str] = "A keyboard that learns from a replay (the atari study)"

    discount: float = setting(0.99, "Discount for each step.", at_least=0, at_most=1)
    learning_rate: float = setting(5e-4, "Adam's step size.", above=0)
    batch_size: int = setting(64, "Steps in an update.", at_least=1, at_most=65_536)
    epsilon: float = setting(0.01, "Last chance of a random action.", at_least=0, at_most=1)
    policy_weights: str = setting(
        "", "Each base policy's task, as '1,0;1,-1'. By default the identity.", numbers="rows"
    )
    policy_shares: str = setting(
        "",
        "Each base policy's share of the environments, as 7,1. Empty gives equal shares.",
        numbers="counts",
        at_least=1,
    )
    tasks: str = setting(
        "",
        "Each w to evaluate. The first one's score is eval_return. Empty means --policy_weights.",
        numbers="rows",
    )
    hidden_size: int = setting(256, "Units in a dense layer.", at_least=1, at_most=16_384)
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
        if self.replay_capacity < self.batch_size:
            raise InputError(f"--replay_capacity must hold a batch, {self.batch_size} steps.")

    def weights(self, cumulants: int) -> tuple[np.ndarray, np.ndarray]:
        """The tasks of the base policies, and those to evaluate. Both are [tasks, cumulants]."""
        identity = np.eye(cumulants, dtype=np.float32)
        policies = matrix(self.policy_weights) if self.policy_weights else identity
        tasks = matrix(self.tasks) if self.tasks else policies
        check_width("--policy_weights", policies, cumulants)
        check_width("--tasks", tasks, cumulants)
        return policies, tasks

    def followed(self, policies: int, num_envs: int) -> np.ndarray:
        """The base policy of each environment."""
        shares = counts(self.policy_shares) if self.policy_shares else [1] * policies
        if len(shares) != policies:
            raise InputError(f"--policy_shares needs a share for each of {policies} base policies.")
        ends = np.cumsum(shares)
        followed = np.searchsorted(ends, (np.arange(num_envs) + 0.5) * ends[-1] / num_envs)
        if len(set(followed.tolist())) < policies:
            raise InputError(
                f"--num_envs={num_envs} leaves a base policy without a game at --policy_shares="
                f"{','.join(map(str, shares))}. Raise it, or even out the shares."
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
    """A keyboard for an `Experiment`, on any environment. Each follows one base policy.

    A transition teaches only the base policy that made it, so its n-step sums are that policy's.

    Args:
        config: Its settings.
        env: Images get a convolutional network, and other observations an MLP for each cumulant.
        cumulants: From batches of observations, actions and the `TimeStep`s that they led to, to
            [batch, cumulants]. It is compiled. By default points won, points lost and lives lost.
    """

    def __init__(
        self, config: ReplayedKeyboardConfig, env: EnvSpec, cumulants: Cumulants = points_and_lives
    ) -> None:
        self.config, self._cumulants, self._num_actions = config, cumulants, env.num_actions
        number, flag = np.float32(0), np.False_
        step = TimeStep(env.observation, number, number, flag, flag, flag, flag, flag, number)
        weights, self._tasks = config.weights(count_cumulants(cumulants, step))
        self._policies = config.followed(len(weights), env.num_envs)
        network = features_for(env, len(weights), weights.shape[1], config.hidden_size)
        self.keyboard = Keyboard(config, network, weights, optax.adam(self._learning_rate, b2=0.99))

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
        return self._cumulants(observation, action, step).astype(jnp.float32)

    def act(self, state: ReplayedState, key: Array, observation: Tree, step: Tree) -> Decision:
        legal = observations.action_mask(observation)
        uniform = jax.random.uniform(key, (2, len(self._policies)))
        greedy = self.keyboard.follow(state.params, observation, jnp.asarray(self._policies))
        random = observations.random_action(
            uniform[1], self._num_actions if legal is None else legal
        )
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
        return {spell(w): {"w": w} for w in self._tasks}

    def policy(self, params: Tree, observation: Tree, w: Tree) -> dict[str, Array]:  # type: ignore[override]
        """The GPI actions for the tasks `w`, [batch, cumulants]."""
        features = self.keyboard.features(params, observation)
        return {"successor_features": features, "action": gpi_actions(features, w, observation)}

    def export_metadata(self) -> dict[str, Any]:
        own = f"those of the function {name_of(self._cumulants)}"
        return {
            "cumulants": list(POINTS_AND_LIVES) if self._cumulants is points_and_lives else own,
            "policy_weights": self.keyboard.policy_weights.tolist(),
        }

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
