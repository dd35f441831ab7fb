"""DQN (Mnih et al., 2015) and PQN (Gallici et al., 2024), as pure functions of their state."""

import jax
import jax.numpy as jnp
from jax import Array

from agents import observations
from agents.dqn import losses
from agents.dqn.base import QAgent
from agents.dqn.config import DQNConfig, PQNConfig
from agents.dqn.learning import State, move_target, update_step, with_target
from agents.dqn.networks import BuiltInNetwork
from agents.replay import Replay, Rollouts, Target, Transition
from agents.settings import InputError
from agents.types import Decision, Report, Tree


class DQN(QAgent[DQNConfig]):
    """Learns from a replay's `Transition`s, against a target network.

    >>> import numpy as np
    >>> from agents.dqn import make_network
    >>> config, key, seen = DQNConfig(network="mlp"), jax.random.key(0), np.ones((3, 4))
    >>> agent = DQN(config, make_network(config, num_actions=2))
    >>> state = agent.init(key, seen)
    >>> action = agent.act(state, key, seen, step=0).action
    >>> batch = Transition(seen, action, np.ones(3), np.full(3, 0.99), seen)
    >>> state, report = agent.update(state, key, batch)
    >>> int(state.updates), report.errors.shape
    (1, (3,))
    """

    _CONFIG = DQNConfig
    _BATCH_SETTINGS = ("discount", "n_step", "prioritized")

    def memory(self) -> Replay:
        """The replay that the config describes."""
        config = self.config
        anneals = not config.prioritized or config.anneal_importance
        return Replay(
            capacity=config.replay_capacity,
            batch_size=config.batch_size,
            discount=config.discount,
            n_step=config.n_step,
            priority_exponent=config.prioritized,
            importance_exponent=config.importance_exponent if config.prioritized else 1.0,
            anneal_steps=config.anneal_steps if anneals else 0,
            learning_starts=config.learning_starts,
            update_period=config.update_period,
        )

    def init(self, key: Array, observation: Tree) -> State:
        return with_target(super().init(key, observation))

    def act(self, state: State, key: Array, observation: Tree, step: Tree) -> Decision:
        """ε-greedy actions for a batch of observations, `step` steps into the run."""
        key, noise = jax.random.split(key)
        q = self.q_values(state.params, observation, noise)
        explores, random = self._explore(key, q, observation, step)
        return Decision(jnp.where(explores, random, q.argmax(axis=1)))

    def update(
        self, state: State, key: Array, batch: Transition, step: Tree = None
    ) -> tuple[State, Report]:
        """One gradient step, which the target network follows as the config says.

        Without `step`, updates are taken to be `update_period` steps apart.
        """
        step = update_step(state, self.config, step)
        batch = self._augmented(key, batch, "observation", "next_observation")
        key, target_key = jax.random.split(key)
        state, report = self._descend(
            state, key, batch, *self._target(state, target_key, batch), step
        )
        return move_target(state, self.config, step), report

    def _target(self, state: State, key: Array, batch: Transition) -> tuple[Array, Array]:
        """The atoms and masses, [batch, m], of each transition's return."""
        config, keys, reward = self.config, jax.random.split(key, 3), batch.reward
        outputs_t, q_t = self._next_outputs(state, keys, batch.next_observation)
        if config.munchausen:
            temperature = config.munchausen_temperature
            params = state.params if config.munchausen_online else state.target_params
            q_tm1 = self.q_values(params, batch.observation, keys[2])
            bonus = jax.vmap(losses.munchausen_bonus, (0, 0, None, None))
            reward = reward + bonus(q_tm1, batch.action, config.munchausen, temperature)
            pi, log_pi = jax.vmap(losses.soft_policy, (0, None))(q_t, temperature)
            atoms, masses = self._head.distribution(outputs_t)
            atoms, masses = self._head.mix(atoms - log_pi[..., None], masses, pi)
        else:
            atoms, masses = self._head.distribution(outputs_t[jnp.arange(len(q_t)), q_t.argmax(1)])
        return reward[:, None] + batch.discount[:, None] * atoms, masses

    def _next_outputs(self, state: State, keys: Array, observation: Tree) -> tuple[Array, Array]:
        """The target network's outputs, and the values that choose between its actions."""
        inputs = self._inputs(keys[0], observation, "implicit_quantile")
        if self.config.double and not self._networks_agree():
            outputs = self._outputs(state.target_params, observation, keys[0], **inputs)
            return outputs, self.q_values(state.params, observation, keys[1])
        if inputs:
            # A choice by the same draws would favour the lucky action. One pass serves both sets.
            more = self._inputs(keys[1], observation, "policy_quantiles")["levels"]
            levels = jnp.concatenate([inputs["levels"], more], axis=1)
            both = self._outputs(state.target_params, observation, keys[0], levels=levels)
            outputs, choosing = jnp.split(both, [self.config.implicit_quantile], axis=2)
        else:
            outputs = choosing = self._outputs(state.target_params, observation, keys[0])
        return outputs, observations.mask_illegal(self._head.value(choosing), observation)

    def _networks_agree(self) -> bool:
        """Whether the target is a copy after every update. `double` then needs no second pass."""
        config = self.config
        is_random = not isinstance(self._network, BuiltInNetwork) or config.noisy
        if is_random or config.polyak or isinstance(config.target_period, jax.Array):
            return False
        return config.target_period == 1


class PQN(QAgent[PQNConfig]):
    """Regresses on the Q(λ) `Target`s of `Rollouts`. It needs a normalised network."""

    _CONFIG = PQNConfig
    _BATCH_SETTINGS = ("discount", "td_lambda")

    def init(self, key: Array, observation: Tree) -> State:
        if self.config.recurrent:
            raise InputError("With recurrent, use agents.recurrent.RecurrentPQN in place of PQN.")
        return super().init(key, observation)

    def memory(self) -> Rollouts:
        """The rollouts that the config describes."""
        config = self.config
        return Rollouts(
            length=config.rollout_length,
            epochs=config.epochs,
            batch_size=config.batch_size,
            discount=config.discount,
            lambda_=config.td_lambda,
            overlap=config.overlap,
        )

    def act(self, state: State, key: Array, observation: Tree, step: Tree) -> Decision:
        """ε-greedy actions, `step` steps into the run, and the greedy values that targets use."""
        key, noise = jax.random.split(key)
        q = self.q_values(state.params, observation, noise)
        explores, random = self._explore(key, q, observation, step)
        return Decision(jnp.where(explores, random, q.argmax(axis=1)), q.max(axis=1))

    def update(
        self, state: State, key: Array, batch: Target, step: Tree = 0
    ) -> tuple[State, Report]:
        """One gradient step. `step` matters only to a learning rate that anneals."""
        atoms = batch.value[:, None]
        batch = self._augmented(key, batch, "observation")
        return self._descend(state, key, batch, atoms, jnp.ones_like(atoms), step)
