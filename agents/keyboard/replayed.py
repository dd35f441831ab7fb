"""A keyboard that learns from a replay, against a target network, as a DQN does."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents import schedules
from agents.keyboard.agent import Keyboard, State
from agents.keyboard.cumulants import Cumulants, points_and_lives
from agents.keyboard.gpi import gpi_actions
from agents.keyboard.networks import features_for
from agents.keyboard.online import OnlineAgent, OnlineConfig
from agents.observations import EnvSpec
from agents.replay import Replay, Transition
from agents.settings import InputError, counts, setting
from agents.types import Decision, Report, Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayedKeyboardConfig(OnlineConfig):
    topic: ClassVar[str] = "A keyboard that learns from a replay buffer (the atari study)"

    discount: float = setting(0.99, "The discount factor.", at_least=0, at_most=1)
    learning_rate: float = setting(5e-4, "Adam's step size.", above=0)
    batch_size: int = setting(64, "Transitions in each batch.", at_least=1, at_most=65_536)
    epsilon: float = setting(0.01, "The final ε of ε-greedy exploration.", at_least=0, at_most=1)
    policy_shares: str = setting(
        "",
        "Each base policy's share of the environments, as 7,1. Empty gives equal shares.",
        numbers="counts",
        at_least=1,
    )
    replay_capacity: int = setting(50_000, "Size of the replay buffer, in steps.", at_least=1)
    learning_starts: int = setting(5_000, "Steps before the first update.", at_least=0)
    update_period: int = setting(16, "Steps between updates.", at_least=1)
    target_period: int = setting(2_000, "Steps between copies to the target network.", at_least=1)
    n_step: int = setting(5, "The n of n-step returns.", at_least=1, at_most=1000)
    prioritized: float = setting(
        0.5,
        "The priority exponent of prioritised replay; 0 samples uniformly.",
        at_least=0,
        at_most=1,
    )

    def check(self) -> None:
        if self.replay_capacity < self.batch_size:
            raise InputError(f"`replay_capacity` must hold a batch, {self.batch_size} steps.")

    def followed(self, policies: int, num_envs: int) -> np.ndarray:
        """The base policy of each environment."""
        shares = counts(self.policy_shares) if self.policy_shares else [1] * policies
        if len(shares) != policies:
            raise InputError(f"`policy_shares` needs a share for each of {policies} base policies.")
        ends = np.cumsum(shares)
        followed = np.searchsorted(ends, (np.arange(num_envs) + 0.5) * ends[-1] / num_envs)
        if len(set(followed.tolist())) < policies:
            raise InputError(
                f"`num_envs={num_envs}` leaves a base policy without an environment at "
                f"`policy_shares={','.join(map(str, shares))}`. Raise it, or even out the shares."
            )
        return followed


class ReplayedState(NamedTuple):
    params: Tree
    target_params: Tree
    optimizer: Tree
    updates: Array
    last_update: Array


class _ReplayByEnv(Replay):
    """A batch also has the environment of each transition."""

    def batch(self, state: Tree, key: Array, update: Tree, step: Tree) -> tuple[Tree, Tree]:
        exponent = schedules.linear(self.importance_exponent, 1.0, self.anneal_steps, step)
        batch, index = self.sample(state, key, exponent)
        return (batch, index % state.ring.envs), index if self.priority_exponent else None


class ReplayedKeyboard(OnlineAgent):
    """A keyboard for an `Experiment`, on any environment. Each follows one base policy.

    A transition teaches only the base policy that made it, so its n-step sums are that policy's.

    Args:
        config: Its settings.
        env: Images get a convolutional network, and other observations an MLP for each cumulant.
        cumulants: From batches of observations, actions and the `TimeStep`s that they led to, to
            [batch, cumulants]. It is compiled. By default points won, points lost and lives lost.
    """

    config: ReplayedKeyboardConfig

    def __init__(
        self, config: ReplayedKeyboardConfig, env: EnvSpec, cumulants: Cumulants = points_and_lives
    ) -> None:
        super().__init__(config, env, cumulants, config.anneal_steps // config.update_period)
        weights = self.policy_weights
        self._policies = config.followed(len(weights), env.num_envs)
        network = features_for(env, len(weights), weights.shape[1], config.hidden_size)
        self.keyboard = Keyboard(config, network, weights, self._optimizer)

    def init(self, key: Array, observation: Tree) -> ReplayedState:
        params, optimizer, updates = self.keyboard.init(key, observation)
        target = jax.tree.map(jnp.copy, params)
        return ReplayedState(params, target, optimizer, updates, jnp.int32(0))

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

    def act(self, state: ReplayedState, key: Array, observation: Tree, step: Tree) -> Decision:
        greedy = self.keyboard.follow(state.params, observation, jnp.asarray(self._policies))
        return Decision(self._explore(key, greedy, observation, step))

    def update(
        self, state: ReplayedState, key: Array, batch: tuple[Transition, Array], step: Tree = None
    ) -> tuple[ReplayedState, Report]:
        """`batch` has transitions whose rewards are cumulants, and the environment of each."""
        transitions, envs = batch
        inner = State(state.params, state.optimizer, state.updates)
        (params, optimizer, updates), report = self.keyboard.update(
            inner, transitions, jnp.asarray(self._policies)[envs], state.target_params
        )
        step = jnp.int32(state.last_update + self.config.update_period if step is None else step)
        due = state.last_update, step, self.config.target_period
        target = schedules.sync_target(params, state.target_params, *due)
        return ReplayedState(params, target, optimizer, updates, step), report

    def policy(self, params: Tree, observation: Tree, w: Tree) -> dict[str, Array]:  # type: ignore[override]
        """The GPI actions for the tasks `w`, [batch, cumulants]."""
        features = self.keyboard.features(params, observation)
        return {"successor_features": features, "action": gpi_actions(features, w, observation)}
