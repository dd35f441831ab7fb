"""The Decision Transformer (Chen et al., 2021): imitation, given the return that is to come.

A step is three tokens: the return still to come, the observation, and the action. The action is
predicted at the observation's token, from those of the last few steps.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from agents import actions
from agents.agent import RecurrentAgent
from agents.dqn.config import TORSOS, NetworkConfig, OptimizerConfig
from agents.dqn.networks import QNetwork
from agents.dqn.optimizer import Optimizer
from agents.observations import EnvSpec
from agents.offline import imitation
from agents.offline.model import Fitted
from agents.replay import Window, Windows
from agents.sequence.transformer import Layer
from agents.sequence.weights import randomize
from agents.settings import InputError, setting
from agents.types import Context, Decision, Report, Tree

_FROM_DATA = " A run takes it from its data."


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecisionTransformerConfig(OptimizerConfig):
    topic: ClassVar[str] = "The Decision Transformer"

    network: str = setting("mlp", "The torso that encodes an observation.", choices=TORSOS)
    batch_size: int = setting(64, "Windows in an update.", at_least=1, at_most=65_536)
    window: int = setting(20, "Steps that the transformer sees.", at_least=1, at_most=1000)
    width: int = setting(128, "The size of a token.", at_least=1, at_most=16_384)
    layers: int = setting(3, "The transformer's layers.", at_least=1, at_most=100)
    heads: int = setting(1, "Attention heads in each layer.", at_least=1, at_most=256)
    dropout: float = setting(0.1, "The dropout rate in training.", at_least=0, below=1)
    target_return: float = setting(
        0.0, "The return that evaluation asks for. By default the best in a run's data."
    )
    return_scale: float = setting(1.0, "Returns are divided by this." + _FROM_DATA, above=0)
    time_scale: float = setting(
        1000.0, "An episode's steps so far are divided by this." + _FROM_DATA, above=0
    )

    def check(self) -> None:
        if self.width % self.heads:
            raise InputError(f"`width={self.width}` must be a multiple of `heads={self.heads}`.")


class _Network(nn.Module):
    config: DecisionTransformerConfig
    env: EnvSpec

    def setup(self) -> None:
        config, width = self.config, self.config.width
        torso = NetworkConfig(network=config.network, hidden_size=width)
        self.encoder = QNetwork(torso, dataclasses.replace(self.env, num_actions=width))
        self.embed_return, self.embed_action = nn.Dense(width), nn.Dense(width)
        self.positions = self.param("positions", nn.initializers.zeros, (3 * config.window, width))
        shape = width, config.heads, width // config.heads, config.dropout
        self.layers = [Layer(*shape, swiglu=True) for _ in range(config.layers)]
        self.norm, self.output = nn.LayerNorm(), nn.Dense(actions.width(self.env.action))

    def tokens(self, return_to_go: Array, time: Array, observation: Tree, previous: Array) -> Array:
        """Of a batch of single steps: the action before, the return and the observation."""
        config = self.config
        goal = jnp.stack([return_to_go / config.return_scale, time / config.time_scale], axis=1)
        parts = self.embed_action(previous), self.embed_return(goal)
        return jnp.tanh(jnp.stack([*parts, self.encoder(observation)[..., 0]], axis=1))

    def predict(self, tokens: Array, train: bool = False) -> Array:
        """From [batch, window, 3, width] to each step's outputs, [batch, window, outputs]."""
        x = tokens.reshape(tokens.shape[0], *self.positions.shape) + self.positions[None]
        for layer in self.layers:
            x = layer(x, train)
        return self.output(self.norm(x.reshape(tokens.shape)[:, :, 2]))

    def __call__(self, batch: Window, train: bool = False) -> Array:
        """The outputs of all the steps, [batch × window, outputs]."""
        steps, lead = jax.tree.map(_merged, batch), batch.mask.shape
        taken = imitation.as_input(self.env.action, steps.action).reshape(*lead, -1)
        previous = _merged(jnp.pad(taken[:, :-1], ((0, 0), (1, 0), (0, 0))))
        tokens = self.tokens(steps.return_to_go, steps.time, steps.observation, previous)
        return _merged(self.predict(tokens.reshape(*lead, 3, -1), train))

    def act(self, past: Array, place: Array, *step: Tree) -> tuple[Array, Array]:
        """The outputs of a step that is put at `place` in the `past`, and the new past."""
        is_here = (jnp.arange(self.config.window)[None] == place[:, None])[..., None]
        tokens = jnp.where(is_here[..., None], self.tokens(*step)[:, None], past)
        # As in training, no action comes before a window's first step.
        nothing = jnp.tanh(self.embed_action(jnp.zeros_like(step[-1])))
        is_lead = jnp.arange(3 * self.config.window).reshape(1, -1, 3, 1) == 0
        outputs = self.predict(jnp.where(is_lead, nothing[:, None, None], tokens))
        return jnp.where(is_here, outputs, 0).sum(axis=1), tokens


class Carry(NamedTuple):
    """The latest steps' tokens, oldest first, and the episode's steps and rewards so far."""

    tokens: Array
    time: Array
    earned: Array


class DecisionTransformer(RecurrentAgent):
    """For actions of any kind. Its policy takes `target_return`, the return of a whole episode."""

    def __init__(self, config: DecisionTransformerConfig, env: EnvSpec) -> None:
        self.config = config.checked_as(DecisionTransformerConfig, "DecisionTransformer")
        self.env, self._network, self._optimizer = env, _Network(config, env), Optimizer(config)

    def init(self, key: Array, observation: Tree) -> Fitted:
        (key, other), size = jax.random.split(key), len(jax.tree.leaves(observation)[0])
        past, time, earned = self.initial_carry(size)
        step = earned, time, observation, jnp.zeros((size, actions.width(self.env.action)))
        weights = self._network.init(key, past, time, *step, method="act")["params"]
        layers = {name: x for name, x in weights.items() if name.startswith("layers")}
        params = {"params": weights | randomize(other, layers)}
        return Fitted(params, self._optimizer.init(params), jnp.int32(0))

    def memory(self) -> Windows:
        config = self.config
        return Windows(capacity=1_000_000, batch_size=config.batch_size, length=config.window)

    def update(self, state: Fitted, key: Array, batch: Window, step: Tree) -> tuple[Fitted, Report]:
        def loss_of(params: Tree) -> Array:
            outputs: Tree = self._network.apply(params, batch, True, rngs={"dropout": key})
            each = imitation.loss(self.env.action, outputs, _merged(batch.action))
            return jnp.where(batch.mask.ravel(), each, 0).sum() / jnp.maximum(batch.mask.sum(), 1)

        loss, gradients = jax.value_and_grad(loss_of)(state.params)
        return self._optimizer.step(state, gradients, step), Report({"loss": loss})

    def tasks(self) -> dict[str, dict[str, Tree]]:
        return {"target_return": {"target_return": jnp.float32(self.config.target_return)}}

    def initial_carry(self, batch_size: int) -> Carry:
        tokens = jnp.zeros((batch_size, self.config.window, 3, self.config.width))
        return Carry(tokens, jnp.zeros(batch_size, jnp.int32), jnp.zeros(batch_size))

    def policy(  # type: ignore[override]
        self, params: Tree, observation: Tree, context: Context, target_return: Array
    ) -> tuple[Array, Carry]:
        (past, time, earned), window = context.carry, self.config.window
        earned += context.reward
        shifted = jnp.concatenate([past[:, 1:], past[:, :1]], axis=1)
        past = jnp.where((time >= window)[:, None, None, None], shifted, past)
        previous = imitation.as_input(self.env.action, context.action)
        step = target_return - earned, time, observation, previous
        place = jnp.minimum(time, window - 1)
        outputs, tokens = self._network.apply(params, past, place, *step, method="act")
        action = imitation.chosen(self.env.action, outputs, observation)
        return action, Carry(tokens, time + 1, earned)  # type: ignore[arg-type]

    def act(
        self, state: Fitted, key: Array, observation: Tree, step: Tree, context: Context
    ) -> tuple[Decision, Carry]:
        target = jnp.full(len(context.first), self.config.target_return)
        action, carry = self.policy(state.params, observation, context, target)
        return Decision(action), carry

    def metrics(self, state: Fitted, step: Tree) -> dict[str, Tree]:
        return self._optimizer.metrics(step, state.updates)


def _merged(x: Array) -> Array:
    """With its first two axes as one."""
    return x.reshape(-1, *x.shape[2:])
