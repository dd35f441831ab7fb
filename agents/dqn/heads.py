"""What a network's outputs for an action mean: its value, or a distribution of returns.

Every head describes a return as masses at atoms. So a target is built the same way for all of them,
and double, n-step and Munchausen targets combine with each.
"""

import abc
import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from agents.dqn import losses
from agents.dqn.config import DQNConfig, QConfig


class Head(abc.ABC):
    def distribution(self, outputs: Array) -> tuple[Array, Array]:
        """The atoms and the masses that `outputs` [..., n] stand for, each of the same shape."""
        return outputs, jnp.full_like(outputs, 1 / outputs.shape[-1])

    def value(self, outputs: Array) -> Array:
        """The mean return, [...]."""
        atoms, masses = self.distribution(outputs)
        return (atoms * masses).sum(axis=-1)

    @abc.abstractmethod
    def loss(self, outputs: Array, atoms: Array, masses: Array) -> Array:
        """The loss of `outputs` [n] against a target [m]."""

    def error(self, outputs: Array, atoms: Array, masses: Array) -> Array:
        """What sets the example's priority."""
        return self.loss(outputs, atoms, masses)


@dataclasses.dataclass(frozen=True)
class Scalar(Head):
    config: QConfig

    def loss(self, outputs: Array, atoms: Array, masses: Array) -> Array:
        return losses.td_loss((atoms * masses).sum() - outputs[0], self.config.huber)

    def error(self, outputs: Array, atoms: Array, masses: Array) -> Array:
        return jnp.abs((atoms * masses).sum() - outputs[0])


@dataclasses.dataclass(frozen=True)
class Categorical(Head):
    min_value: float
    max_value: float

    def distribution(self, outputs: Array) -> tuple[Array, Array]:
        support = jnp.linspace(self.min_value, self.max_value, outputs.shape[-1])
        return jnp.broadcast_to(support, outputs.shape), jax.nn.softmax(outputs)

    def loss(self, outputs: Array, atoms: Array, masses: Array) -> Array:
        return losses.categorical_loss(outputs, self.distribution(outputs)[0], atoms, masses)


class Quantile(Head):
    def loss(self, outputs: Array, atoms: Array, masses: Array) -> Array:
        return losses.quantile_loss(outputs, atoms, masses)

    def error(self, outputs: Array, atoms: Array, masses: Array) -> Array:
        return self.loss(outputs, atoms, masses) / len(outputs)


def make_head(config: QConfig) -> Head:
    if isinstance(config, DQNConfig) and config.c51:
        return Categorical(config.min_value, config.max_value)
    if isinstance(config, DQNConfig) and config.quantile:
        return Quantile()
    return Scalar(config)
