"""DQN (Mnih et al., 2015) and its extensions, as pure functions of its state."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents import copies, schedules
from agents.agent import Agent
from agents.dqn import exploration, losses, resets, spr
from agents.dqn.config import DQNConfig, ReplayConfig
from agents.dqn.optimizer import Optimizer
from agents.dqn.q_function import QFunction
from agents.networks import features, layers
from agents.networks.augmentation import augment_fields
from agents.networks.modules import AnyNetwork, weights_of, with_weights
from agents.replay import Replay, Transition
from agents.settings import InputError
from agents.types import Decision, Network, Report, Tree
from agents.update_schedule import UpdateSchedule


class State(NamedTuple):
    """`last_update` is the step of the latest update. `extra` is for a subclass's own state."""

    params: Tree
    target_params: Tree
    optimizer: Tree
    updates: Array
    last_update: Tree = None
    extra: Tree = None


class _Prepared(NamedTuple):
    """Transitions, and the distributions of their returns: `masses` at `atoms`, [batch, m]."""

    batch: Transition
    atoms: Array
    masses: Array


@dataclasses.dataclass(frozen=True)
class LossInputs:
    """What a loss is given. Gradients flow through `params` and what the network made of them.

    Attributes:
        params: The online network's.
        target_params: The target network's. PQN has None.
        extra: That of the agent's state.
        batch: The memory's `Transition`s, or for PQN its `Target`s.
        q_values: Of every action at `batch.observation`, legal or not, [batch, actions].
        heads: The network's further outputs there, if it gives (Q-values, heads).
        q: Of the action that was taken, [batch].
        target: The value that `q` should have, [batch]. It is the mean of a distributional one.
        default_loss: The built-in loss, [batch]: squared, Huber, categorical or quantile.
        apply: From any parameters and observations to their `q_values`.
        network: The network's own functions, for its heads and its other methods.
        key: A random key.
        step: How far the run is.
    """

    params: Tree
    target_params: Tree
    extra: Tree
    batch: Tree
    q_values: Array
    heads: Tree
    q: Array
    target: Array
    default_loss: Array
    apply: Callable[[Tree, Tree], Array]
    network: Network
    key: Array
    step: Tree


# Gives each example's loss [batch], alone or with a dictionary of scalars to log.
Loss = Callable[[LossInputs], Array | tuple[Array, dict[str, Array]]]


class DQN(Agent):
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

    Args:
        config: The settings.
        network: From observations to [batch, actions], or to [batch, actions, atoms], or to a pair
            of that and any heads. With `implicit_quantile` it also takes `levels=` [batch, n], and
            gives [batch, actions, n].
        axis_name: Under `jax.pmap` or `jax.shard_map`, the axis that shares a batch.
        optimizer: Any of optax's, in place of the one that `config` describes.
        loss: From `LossInputs` to each example's loss, or to that and metrics. The agent applies
            the batch's weights. Priorities follow the built-in error.
    """

    config_class: ClassVar[type] = DQNConfig

    def __init__(
        self,
        config: Any,
        network: AnyNetwork,
        axis_name: str | None = None,
        *,
        optimizer: optax.GradientTransformation | None = None,
        loss: Loss | None = None,
    ) -> None:
        self.config = config.checked_as(self.config_class, type(self).__name__)
        self._q = QFunction(config, network)
        self._optimizer = Optimizer(config, optimizer, axis_name)
        self._loss: Loss = loss or (lambda inputs: inputs.default_loss)
        # PQN's config has none of the parts that need a replay or a target network.
        self._parts = config if isinstance(config, DQNConfig) else DQNConfig()

    def init(self, key: Array, observation: Tree) -> State:
        """A new agent for observations like the batch `observation`."""
        params = self._q.init(key, observation)
        return with_target(State(params, None, self._optimizer.init(params), jnp.int32(0)))

    def with_params(self, state: Tree, params: Tree) -> Tree:
        return with_online_params(state, params, self._optimizer)

    def memory(self) -> Replay:
        """The replay that the config describes."""
        config = self.config
        replay = Replay(**config.replay_arguments(), discount=config.discount, n_step=config.n_step)
        if config.horizon_updates:
            longest, horizon = max(config.n_step, config.initial_n_step), self._horizon
            replay = dataclasses.replace(replay, n_step=longest, horizon=horizon)
        return dataclasses.replace(replay, lookahead=config.spr)

    def policy_params(self, state: State) -> Tree:
        return state.target_params if self._parts.act_with_target else state.params

    def update_schedule(self, num_envs: int) -> UpdateSchedule:
        schedule, ratio = super().update_schedule(num_envs), vars(self.config).get("replay_ratio")
        return schedule.with_ratio(ratio) if ratio else schedule

    def q_values(self, params: Tree, observation: Tree, key: Array | None = None) -> Array:
        """Each action's value, [batch, actions], with −1e9 for an illegal one.

        Without `key`, noisy layers use their means, and IQN's levels are evenly spaced.
        """
        return self._q.legal_values(self._q.outputs(params, observation, key), observation)

    def policy(self, params: Tree, observation: Tree) -> dict[str, Array]:
        q = self.q_values(params, observation)
        return {"q_values": q, "action": q.argmax(axis=1)}

    def epsilon(self, step: Tree) -> Array:
        """The chance of a random action."""
        return exploration.epsilon(self.config, step)

    def act(self, state: State, key: Array, observation: Tree, step: Tree) -> Decision:
        """ε-greedy actions for a batch of observations, `step` steps into the run."""
        key, noise = jax.random.split(key)
        q = self.q_values(self.policy_params(state), observation, noise)
        epsilon = self.epsilon(step)
        return Decision(exploration.epsilon_greedy(self.config, key, q, observation, epsilon))

    def update(
        self, state: State, key: Array, batch: Tree, step: Tree = None
    ) -> tuple[State, Report]:
        """One gradient step. Without `step`, updates count as `update_period` steps apart."""
        step = step_of_update(state, self.config, step)
        prepared = batch if isinstance(batch, _Prepared) else DQN.prepare(self, state, key, batch)
        state, report = self._descend(state, jax.random.split(key)[0], *prepared, step)
        state = move_target(state, self.config, step)
        if self.config.resets:
            # A `where` would draw a whole network in every update.
            is_due = resets.since_reset(self.config, state.updates) == 0
            inputs = state, jax.random.fold_in(key, 4), prepared.batch.observation
            state = jax.lax.cond(is_due, self.reset, lambda state, *_: state, *inputs)
        return state, report

    def reset(self, state: State, key: Array, observation: Tree) -> State:
        """Shrinks and perturbs both networks, each by its own draw, and restarts the optimiser."""

        def perturbed(params: Tree, key: Array) -> Tree:
            fresh = self._q.init(key, observation)
            return resets.shrunk_and_perturbed(params, fresh, self.config.reset_keep)

        params, target = map(perturbed, (state.params, state.target_params), jax.random.split(key))
        optimizer = self._optimizer.init(params)
        return state._replace(params=params, target_params=target, optimizer=optimizer)

    def prepare(self, state: State, key: Array, batch: Tree) -> _Prepared:
        batch = self._augmented(key, batch, "observation", "next_observation")
        if self.config.spr:
            lead, seen = batch.future_valid.shape, batch.future_observations
            seen = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), seen)
            flat, own = batch._replace(future_observations=seen), jax.random.fold_in(key, 5)
            seen = self._augmented(own, flat, "future_observations").future_observations
            seen = jax.tree.map(lambda x: x.reshape(*lead, *x.shape[1:]), seen)
            batch = batch._replace(future_observations=seen)
        return _Prepared(batch, *self._target(state, jax.random.split(key)[1], batch))

    def prepare_period(self) -> int:
        """A subclass's own `update` may change the batch or the target, so it shares nothing."""
        config = self.config
        if type(self).update is not DQN.update or config.double or config.munchausen_online:
            return 0
        is_restless = config.polyak or config.target_period == 1 or config.resets
        return 0 if is_restless else config.target_period

    def metrics(self, state: State, step: Tree) -> dict[str, Tree]:
        own = {"epsilon": self.epsilon(step)}
        if self._parts.horizon_updates:
            own |= dict(zip(("n_step", "discount"), self._horizon(state.updates), strict=True))
        return own | self._optimizer.metrics(step, state.updates)

    def _horizon(self, updates: Tree) -> tuple[Array, Array]:
        return resets.horizon(self.config, updates)

    def _target(self, state: State, key: Array, batch: Transition) -> tuple[Array, Array]:
        """The atoms and masses, [batch, m], of each transition's return."""
        config, head, keys = self.config, self._q.head, jax.random.split(key, 3)
        reward, seen = batch.reward, batch.next_observation
        if config.double and not self._q.equals_its_target():
            outputs_t = self._q.outputs(state.target_params, seen, keys[0], to_learn=True)
            q_t = self.q_values(state.params, seen, keys[1])
        else:
            outputs_t, q_t = self._q.outputs_and_values(state.target_params, seen, *keys[:2])
        if config.munchausen:
            temperature = config.munchausen_temperature
            params = state.params if config.munchausen_online else state.target_params
            q_tm1 = self.q_values(params, batch.observation, keys[2])
            bonus = jax.vmap(losses.munchausen_bonus, (0, 0, None, None))
            reward = reward + bonus(q_tm1, batch.action, config.munchausen, temperature)
            pi, log_pi = jax.vmap(losses.soft_policy, (0, None))(q_t, temperature)
            atoms, masses = head.distribution(outputs_t)
            atoms, masses = head.mix(atoms - log_pi[..., None], masses, pi)
        else:
            atoms, masses = head.distribution(outputs_t[jnp.arange(len(q_t)), q_t.argmax(axis=1)])
        return reward[:, None] + batch.discount[:, None] * atoms, masses

    def _descend(
        self, state: State, key: Array, batch: Tree, atoms: Array, masses: Array, step: Tree
    ) -> tuple[State, Report]:
        """Moves the batch's actions towards targets of `masses` at `atoms`, [batch, m]."""
        head, levels = self._q.head, self._q.levels(key, batch.observation, to_learn=True)

        def loss_of(weights: Tree) -> tuple[Array, tuple[Tree, Report]]:
            params = with_weights(state.params, weights)
            watching: Any = features.captured(layers.ReLU)
            with watching if self._parts.log_dormant else contextlib.nullcontext({}) as units:
                outputs, heads, moved = self._q.train(params, batch.observation, key, levels)
            taken = outputs[jnp.arange(len(outputs)), batch.action]
            inputs = LossInputs(
                params=params,
                target_params=state.target_params,
                extra=state.extra,
                batch=batch,
                q_values=head.value(outputs),
                heads=heads,
                q=head.value(taken),
                target=(atoms * masses).sum(axis=1),
                default_loss=self.config.loss_scale
                * jax.vmap(head.loss)(taken, atoms, masses, levels),
                apply=lambda params, seen: head.value(self._q.outputs(params, seen, key)),
                network=self._q.network,
                key=jax.random.fold_in(key, 1),
                step=step,
            )
            each, metrics = _with_metrics(self._loss(inputs), len(outputs))
            own = {"q": inputs.q.mean()}
            if self._parts.spr:
                error = spr.loss(self._q.network, params, state.target_params, heads, batch)
                each, own["spr_loss"] = each + self._parts.spr_weight * error, error.mean()
            if self._parts.log_dormant:
                own["dormant"] = features.dormant_share([*units.values()], self._parts.log_dormant)
            own = {"loss": jnp.mean(batch.weight * each)} | own
            metrics = self._optimizer.mean(own | jax.tree.map(jnp.mean, metrics))
            errors = jax.vmap(head.error)(taken, atoms, masses)
            return metrics["loss"], (moved, Report(metrics, errors))

        gradients, (moved, report) = jax.grad(loss_of, has_aux=True)(weights_of(state.params))
        seen, observe = batch.observation, self._q.network.observe
        return self._optimizer.step(state, gradients, step, moved, observe, seen), report

    def _augmented(self, key: Array, batch: Tree, *fields: str) -> Tree:
        if not self.config.augment:
            return batch
        how = self.config.augment, self.config.augment_intensity, self._q.observation_spec
        return augment_fields(jax.random.fold_in(key, 3), batch, fields, *how)


def with_target(state: State) -> State:
    target = jax.tree.map(jnp.copy, state.params)
    return state._replace(target_params=target, last_update=jnp.int32(0))


def with_online_params(state: Tree, params: Tree, optimizer: Optimizer) -> Tree:
    """A first `state` with `params` in both networks, and in any copy that its optimiser keeps."""
    if not isinstance(state, State) or state.extra is not None:
        return copies.with_params(state, params)
    target = None if state.last_update is None else params
    return state._replace(params=params, target_params=target, optimizer=optimizer.init(params))


def step_of_update(state: State, config: ReplayConfig, step: Tree) -> Array:
    return jnp.int32(state.last_update + config.update_period if step is None else step)


def move_target(state: State, config: ReplayConfig, step: Array) -> State:
    """After an update: by Polyak averaging, or by a copy if one is due."""
    if config.polyak:
        target = optax.incremental_update(state.params, state.target_params, config.polyak)
        target = optax.tree.cast_like(target, state.target_params)
    else:
        due = state.last_update, step, config.target_period
        target = schedules.sync_target(state.params, state.target_params, *due)
    return state._replace(target_params=target, last_update=step)


def _with_metrics(loss: Tree, examples: int) -> tuple[Array, dict[str, Array]]:
    each, metrics = loss if isinstance(loss, tuple) else (loss, {})
    if jnp.shape(each) != (examples,):
        raise InputError(
            f"The loss must give one value for each example, [{examples}], and it gives "
            f"{list(jnp.shape(each))}. Do not take the mean: the agent weights the examples first."
        )
    if taken := sorted({"loss", "q"} & metrics.keys()):
        raise InputError(f"The agent logs {taken[0]!r} itself. Give your metric another name.")
    return each, metrics
