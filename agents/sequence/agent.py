"""A policy that imitates demonstrations, as pure functions of its state."""

import dataclasses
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
    """Maps the last `config.window` observations to an action, or to a chunk of them.

    Args:
        config: With a network of your own, only its window, chunk, bins, rounding and shifts
            matter.
        network: From `make_network`, or any three such functions.
        optimizer: Any of optax's.
        observation_spec: The fields that the network is given. Cameras (`image`, `image2` and so
            on) and `Standardized` fields are prepared for it.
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
        self._axis_name, self._cameras = axis_name, specs.cameras(observation_spec)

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

        A field is [envs, ...], or with an `action_chunk` above 1 [envs, chunk, ...].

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
        chosen = self.choose(logits)
        chosen = chosen[:, 0] if self.config.action_chunk == 1 else chosen
        return self.tokenizer.decode(chosen), History(tokens, now + 1)

    def choose(self, logits: Array) -> Array:
        """The likeliest tokens: [..., chunk × tokens, bins] to [..., chunk, tokens]."""
        return logits.argmax(axis=-1).reshape(*logits.shape[:-2], self.config.action_chunk, -1)

    def logits(self, params: Tree, observation: Tree) -> Array:
        """Of whole windows: [batch, time, ...] to [batch, time, chunk × tokens, bins]."""
        return self._forward(params, self._prepare(observation, axes=2), None)[0]

    def update(self, state: State, key: Array, batch: Steps) -> tuple[State, Report]:
        """One gradient step on the cross-entropy of windows [batch, time, ...].

        The actions and the mask go on for `action_chunk - 1` steps after the last observation.
        """
        specs.check_fields("action", batch.action, self.tokenizer.spec, axes=2)
        key, shift_key = jax.random.split(key)
        observation = self._shift(shift_key, self._prepare(batch.observation, axes=2))
        time, chunk = jax.tree.leaves(observation)[0].shape[1], self.config.action_chunk
        chex.assert_shape(batch.mask, (None, time + chunk - 1))
        ahead = np.arange(time)[:, None] + np.arange(chunk)[None]
        labels = self.tokenizer.encode(batch.action)[:, ahead]
        now = batch.mask[:, :time]
        counted = batch.mask[:, ahead] & now[..., None]

        def mean(x: Array, mask: Array = counted) -> Array:
            total = jnp.where(mask, x, 0).sum(), jnp.sum(mask, dtype=jnp.float32)
            value, steps = parallel.mean(total, self._axis_name)
            return value / jnp.where(steps > 0, steps, 1)

        def loss_of(learned: Tree) -> tuple[Array, tuple[Tree, Report]]:
            logits, statistics = self._forward(state.params | learned, observation, key)
            logits = logits.reshape(*labels.shape, -1)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(axis=-1)
            metrics = {
                "loss": mean(losses),
                "token_accuracy": mean((logits.argmax(axis=-1) == labels).mean(axis=-1)),
                "clipped_share": mean(self.tokenizer.clipped(batch.action)[:, :time], now),
            }
            errors = jnp.where(counted, losses, 0).mean(axis=-1)
            return metrics["loss"], (statistics, Report(metrics, errors))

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
        logits = self._network.predict(params, tokens, key)
        sizes = np.tile(self.tokenizer.sizes, self.config.action_chunk)
        chex.assert_shape(logits, (None, None, len(sizes), self.config.bins))
        # A discrete field has fewer values than there are bins.
        return jnp.where(np.arange(self.config.bins) < sizes[None, None, :, None], logits, -1e9)

    def _prepare(self, observation: Tree, axes: int) -> dict[str, Array]:
        spec, size = dict(self.observation_spec), self.config.image_size
        for name in self._cameras:
            # A loader may have resized the frames already, as the network would.
            if np.shape(observation.get(name))[axes:-1] == (size, size):
                shape = size, size, spec[name].shape[2]
                spec[name] = dataclasses.replace(spec[name], shape=shape)
        specs.check_fields("observation", observation, spec, axes)
        prepared = {}
        for name, field in spec.items():
            x = (pixels.unit_range if name in self._cameras else jnp.asarray)(observation[name])
            if isinstance(field, specs.Standardized):
                scale = np.array([field.mean, field.deviation], np.float32)
                mean, deviation = np.expand_dims(scale, tuple(range(1, axes + 1)))
                x = (x - mean) / deviation
            prepared[name] = x
        return prepared

    def _shift(self, key: Array, observation: dict[str, Array]) -> dict[str, Array]:
        limits, shifted = np.array([self.config.shift_rows, self.config.shift_columns]), {}
        for index, name in enumerate(self._cameras if limits.any() else ()):
            frames = observation[name]
            # The limits are in pixels of the camera, and these frames may be smaller.
            scaled = np.ceil(limits * frames.shape[2:4] / self.observation_spec[name].shape[:2])
            keys = jax.random.split(jax.random.fold_in(key, index) if index else key, len(frames))
            shift = jax.vmap(pixels.shift, (0, 0, None, None))
            shifted[name] = shift(keys, frames, *map(int, scaled))
        return observation | shifted

    def _blank(self) -> dict[str, Array]:
        return {
            name: jnp.asarray(x, jnp.float32 if name in self._cameras else None)
            for name, x in specs.blank(self.observation_spec, 1).items()
        }


def _learned(params: Tree) -> Tree:
    return {name: value for name, value in params.items() if name != STATISTICS}
