"""DQN (Mnih et al., 2015) and PQN (Gallici et al., 2024), as pure functions of their state."""

import functools
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents import parallel
from agents.dqn import losses, schedules
from agents.dqn.config import DQNConfig, PQNConfig, QConfig
from agents.dqn.heads import make_head
from agents.replay import Target, Transition
from agents.types import Decision, Network, Report, Tree

C = TypeVar("C", bound=QConfig)


class State(NamedTuple):
    """An agent's state. PQN has no `target_params`."""

    params: Tree
    target_params: Tree
    optimizer: Tree
    updates: Array


class _QAgent(Generic[C]):
    def __init__(
        self, config: C, network: Network | tuple[Callable, Callable], axis_name: str | None = None
    ) -> None:
        """`network` maps observations to [batch, actions], or to [batch, actions, atoms].

        Under `jax.pmap` or `jax.shard_map`, `axis_name` is the axis that shares a batch.
        """
        self.config = config
        self._shared = functools.partial(parallel.mean, axis_name=axis_name)
        self._network = Network(*network)
        self._head = make_head(config)
        self._optimizer = schedules.descent_direction(config)

    def init(self, key: Array, observation: Tree) -> State:
        """A new agent for observations like the batch `observation`."""
        params = self._network.init(key, observation)
        return State(params, None, self._optimizer.init(params), jnp.zeros((), jnp.int32))

    def q_values(self, params: Tree, observation: Tree, key: Array | None = None) -> Array:
        """Each action's value, [batch, actions]. Without `key`, noisy layers use their means."""
        return self._head.value(self._outputs(params, observation, key))

    def _outputs(self, params: Tree, observation: Tree, key: Array | None) -> Array:
        noise = (key,) if self.config.noisy else ()
        outputs = self._network.apply(params, observation, *noise)
        outputs = outputs[..., None] if outputs.ndim == 2 else outputs
        chex.assert_shape(outputs, (None, None, self.config.atoms))
        return outputs

    def _explore(self, key: Array, q: Tree, step: Tree) -> tuple[Array, Array]:
        """Which environments act at random, and their actions, for values shaped like `q`."""
        envs, actions = q.shape
        uniform = jax.random.uniform(key, (2, envs))
        random = (uniform[1] * actions).astype(jnp.int32)
        return uniform[0] < schedules.epsilon(self.config, step), random

    def _descend(
        self, state: State, key: Array, batch: Tree, atoms: Array, masses: Array, step: Tree
    ) -> tuple[State, Report]:
        """Moves the batch's actions towards targets of `masses` at `atoms`, [batch, m]."""

        def loss_of(params: Tree) -> tuple[Array, Report]:
            outputs = self._outputs(params, batch.observation, key)
            taken = outputs[jnp.arange(len(outputs)), batch.action]
            each, errors = jax.vmap(self._head.loss)(taken, atoms, masses)
            loss, q = self._shared((jnp.mean(batch.weight * each), self._head.value(taken).mean()))
            return loss, Report({"loss": loss, "q": q}, errors)

        gradients, report = jax.grad(loss_of, has_aux=True)(state.params)
        direction, optimizer = self._optimizer.update(self._shared(gradients), state.optimizer)
        rate = schedules.learning_rate(self.config, step, state.updates)
        params = optax.apply_updates(state.params, optax.tree.scale(-rate, direction))
        if self._network.observe:
            observed = self._network.observe(params, batch.observation)
            params = jax.tree.map(lambda a, b: a if a is b else self._shared(b), params, observed)
        return State(params, state.target_params, optimizer, state.updates + 1), report


class DQN(_QAgent[DQNConfig]):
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

    def init(self, key: Array, observation: Tree) -> State:
        state = super().init(key, observation)
        return state._replace(target_params=jax.tree.map(jnp.copy, state.params))

    def act(self, state: State, key: Array, observation: Tree, step: Tree) -> Decision:
        """ε-greedy actions for a batch of observations, `step` steps into the run."""
        key, noise = jax.random.split(key)
        shape = jax.eval_shape(self.q_values, state.params, observation)
        explores, random = self._explore(key, shape, step)
        greedy = jax.lax.cond(
            explores.all(),
            lambda: random,
            lambda: self.q_values(state.params, observation, noise).argmax(1).astype(jnp.int32),
        )
        return Decision(jnp.where(explores, random, greedy))

    def update(
        self, state: State, key: Array, batch: Transition, step: Tree = 0
    ) -> tuple[State, Report]:
        """One gradient step, and a copy to the target network if one is due.

        `step` matters only to a learning rate that anneals.
        """
        key, target_key = jax.random.split(key)
        state, report = self._descend(
            state, key, batch, *self._target(state, target_key, batch), step
        )
        period = self.config.update_period
        due = state.updates * period % self.config.target_period < period
        target = jax.lax.cond(due, lambda: state.params, lambda: state.target_params)
        return state._replace(target_params=target), report

    def _target(self, state: State, key: Array, batch: Transition) -> tuple[Array, Array]:
        """The atoms and masses, [batch, m], of each transition's return."""
        config, keys, reward = self.config, jax.random.split(key, 3), batch.reward
        outputs_t = self._outputs(state.target_params, batch.next_observation, keys[0])
        if config.double:
            q_t = self.q_values(state.params, batch.next_observation, keys[1])
        else:
            q_t = self._head.value(outputs_t)

        if config.munchausen:
            temperature = config.munchausen_temperature
            q_tm1 = self.q_values(state.target_params, batch.observation, keys[2])
            bonus = jax.vmap(losses.munchausen_bonus, (0, 0, None, None))
            reward = reward + bonus(q_tm1, batch.action, config.munchausen, temperature)
            pi, log_pi = jax.vmap(losses.soft_policy, (0, None))(q_t, temperature)
            atoms, masses = self._head.distribution(outputs_t)
            atoms, masses = atoms - log_pi[..., None], masses * pi[..., None]
            atoms, masses = atoms.reshape(len(pi), -1), masses.reshape(len(pi), -1)
        else:
            atoms, masses = self._head.distribution(outputs_t[jnp.arange(len(q_t)), q_t.argmax(1)])
        return reward[:, None] + batch.discount[:, None] * atoms, masses


class PQN(_QAgent[PQNConfig]):
    """Regresses on the Q(λ) `Target`s of `Rollouts`. It needs a normalised network."""

    def act(self, state: State, key: Array, observation: Tree, step: Tree) -> Decision:
        """ε-greedy actions, `step` steps into the run, and the greedy values that targets use."""
        key, noise = jax.random.split(key)
        q = self.q_values(state.params, observation, noise)
        explores, random = self._explore(key, q, step)
        return Decision(jnp.where(explores, random, q.argmax(axis=1)), q.max(axis=1))

    def update(
        self, state: State, key: Array, batch: Target, step: Tree = 0
    ) -> tuple[State, Report]:
        """One gradient step. `step` matters only to a learning rate that anneals."""
        atoms = batch.value[:, None]
        return self._descend(state, key, batch, atoms, jnp.ones_like(atoms), step)
