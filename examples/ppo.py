"""PPO for discrete actions (Schulman et al., 2017), as an agent of one's own.

python ppo.py --env=CartPole-v1 --workdir=runs/ppo
"""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from agents.agent import Agent
from agents.observations import EnvSpec, mask_illegal
from agents.replay import Rollouts
from agents.settings import Config, setting
from agents.types import Report
from experiments.runs import Experiment


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(Config):
    hidden_size: int = setting(64, "Units in a hidden layer.", at_least=1)
    learning_rate: float = setting(1e-3, "Adam's first step size.", above=0)
    anneal_steps: int = setting(0, "Steps until that is 0. 0 is the whole run.", whole_run=True)
    rollout_length: int = setting(32, "Steps of each environment in a rollout.", at_least=1)
    epochs: int = setting(8, "Passes over each rollout.", at_least=1)
    batch_size: int = setting(128, "Steps in a minibatch.", at_least=1)
    discount: float = setting(0.98, "Discount for each step.", at_least=0, at_most=1)
    gae_lambda: float = setting(0.9, "The λ of the advantage estimate.", at_least=0, at_most=1)
    clip: float = setting(0.2, "How far the probability ratio may move from 1.", above=0)
    entropy_weight: float = setting(0.01, "Weight of the entropy bonus.", at_least=0)


class ActorCritic(nn.Module):
    env: EnvSpec
    width: int

    @nn.compact
    def __call__(self, observation):
        def mlp(outputs, gain):
            x = self.env.flatten(observation)
            for _ in range(2):
                x = nn.tanh(nn.Dense(self.width, kernel_init=nn.initializers.orthogonal(2**0.5))(x))
            return nn.Dense(outputs, kernel_init=nn.initializers.orthogonal(gain))(x)

        return mask_illegal(mlp(self.env.num_actions, 0.01), observation), mlp(1, 1.0)[:, 0]


class State(NamedTuple):
    params: Any
    optimizer: Any


class Choice(NamedTuple):
    """The memory keeps all three, and computes returns from `value`."""

    action: jax.Array
    value: jax.Array
    log_probability: jax.Array


def log_probability(logits, action):
    return -optax.softmax_cross_entropy_with_integer_labels(logits, action)


class PPO(Agent):
    def __init__(self, config: PPOConfig, env: EnvSpec):
        self.config, self.network = config, ActorCritic(env, config.hidden_size)
        self.rate = optax.linear_schedule(config.learning_rate, 0, config.anneal_steps)
        self.adam = optax.chain(optax.clip_by_global_norm(0.5), optax.scale_by_adam(eps=1e-5))

    def init(self, key, observation):
        params = self.network.init(key, observation)
        return State(params, self.adam.init(params))

    def memory(self):
        config = self.config
        return Rollouts(
            length=config.rollout_length,
            epochs=config.epochs,
            batch_size=config.batch_size,
            discount=config.discount,
            lambda_=config.gae_lambda,
            extras=True,
        )

    def act(self, state, key, observation, step):
        logits, value = self.network.apply(state.params, observation)
        action = jax.random.categorical(key, logits)
        return Choice(action, value, log_probability(logits, action))

    def policy(self, params, observation):
        return self.network.apply(params, observation)[0].argmax(axis=1)

    def update(self, state, key, batch, step):
        config, (targets, old) = self.config, batch

        def mean(x):
            """The step that ends an episode leads nowhere, and has a weight of 0."""
            return (targets.weight * x).sum() / jnp.maximum(targets.weight.sum(), 1)

        advantage = targets.value - old.value
        advantage -= mean(advantage)
        advantage /= jnp.sqrt(mean(advantage**2)) + 1e-8

        def loss_of(params):
            logits, value = self.network.apply(params, targets.observation)
            ratio = jnp.exp(log_probability(logits, old.action) - old.log_probability)
            clipped = jnp.clip(ratio, 1 - config.clip, 1 + config.clip)
            gain = mean(jnp.minimum(ratio * advantage, clipped * advantage))
            entropy = mean(-(jax.nn.softmax(logits) * jax.nn.log_softmax(logits)).sum(axis=1))
            value_loss = mean(optax.l2_loss(value, targets.value))
            loss = value_loss - gain - config.entropy_weight * entropy
            return loss, {"loss": loss, "value_loss": value_loss, "entropy": entropy}

        gradients, metrics = jax.grad(loss_of, has_aux=True)(state.params)
        direction, optimizer = self.adam.update(gradients, state.optimizer)
        params = optax.apply_updates(state.params, optax.tree.scale(-self.rate(step), direction))
        return State(params, optimizer), Report(metrics)

    def metrics(self, state, step):
        return {"learning_rate": self.rate(step)}


EXPERIMENT = Experiment(
    "ppo", config=PPOConfig(), make_agent=PPO, defaults={"total_steps": 150_000}
)

if __name__ == "__main__":
    EXPERIMENT.main()
