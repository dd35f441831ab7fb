"""The recurrent Q-network: any built-in torso, then a cell, then a head."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from agents.dqn.config import RecurrenceConfig
from agents.dqn.networks import QNetwork
from agents.observations import EnvSpec
from agents.recurrent import cells
from agents.recurrent.config import R2D2Config
from agents.types import Context, Tree


class RecurrentNetwork(NamedTuple):
    """Its functions take observations and a `Context` that are [time, batch, ...].

    The context's `carry` has no time axis: it is the state before the first step. The network must
    start afresh wherever `first` is true.

    Attributes:
        init: (key, observations, context) to parameters.
        apply: (parameters, observations, context) to [time, batch, actions], and the last carry.
        initial_carry: From a batch size to the state at the start of an episode.
        observe: As `Network.observe`. Its observations have no time axis.
    """

    init: Callable[..., Tree]
    apply: Callable[..., tuple[Array, Tree]]
    initial_carry: Callable[[int], Tree]
    observe: Callable[..., Tree] | None = None


def make_network(config: RecurrenceConfig, env: EnvSpec) -> RecurrentNetwork:
    """The network that an `R2D2Config` or a `PQNConfig` describes.

    After the torso and a hidden layer, R2D2's has an LSTM that also sees the previous action and
    the tanh of its reward. PQN's has a GRU that sees the action. The head is one linear layer, or
    with `dueling` two streams that each have a hidden layer.
    """
    module = _Network(config, env)
    arrays = (2 if isinstance(config, R2D2Config) else 1) if config.recurrent else 0

    def initial_carry(batch_size: int) -> Tree:
        return tuple(jnp.zeros((batch_size, config.hidden_size)) for _ in range(arrays))

    def apply(params: Tree, observation: Tree, context: Context) -> Tree:
        encode = functools.partial(module.apply, params, method="encode")
        if len(context.first) > 1 and config.network == "impala" and env.cpu_kernels:
            # The activations of a whole batch take gigabytes. Those of one step are recomputed.
            x = jax.lax.map(jax.checkpoint(encode), observation)
        else:
            x = _over_time(encode, observation)
        return module.apply(params, x, context, method="decode")

    def observe(params: Tree, observation: Tree) -> Tree:
        return params | module.apply(params, observation, method="encode", mutable="statistics")[1]

    observes = config.subtract_background
    return RecurrentNetwork(module.init, apply, initial_carry, observe if observes else None)


class _Network(nn.Module):
    """The layers' names are part of the checkpoint format."""

    config: RecurrenceConfig
    env: EnvSpec

    def setup(self) -> None:
        config = self.config
        self.torso, self.head = _Torso(config, self.env), _Head(config, self.env)
        if config.recurrent:
            cell = cells.LSTM if isinstance(config, R2D2Config) else cells.GRU
            self.cell = cell(config.forget_bias)

    def __call__(self, observation: Tree, context: Context) -> tuple[Array, Tree]:
        return self.decode(_over_time(self.encode, observation), context)

    def encode(self, observation: Tree) -> Array:
        return self.torso(observation)

    def decode(self, x: Array, context: Context) -> tuple[Array, Tree]:
        carry = context.carry
        if self.config.recurrent:
            inputs = [x, jax.nn.one_hot(context.action, self.env.num_actions)]
            if isinstance(self.config, R2D2Config):
                inputs.append(jnp.tanh(context.reward)[..., None])
            x, carry = self.cell(carry, jnp.concatenate(inputs, axis=2), context.first)
        return _over_time(self.head, x), carry


def _over_time(function: Callable[[Tree], Any], inputs: Tree) -> Array:
    """Applies a function of a batch to `inputs` [time, batch, ...], in one call."""
    time, batch = jax.tree.leaves(inputs)[0].shape[:2]
    result = function(jax.tree.map(lambda x: x.reshape(time * batch, *x.shape[2:]), inputs))
    return result.reshape(time, batch, *result.shape[1:])


class _Torso(QNetwork):
    """The built-in network up to its hidden layer."""

    @nn.nowrap
    def _head(self, x: Array, rows: int = 1) -> Array:
        x = self._dense(self.config.hidden_size, "hidden")(x)
        return self._activate(x, "hidden").astype(jnp.float32)


class _Head(QNetwork):
    @nn.compact
    def __call__(self, x: Array, levels: Array | None = None) -> Array:
        if self.config.dueling:
            return self._head(x).squeeze(2)
        return nn.Dense(self.env.num_actions, name="output")(x)
