"""DQN's network and optimiser, as one thing that learns any loss of its outputs."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from agents.dqn.config import NetworkConfig, OptimizerConfig
from agents.dqn.networks import make_network
from agents.dqn.optimizer import Optimizer
from agents.networks.modules import weights_of, with_weights
from agents.observations import EnvSpec
from agents.settings import setting
from agents.types import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(OptimizerConfig, NetworkConfig):
    batch_size: int = setting(256, "Examples in an update.", at_least=1, at_most=65_536)


class Fitted(NamedTuple):
    params: Tree
    optimizer: Tree
    updates: Array


class Model:
    """From observations like `env`'s to [batch, outputs]."""

    def __init__(self, config: ModelConfig, env: EnvSpec, outputs: int) -> None:
        self._network = make_network(config, dataclasses.replace(env, num_actions=outputs))
        self.optimizer = Optimizer(config)

    def init(self, key: Array, observation: Tree) -> Fitted:
        return self.starting_from(self._network.init(key, observation))

    def starting_from(self, params: Tree) -> Fitted:
        return Fitted(params, self.optimizer.init(params), jnp.int32(0))

    def __call__(self, params: Tree, observation: Tree, key: Array | None = None) -> Array:
        return self._network.apply(params, observation, key)[..., 0]

    def fit(
        self, state: Fitted, key: Array, seen: Tree, loss: Callable[[Array], Array], step: Tree
    ) -> tuple[Fitted, Array]:
        """One gradient step on the mean `loss` of the outputs at `seen`, and that mean."""

        def mean_loss(weights: Tree) -> Array:
            return loss(self(with_weights(state.params, weights), seen, key)).mean()

        value, gradients = jax.value_and_grad(mean_loss)(weights_of(state.params))
        statistics = state.params, self._network.observe, seen
        return self.optimizer.step(state, gradients, step, *statistics), value
