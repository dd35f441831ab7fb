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
from agents.types import Tree


class Head(abc.ABC):
    def distribution(self, outputs: Array) -> tuple[Array, Array]:
        """The atoms and the masses that `outputs` [..., n] stand for, each of the same shape."""
        return outputs, jnp.full_like(outputs, 1 / outputs.shape[-1])

    def value(self, outputs: Array) -> Array:
        """The mean return, [...]."""
        atoms, masses = self.distribution(outputs)
        return (atoms * masses).sum(axis=-1)

    def mix(self, atoms: Array, masses: Array, policy: Array) -> tuple[Array, Array]:
        """The return [batch, m] of a `policy` [batch, actions], from each [batch, actions, n]."""
        return atoms.reshape(len(policy), -1), (masses * policy[..., None]).reshape(len(policy), -1)

    @abc.abstractmethod
    def loss(self, outputs: Array, atoms: Array, masses: Array, levels: Tree = None) -> Array:
        """The loss of `outputs` [n] against a target [m]. Only IQN has `levels` [n]."""

    def error(self, outputs: Array, atoms: Array, masses: Array) -> Array:
        """What sets the example's priority."""
        return self.loss(outputs, atoms, masses)


@dataclasses.dataclass(frozen=True)
class Scalar(Head):
    config: QConfig

    def loss(self, outputs: Array, atoms: Array, masses: Array, levels: Tree = None) -> Array:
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

    def loss(self, outputs: Array, atoms: Array, masses: Array, levels: Tree = None) -> Array:
        return losses.categorical_loss(outputs, self.distribution(outputs)[0], atoms, masses)


class Quantile(Head):
    def loss(self, outputs: Array, atoms: Array, masses: Array, levels: Tree = None) -> Array:
        return losses.quantile_loss(outputs, atoms, masses, levels)

    def error(self, outputs: Array, atoms: Array, masses: Array) -> Array:
        return self.loss(outputs, atoms, masses) / len(outputs)


class ImplicitQuantile(Quantile):
    """The outputs are quantiles at levels that the network was given."""

    def mix(self, atoms: Array, masses: Array, policy: Array) -> tuple[Array, Array]:
        """Each quantile is averaged over the actions, as in M-IQN (Vieillard et al., 2020)."""
        return (atoms * policy[..., None]).sum(axis=1), masses[:, 0]

    def error(self, outputs: Array, atoms: Array, masses: Array) -> Array:
        return (masses[:, None] * jnp.abs(atoms[:, None] - outputs[None])).sum(axis=0).mean()


@dataclasses.dataclass(frozen=True)
class Rescaled(Head):
    """`inner` learns rescaled returns. Values and targets stay in the units of the rewards."""

    inner: Head

    def distribution(self, outputs: Array) -> tuple[Array, Array]:
        atoms, masses = self.inner.distribution(outputs)
        return losses.unscale(atoms), masses

    def mix(self, atoms: Array, masses: Array, policy: Array) -> tuple[Array, Array]:
        return self.inner.mix(atoms, masses, policy)

    def loss(self, outputs: Array, atoms: Array, masses: Array, levels: Tree = None) -> Array:
        return self.inner.loss(outputs, *self._target(atoms, masses), levels)

    def error(self, outputs: Array, atoms: Array, masses: Array) -> Array:
        return self.inner.error(outputs, *self._target(atoms, masses))

    def _target(self, atoms: Array, masses: Array) -> tuple[Array, Array]:
        if isinstance(self.inner, Scalar):
            # It learns the rescaled mean, which is not the mean of the rescaled atoms.
            atoms, masses = (atoms * masses).sum(keepdims=True), jnp.ones(1)
        return losses.rescale(atoms), masses


def make_head(config: QConfig) -> Head:
    return Rescaled(_plain_head(config)) if config.rescale_values else _plain_head(config)


def _plain_head(config: QConfig) -> Head:
    if config.is_implicit:
        return ImplicitQuantile()
    if isinstance(config, DQNConfig) and config.c51:
        return Categorical(config.min_value, config.max_value)
    if isinstance(config, DQNConfig) and config.quantile:
        return Quantile()
    return Scalar(config)
