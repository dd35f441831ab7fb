"""A policy that imitates demonstrations, as pure functions of its state."""

import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from agents import parallel, specs
from agents.sequence import pixels
from agents.sequence.config import SequenceConfig
from agents.sequence.network import STATISTICS, SequenceNetwork
from agents.sequence.tokenizer import Tokenizer
from agents.specs import IMAGE, INSTRUCTION, ActionSpec, ObservationSpec
from agents.types import Report, Steps, Tree

RT1_OBSERVATION: ObservationSpec = {
    IMAGE: specs.Array((256, 320, 3), "uint8"),
    INSTRUCTION: specs.Array((512,)),
}
RT1_ACTION: ActionSpec = {
    "terminate_episode": specs.OneHot(2),
    "world_vector": specs.Bounded((3,), -1, 1),
    "rotation_delta": specs.Bounded((3,), -math.pi / 2, math.pi / 2),
    "gripper_closedness_action": specs.Bounded((1,), -1, 1),
}


class State(NamedTuple):
    params: Tree
    optimizer: Tree
    updates: Array


class History(NamedTuple):
    """The tokens of each environment's last `length` frames, oldest first, and then zeros."""

    tokens: Array
    length: Array


class SequencePolicy:
    """Maps the last `config.window` observations to an action.

    Args:
        config: With a network of your own, only its window, bins, rounding and shifts matter.
        network: From `make_network`, or any three such functions.
        optimizer: Any of optax's.
        observation_spec: The fields that the network is given. An `image` is prepared for it.
        action_spec: The fields of an action, in the order of their tokens.
        axis_name: Under `jax.pmap` or `jax.shard_map`, the axis that shares a batch.
    """

    def __init__(
        self,
        config: SequenceConfig,
        network: SequenceNetwork,
        optimizer: optax.GradientTransformation,
        observation_spec: ObservationSpec = RT1_OBSERVATION,
        action_spec: ActionSpec = RT1_ACTION,
        axis_name: str | None = None,
    ) -> None:
        self.config, self.observation_spec = config, observation_spec
        self.tokenizer = Tokenizer(action_spec, config.bins, config.rounding)
        self._network, self._optimizer = SequenceNetwork(*network), optimizer
        self._axis_name = axis_name

    def init(self, key: Array) -> State:
        params = self._network.init(key, self._blank())
        return State(params, self._optimizer.init(_learned(params)), jnp.zeros((), jnp.int32))

    def initial_history(self, params: Tree, envs: int) -> History:
        tokens, _ = jax.eval_shape(self._network.encode, params, self._blank(), None)
        shape = (envs, self.config.window, *tokens.shape[1:])
        return History(jnp.zeros(shape, tokens.dtype), jnp.zeros(envs, jnp.int32))

    def act(
        self, params: Tree, history: History, observation: Tree, first: Tree
    ) -> tuple[dict[str, Array], History]:
        """The likeliest action in each environment. An episode begins where `first` [envs] is true.

        Only the new frame is encoded. The transformer runs afresh, once: when the window slides
        every position changes, so keys and values could not be kept.
        """
        window = self.config.window
        new, _ = self._network.encode(params, self._prepare(observation, axes=1), None)
        length = jnp.where(first, 0, history.length)
        now = jnp.minimum(length, window - 1)
        age = now[:, None] - np.arange(window)[None]

        def where(condition: Array, a: Array, b: Tree) -> Array:
            return jnp.where(jnp.expand_dims(condition, range(condition.ndim, a.ndim)), a, b)

        tokens = where(length == window, jnp.roll(history.tokens, -1, axis=1), history.tokens)
        tokens = where(age == 0, new[:, None], where(age > 0, tokens, 0))
        logits = where(age == 0, self._predict(params, tokens, None), 0).sum(axis=1)
        return self.tokenizer.decode(logits.argmax(axis=-1)), History(tokens, now + 1)

    def logits(self, params: Tree, observation: Tree) -> Array:
        """Of every step of whole windows: [batch, time, ...] to [batch, time, tokens, bins]."""
        return self._forward(params, self._prepare(observation, axes=2), None)[0]

    def update(self, state: State, key: Array, batch: Steps) -> tuple[State, Report]:
        """One gradient step on the cross-entropy of windows [batch, time, ...]."""
        specs.check_fields("action", batch.action, self.tokenizer.spec, axes=2)
        key, shift_key = jax.random.split(key)
        observation = self._shift(shift_key, self._prepare(batch.observation, axes=2))
        labels = self.tokenizer.encode(batch.action)

        def mean(x: Array) -> Array:
            total = jnp.where(batch.mask, x, 0).sum(), jnp.sum(batch.mask, dtype=jnp.float32)
            value, steps = parallel.mean(total, self._axis_name)
            return value / jnp.where(steps > 0, steps, 1)

        def loss_of(learned: Tree) -> tuple[Array, tuple[Tree, Report]]:
            logits, statistics = self._forward(state.params | learned, observation, key)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(axis=-1)
            metrics = {
                "loss": mean(losses),
                "token_accuracy": mean((logits.argmax(axis=-1) == labels).mean(axis=-1)),
                "clipped_share": mean(self.tokenizer.clipped(batch.action)),
            }
            return metrics["loss"], (statistics, Report(metrics, jnp.where(batch.mask, losses, 0)))

        learned = _learned(state.params)
        gradients, (statistics, report) = jax.grad(loss_of, has_aux=True)(learned)
        gradients, statistics = parallel.mean((gradients, statistics), self._axis_name)
        change, optimizer = self._optimizer.update(gradients, state.optimizer, learned)
        params = {**state.params, **optax.apply_updates(learned, change), **statistics}
        return State(params, optimizer, state.updates + 1), report

    def _forward(self, params: Tree, observation: Tree, key: Array | None) -> tuple[Array, Tree]:
        keys = (None, None) if key is None else jax.random.split(key)
        batch, time = jax.tree.leaves(observation)[0].shape[:2]
        chex.assert_scalar_in(time, 1, self.config.window)
        frames = jax.tree.map(lambda x: x.reshape(batch * time, *x.shape[2:]), observation)
        tokens, statistics = self._network.encode(params, frames, keys[0])
        tokens = tokens.reshape(batch, time, *tokens.shape[1:])
        return self._predict(params, tokens, keys[1]), statistics

    def _predict(self, params: Tree, tokens: Array, key: Array | None) -> Array:
        logits, sizes = self._network.predict(params, tokens, key), self.tokenizer.sizes
        chex.assert_shape(logits, (None, None, len(sizes), self.config.bins))
        # A discrete field has fewer values than there are bins.
        return jnp.where(np.arange(self.config.bins) < sizes[None, None, :, None], logits, -1e9)

    def _prepare(self, observation: Tree, axes: int) -> dict[str, Array]:
        specs.check_fields("observation", observation, self.observation_spec, axes)
        return {
            name: (pixels.unit_range if name == IMAGE else jnp.asarray)(observation[name])
            for name in self.observation_spec
        }

    def _shift(self, key: Array, observation: dict[str, Array]) -> dict[str, Array]:
        limits = self.config.shift_rows, self.config.shift_columns
        if IMAGE not in observation or not any(limits):
            return observation
        keys = jax.random.split(key, len(observation[IMAGE]))
        shift = jax.vmap(lambda key, frames: pixels.shift(key, frames, *limits))
        return observation | {IMAGE: shift(keys, observation[IMAGE])}

    def _blank(self) -> dict[str, Array]:
        blank = specs.blank(self.observation_spec, 1)
        return {k: jnp.asarray(x, jnp.float32 if k == IMAGE else None) for k, x in blank.items()}


def _learned(params: Tree) -> Tree:
    return {name: value for name, value in params.items() if name != STATISTICS}
