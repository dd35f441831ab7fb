"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018), and CrossQ.

CrossQ (Bhatt et al., 2024) is SAC with batch renormalisation in place of target networks. The
networks and the entropy see actions in [−1, 1]. Everything outside sees the environment's units.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from agents import actions
from agents.actor_critic.networks import MLP
from agents.agent import Agent
from agents.networks.modules import weights_of, with_weights
from agents.observations import EnvSpec
from agents.replay import Replay, Transition
from agents.settings import Config, InputError, setting
from agents.specs import Bounded
from agents.types import Decision, Report, Tree
from agents.update_schedule import UpdateSchedule

_LOG_DEVIATIONS = -20.0, 2.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(Config):
    topic: ClassVar[str] = "SAC"

    hidden_size: int = setting(256, "Units in each of the actor's two layers.", at_least=1)
    critic_size: int = setting(256, "Units in each of a critic's two layers.", at_least=1)
    learning_rate: float = setting(1e-3, "Adam's step size, for all three losses.", above=0)
    adam_b1: float = setting(0.9, "Adam's decay of the gradients' mean.", at_least=0, below=1)
    batch_size: int = setting(256, "Transitions in a batch.", at_least=1)
    replay_capacity: int = setting(1_000_000, "Steps that the replay holds.", at_least=1)
    learning_starts: int = setting(5_000, "Steps of random actions before updates.", at_least=0)
    replay_ratio: float = setting(1.0, "Updates for each step.", at_least=1e-3, at_most=100)
    discount: float = setting(0.99, "Discount for each step.", at_least=0, at_most=1)
    initial_temperature: float = setting(1.0, "The first weight of the entropy.", above=0)
    target_entropy: float = setting(-1.0, "The entropy to aim for, for each number of an action.")
    actor_period: int = setting(1, "Critic updates for each update of the actor.", at_least=1)
    crossq: bool = setting(False, "Renormalise batches in every network, and keep no targets.")
    polyak: float = setting(
        0.005,
        "How far the target critics move in each update.",
        above=0,
        at_most=1,
        needs=lambda config: not config.crossq,
    )


def squashed_sample(mean: Array, log_deviation: Array, noise: Array) -> tuple[Array, Array]:
    """a = tanh(μ + σε), and log π(a), summed over the last axis.

    log(1 − tanh² u) is written as 2 (log 2 − u − softplus(−2u)), which is exact at any u.
    """
    u = mean + jnp.exp(log_deviation) * noise
    normal = -0.5 * noise**2 - log_deviation - 0.5 * np.log(2 * np.pi)
    return jnp.tanh(u), (normal - 2 * (np.log(2) - u - jax.nn.softplus(-2 * u))).sum(axis=-1)


def critic_loss(
    q_tm1: Array, q_t: Array, log_pi_t: Array, batch: Transition, temperature: Array
) -> Array:
    """½ Σ (Q(s, a) − y)², with y = r + γ (min Q(s′, a′) − α log π(a′|s′)). Each q is [2, batch]."""
    target = batch.reward + batch.discount * (q_t.min(axis=0) - temperature * log_pi_t)
    errors = q_tm1 - jax.lax.stop_gradient(target)[None]
    return jnp.mean(batch.weight * 0.5 * jnp.square(errors).sum(axis=0))


def actor_loss(q: Array, log_pi: Array, temperature: Array) -> Array:
    """α log π(a|s) − min Q(s, a), for actions that the policy has drawn."""
    return jnp.mean(temperature * log_pi - q.min(axis=0))


def temperature_loss(log_temperature: Array, log_pi: Array, target_entropy: Tree) -> Array:
    """It raises α while the entropy, −log π, is below its target."""
    return -log_temperature * jax.lax.stop_gradient(log_pi.mean() + target_entropy)


class State(NamedTuple):
    """`params` has the `actor`, two `critics` and the `log_temperature`. CrossQ has no target."""

    params: dict[str, Tree]
    target_critics: Tree
    actor_optimizer: Tree
    critic_optimizer: Tree
    updates: Array


class SAC(Agent):
    """For actions that are floats within finite bounds.

    To use other networks, replace `actor` and `critic` after `__init__`. Each is a Linen module of
    (vectors, train). The actor gives the means and then the log deviations.
    """

    fast_keys = True

    def __init__(self, config: SACConfig, env: EnvSpec) -> None:
        self.config, self.env = config.checked_as(SACConfig, "SAC"), env
        if not isinstance(env.action, Bounded):
            raise InputError(
                f"SAC needs continuous actions, and {env.name}'s are discrete. Use PPO "
                "(experiments.ppo), or for one discrete action DQN (experiments.dqn)."
            )
        if not actions.has_range(env.action).all():
            raise InputError(
                f"SAC squashes actions into their bounds, and {env.name}'s are infinite or huge. "
                "Give its action_space the bounds that it needs, or use PPO (experiments.ppo)."
            )
        self._size, how = actions.width(env.action), (config.crossq, env.bfloat16)
        self.actor: Any = MLP(config.hidden_size, 2 * self._size, *how)
        self.critic: Any = MLP(config.critic_size, 1, *how)
        self._adam = optax.adam(config.learning_rate, config.adam_b1)

    def init(self, key: Array, observation: Tree) -> State:
        seen, keys = self.env.flatten(observation), jax.random.split(key, 3)
        both = jnp.concatenate([seen, jnp.zeros((len(seen), self._size))], axis=1)
        critics = {name: self.critic.init(x, both) for name, x in zip("ab", keys[1:], strict=True)}
        params = {"actor": self.actor.init(keys[0], seen), "critics": critics}
        log_temperature = jnp.log(jnp.float32(self.config.initial_temperature))
        return self.with_params(None, params | {"log_temperature": log_temperature})

    def with_params(self, state: Tree, params: Tree) -> State:
        return State(
            params=params,
            target_critics=None
            if self.config.crossq
            else jax.tree.map(jnp.copy, params["critics"]),
            actor_optimizer=self._adam.init(_actor_weights(params)),
            critic_optimizer=self._adam.init(_critic_weights(params)),
            updates=jnp.int32(0),
        )

    def memory(self) -> Replay:
        config = self.config
        return Replay(
            capacity=config.replay_capacity,
            batch_size=config.batch_size,
            discount=config.discount,
            learning_starts=config.learning_starts,
        )

    def update_schedule(self, num_envs: int) -> UpdateSchedule:
        return super().update_schedule(num_envs).with_ratio(self.config.replay_ratio)

    def act(self, state: State, key: Array, observation: Tree, step: Tree) -> Decision:
        seen, (key, other) = self.env.flatten(observation), jax.random.split(key)
        action = self.sample(state.params["actor"], key, seen)[0]
        uniform = jax.random.uniform(other, action.shape, minval=-1)
        action = jnp.where(step < self.config.learning_starts, uniform, action)
        return Decision(actions.from_unit(self.env.action, action))

    def policy(self, params: Tree, observation: Tree) -> Array:
        mean = self.actor.apply(params["actor"], self.env.flatten(observation))[:, : self._size]
        return actions.as_sent(self.env.action, actions.from_unit(self.env.action, jnp.tanh(mean)))

    def update(
        self, state: State, key: Array, batch: Transition, step: Tree
    ) -> tuple[State, Report]:
        """A step of the critics, and then one of the actor and the temperature."""
        config, keys = self.config, jax.random.split(key)
        state, metrics = self._update_critics(state, keys[0], batch)
        moved, more = self._update_actor(state, keys[1], self.env.flatten(batch.observation))
        # With `lax.cond`, a GPU would wait for the host to read the condition.
        is_due = state.updates % config.actor_period == 0
        state = jax.tree.map(lambda new, old: jnp.where(is_due, new, old), moved, state)
        target = state.target_critics and optax.incremental_update(
            state.params["critics"], state.target_critics, config.polyak
        )
        return state._replace(target_critics=target, updates=state.updates + 1), Report(
            metrics | more
        )

    def metrics(self, state: State, step: Tree) -> dict[str, Tree]:
        return {"temperature": jnp.exp(state.params["log_temperature"])}

    def sample(self, actor: Tree, key: Array, seen: Array, train: bool = False) -> Tree:
        """Actions in [−1, 1], their log-probabilities, and `actor` with any new statistics."""
        outputs, moved = self.actor.apply(actor, seen, train, mutable=["batch_stats"])
        mean, log_deviation = jnp.split(outputs, 2, axis=1)
        noise = jax.random.normal(key, mean.shape)
        return *squashed_sample(
            mean, jnp.clip(log_deviation, *_LOG_DEVIATIONS), noise
        ), actor | moved

    def critic_values(self, critics: Tree, x: Array, train: bool = False) -> tuple[Array, Tree]:
        """Both critics' values, [2, batch], and `critics` with any new statistics."""
        passes = {k: self.critic.apply(critics[k], x, train, mutable=["batch_stats"]) for k in "ab"}
        q = jnp.stack([outputs[:, 0] for outputs, _ in passes.values()])
        return q, {name: critics[name] | moved for name, (_, moved) in passes.items()}

    def critic_penalty(
        self, params: Tree, key: Array, seen_tm1: Array, seen_t: Array, q_tm1: Array
    ) -> Tree:
        """For a subclass: a number to add to the critics' loss, and to differentiate by theirs."""
        return 0.0

    def _update_critics(self, state: State, key: Array, batch: Transition) -> tuple[State, Tree]:
        params, temperature = state.params, jnp.exp(state.params["log_temperature"])
        seen_tm1, seen_t = map(self.env.flatten, (batch.observation, batch.next_observation))
        action_t, log_pi_t, _ = self.sample(params["actor"], key, seen_t)
        x_tm1 = jnp.concatenate([seen_tm1, actions.to_unit(self.env.action, batch.action)], axis=1)
        x_t = jnp.concatenate([seen_t, action_t], axis=1)

        def loss_of(weights: Tree) -> tuple[Array, Tree]:
            critics = {
                name: with_weights(params["critics"][name], x) for name, x in weights.items()
            }
            inputs = params | {"critics": critics}, jax.random.fold_in(key, 1), seen_tm1, seen_t
            if self.config.crossq:
                # As one batch, both halves are normalised by the same statistics.
                q, critics = self.critic_values(critics, jnp.concatenate([x_tm1, x_t]), train=True)
                q_tm1, q_t = jnp.split(q, 2, axis=1)
            else:
                q_tm1, critics = self.critic_values(critics, x_tm1, train=True)
                q_t = self.critic_values(state.target_critics, x_t)[0]
            loss = critic_loss(q_tm1, q_t, log_pi_t, batch, temperature)
            loss += self.critic_penalty(*inputs, q_tm1)
            return loss, (critics, {"loss": loss, "q": q_tm1.mean()})

        weights = _critic_weights(params)
        gradients, (critics, metrics) = jax.grad(loss_of, has_aux=True)(weights)
        change, optimizer = self._adam.update(gradients, state.critic_optimizer)
        weights = optax.apply_updates(weights, change)
        params = params | {"critics": {x: with_weights(critics[x], weights[x]) for x in weights}}
        return state._replace(params=params, critic_optimizer=optimizer), metrics

    def _update_actor(self, state: State, key: Array, seen: Array) -> tuple[State, Tree]:
        params, temperature = state.params, jnp.exp(state.params["log_temperature"])

        def loss_of(weights: Tree) -> tuple[Array, Tree]:
            actor = with_weights(params["actor"], weights["actor"])
            action, log_pi, actor = self.sample(actor, key, seen, train=True)
            q = self.critic_values(params["critics"], jnp.concatenate([seen, action], axis=1))[0]
            loss, target = (
                actor_loss(q, log_pi, temperature),
                self.config.target_entropy * self._size,
            )
            total = loss + temperature_loss(weights["log_temperature"], log_pi, target)
            return total, (actor, {"actor_loss": loss, "entropy": -log_pi.mean()})

        weights = _actor_weights(params)
        gradients, (actor, metrics) = jax.grad(loss_of, has_aux=True)(weights)
        change, optimizer = self._adam.update(gradients, state.actor_optimizer)
        weights = optax.apply_updates(weights, change)
        params = params | weights | {"actor": with_weights(actor, weights["actor"])}
        return state._replace(params=params, actor_optimizer=optimizer), metrics


def _actor_weights(params: Tree) -> Tree:
    return {"actor": weights_of(params["actor"]), "log_temperature": params["log_temperature"]}


def _critic_weights(params: Tree) -> Tree:
    return {name: weights_of(critic) for name, critic in params["critics"].items()}
