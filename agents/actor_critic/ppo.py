"""Proximal policy optimisation (Schulman et al., 2017), for every kind of action.

`Rollouts` computes the λ-returns, from which the advantages follow (Schulman et al., 2016). It
bootstraps at a time limit, and gives a weight of 0 to the step that only resets.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from agents import actions, schedules
from agents.actor_critic.networks import ActorCritic
from agents.agent import Agent
from agents.observations import EnvSpec, mask_illegal
from agents.replay import Rollouts, Target
from agents.settings import Config, setting
from agents.specs import Bounded
from agents.types import Report, Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(Config):
    topic: ClassVar[str] = "PPO"

    network: str = setting(
        "mlp",
        "mlp gives the policy and the value two tanh layers each. The others are a shared "
        "convolutional torso.",
        choices=("mlp", "nature", "minatar"),
    )
    hidden_size: int = setting(64, "Units in a hidden layer.", at_least=1)
    learning_rate: float = setting(3e-4, "Adam's first step size.", above=0)
    learning_rate_end: float = setting(0.0, "Its last, as a fraction.", at_least=0, at_most=1)
    anneal_steps: int = setting(
        0, "Steps until then. 0 is the whole run.", at_least=0, whole_run=True
    )
    max_gradient_norm: float = setting(0.5, "Larger gradients are scaled to this norm.", above=0)
    rollout_length: int = setting(128, "Steps of each environment in a rollout.", at_least=1)
    epochs: int = setting(10, "Passes over each rollout.", at_least=1)
    batch_size: int = setting(64, "Steps in a minibatch.", at_least=2)
    discount: float = setting(0.99, "Discount for each step.", at_least=0, at_most=1)
    gae_lambda: float = setting(0.95, "The λ of the advantage estimate.", at_least=0, at_most=1)
    clip: float = setting(0.2, "How far the probability ratio may move from 1.", above=0)
    clip_value: bool = setting(False, "Also keep each value within `clip` of its old one.")
    value_weight: float = setting(0.5, "Weight of the value's squared error.", at_least=0)
    entropy_weight: float = setting(0.0, "Weight of the entropy bonus.", at_least=0)
    initial_deviation: float = setting(
        1.0, "Of a continuous action, where its bounds are ±1.", above=0
    )


class Gaussian(NamedTuple):
    """Independent normals, [batch, numbers], in units in which finite bounds are ±1.

    A draw is not clipped: only the environment gets it clipped.
    """

    spec: Bounded
    mean: Array
    log_deviation: Array

    def sample(self, key: Array) -> Array:
        noise = jax.random.normal(key, self.mean.shape)
        return actions.from_unit(self.spec, self.mean + jnp.exp(self.log_deviation) * noise)

    def mode(self) -> Array:
        return actions.as_sent(self.spec, actions.from_unit(self.spec, self.mean))

    def log_probability(self, action: Array) -> Array:
        z = (actions.to_unit(self.spec, action) - self.mean) * jnp.exp(-self.log_deviation)
        return (-0.5 * z**2 - self.log_deviation - 0.5 * np.log(2 * np.pi)).sum(axis=1)

    def entropy(self) -> Array:
        return (self.log_deviation + 0.5 * np.log(2 * np.pi * np.e)).sum(axis=1)


class Categoricals(NamedTuple):
    """An independent choice for each part of an action. `logits` has all parts side by side."""

    spec: actions.ActionSpec
    logits: Array

    def sample(self, key: Array) -> Array:
        return actions.argmax(self.spec, self.logits + jax.random.gumbel(key, self.logits.shape))

    def mode(self) -> Array:
        return actions.argmax(self.spec, self.logits)

    def log_probability(self, action: Array) -> Array:
        pairs = zip(self._log_pis(), action.reshape(len(action), -1).T, strict=True)
        return sum((jax.nn.one_hot(a, x.shape[1]) * x).sum(axis=1) for x, a in pairs)  # type: ignore[return-value]

    def entropy(self) -> Array:
        return sum(-(jnp.exp(x) * x).sum(axis=1) for x in self._log_pis())  # type: ignore[return-value]

    def _log_pis(self) -> list[Array]:
        return [jax.nn.log_softmax(x) for x in actions.parts(self.spec, self.logits)]


def clipped_gain(ratio: Array, advantage: Array, clip: float) -> Array:
    """min(ρA, clip(ρ, 1 − ε, 1 + ε) A), for the ratio ρ of new to old probabilities."""
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def clipped_error(value: Array, old: Array, target: Array, clip: float) -> Array:
    """The larger squared error: of the value, or of the value held within `clip` of the old one."""
    held = old + jnp.clip(value - old, -clip, clip)
    return jnp.maximum(jnp.square(value - target), jnp.square(held - target))


class Choice(NamedTuple):
    action: Array
    value: Array
    log_probability: Array


class State(NamedTuple):
    """`params` has the `network`'s, and for continuous actions the `log_deviation`."""

    params: dict[str, Tree]
    optimizer: Tree


class PPO(Agent):
    """To use another network, replace `network` after `__init__`, with one like `ActorCritic`."""

    fast_keys = True

    def __init__(self, config: PPOConfig, env: EnvSpec) -> None:
        self.config, self.env = config.checked_as(PPOConfig, "PPO"), env
        self.network: Any = ActorCritic(env, config.network, config.hidden_size)
        clip = optax.clip_by_global_norm(config.max_gradient_norm)
        self._adam = optax.chain(clip, optax.scale_by_adam(eps=1e-5))

    def init(self, key: Array, observation: Tree) -> State:
        params = {"network": self.network.init(key, observation)}
        if isinstance(self.env.action, Bounded):
            deviation = jnp.full(actions.width(self.env.action), self.config.initial_deviation)
            params["log_deviation"] = jnp.log(deviation.astype(jnp.float32))
        return State(params, self._adam.init(params))

    def memory(self) -> Rollouts:
        config = self.config
        return Rollouts(
            length=config.rollout_length,
            epochs=config.epochs,
            batch_size=config.batch_size,
            discount=config.discount,
            lambda_=config.gae_lambda,
            extras=True,
        )

    def distribution(
        self, params: Tree, observation: Tree
    ) -> tuple[Gaussian | Categoricals, Array]:
        """The policy, and each observation's value."""
        outputs, value = self.network.apply(params["network"], observation)
        if not isinstance(spec := self.env.action, Bounded):
            return Categoricals(spec, mask_illegal(outputs, observation)), value
        log_deviation = jnp.broadcast_to(params["log_deviation"], outputs.shape)
        return Gaussian(spec, outputs, log_deviation), value

    def act(self, state: State, key: Array, observation: Tree, step: Tree) -> Choice:
        pi, value = self.distribution(state.params, observation)
        action = pi.sample(key)
        return Choice(action, value, pi.log_probability(action))

    def policy(self, params: Tree, observation: Tree) -> Array:
        return self.distribution(params, observation)[0].mode()

    def loss(self, params: Tree, targets: Target, old: Choice) -> tuple[Array, dict[str, Array]]:
        """Of one minibatch, with its metrics."""
        config, (pi, value) = self.config, self.distribution(params, targets.observation)

        def mean(x: Array) -> Array:
            return (targets.weight * x).sum() / jnp.maximum(targets.weight.sum(), 1)

        advantage = targets.value - old.value
        advantage -= mean(advantage)
        advantage /= jnp.sqrt(mean(advantage**2)) + 1e-8
        log_ratio = targets.weight * (pi.log_probability(old.action) - old.log_probability)
        gain = mean(clipped_gain(jnp.exp(log_ratio), advantage, config.clip))
        clip = config.clip if config.clip_value else jnp.inf
        error, entropy = (
            mean(clipped_error(value, old.value, targets.value, clip)),
            mean(pi.entropy()),
        )
        loss = config.value_weight * error - gain - config.entropy_weight * entropy
        kl = mean(jnp.expm1(log_ratio) - log_ratio)
        return loss, {"loss": loss, "value_loss": error, "entropy": entropy, "kl": kl}

    def update(self, state: State, key: Array, batch: Tree, step: Tree) -> tuple[State, Report]:
        gradients, metrics = jax.grad(self.loss, has_aux=True)(state.params, *batch)
        direction, optimizer = self._adam.update(gradients, state.optimizer)
        change = optax.tree.scale(-self._learning_rate(step), direction)
        return State(optax.apply_updates(state.params, change), optimizer), Report(metrics)

    def metrics(self, state: State, step: Tree) -> dict[str, Tree]:
        return {"learning_rate": self._learning_rate(step)}

    def _learning_rate(self, step: Tree) -> Array:
        config = self.config
        falling = config.learning_rate, config.learning_rate_end, config.anneal_steps
        return schedules.learning_rate(*falling, step)
