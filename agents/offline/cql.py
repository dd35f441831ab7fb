"""Conservative Q-learning (Kumar et al., 2020): DQN or SAC, and a penalty on unseen actions."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents import actions
from agents.actor_critic import SAC, SACConfig
from agents.dqn import DQN, DQNConfig, LossInputs
from agents.networks.modules import AnyNetwork
from agents.observations import mask_illegal
from agents.settings import setting
from agents.types import Tree

_WEIGHT = "α: the weight of the penalty on actions that are not in the data. 0 turns it off."


@dataclasses.dataclass(frozen=True, kw_only=True)
class CQLConfig(DQNConfig):
    topic: ClassVar[str] = "CQL"

    conservative_weight: float = setting(1.0, _WEIGHT, at_least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContinuousCQLConfig(SACConfig):
    topic: ClassVar[str] = "CQL"

    conservative_weight: float = setting(5.0, _WEIGHT, at_least=0)
    sampled_actions: int = setting(
        10,
        "For continuous actions: those that the penalty draws from each of its three sources.",
        at_least=1,
        at_most=1000,
    )


def conservative_gap(q_any: Array, q_taken: Array) -> Array:
    """log Σₐ exp Q(s, a) − Q(s, the data's action). The sum is over the last axis of `q_any`."""
    return jax.nn.logsumexp(q_any, axis=-1) - q_taken


class CQL(DQN):
    """For one discrete action. α goes with the loss's scale: a quantile loss is a sum."""

    config_class = CQLConfig

    def __init__(self, config: CQLConfig, network: AnyNetwork) -> None:
        super().__init__(config, network, loss=self.loss)

    def loss(self, inputs: LossInputs) -> tuple[Array, dict[str, Array]]:
        gap = conservative_gap(mask_illegal(inputs.q_values, inputs.batch.observation), inputs.q)
        return inputs.default_loss + self.config.conservative_weight * gap, {"gap": gap}

    def metrics(self, state: Tree, step: Tree) -> dict[str, Tree]:
        return {name: x for name, x in super().metrics(state, step).items() if name != "epsilon"}


class ContinuousCQL(SAC):
    """The sum over actions is an integral, which importance sampling estimates."""

    def critic_penalty(
        self, params: Tree, key: Array, seen_tm1: Array, seen_t: Array, q_tm1: Array
    ) -> Array:
        """Actions are drawn uniformly, from π(s) and from π(s′)."""
        config: Tree = self.config
        count, width = config.sampled_actions, actions.width(self.env.action)
        keys = jax.random.split(key)
        seen = jnp.tile(jnp.concatenate([seen_tm1, seen_t]), (count, 1))
        drawn, log_pi, _ = jax.lax.stop_gradient(self.sample(params["actor"], keys[0], seen))
        uniform = jax.random.uniform(keys[1], (len(seen) // 2, width), minval=-1)
        log_density = jnp.concatenate([log_pi, jnp.full(len(uniform), -width * np.log(2))])
        pairs = [jnp.tile(seen_tm1, (3 * count, 1)), jnp.concatenate([drawn, uniform])]
        q = self.critic_values(params["critics"], jnp.concatenate(pairs, axis=1))[0]
        weighted = (q - log_density[None] - np.log(3 * count)).reshape(2, 3 * count, -1)
        gaps = conservative_gap(weighted.swapaxes(1, 2), q_tm1)
        return config.conservative_weight * gaps.sum(axis=0).mean()
