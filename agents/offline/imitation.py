"""A policy's outputs, [batch, width], as actions of any kind, and their loss against the data's."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from agents import actions
from agents.observations import mask_illegal
from agents.specs import Bounded
from agents.types import Tree


def chosen(spec: actions.ActionSpec, outputs: Array, observation: Tree) -> Array:
    """The most likely legal actions."""
    if isinstance(spec, Bounded):
        return actions.as_sent(spec, actions.from_unit(spec, _means(spec, outputs)))
    return actions.argmax(spec, mask_illegal(outputs, observation))


def loss(spec: actions.ActionSpec, outputs: Array, action: Array) -> Array:
    """−log π(a|s) up to a constant, [batch]: of a softmax, or of a Gaussian of fixed variance."""
    if isinstance(spec, Bounded):
        return jnp.square(_means(spec, outputs) - actions.to_unit(spec, action)).sum(axis=1)
    losses = [
        optax.softmax_cross_entropy_with_integer_labels(logits, label)
        for logits, label in zip(actions.parts(spec, outputs), _columns(action), strict=True)
    ]
    return jnp.stack(losses).sum(axis=0)


def as_input(spec: actions.ActionSpec, action: Array) -> Array:
    """Actions for a dense layer, [batch, width]: one-hot, or with their bounds at ±1."""
    if isinstance(spec, Bounded):
        return actions.to_unit(spec, action)
    blanks = actions.parts(spec, jnp.zeros((1, actions.width(spec))))
    pairs = zip(_columns(action), blanks, strict=True)
    return jnp.concatenate([jax.nn.one_hot(x, blank.shape[1]) for x, blank in pairs], axis=1)


def _means(spec: Bounded, outputs: Array) -> Array:
    return jnp.where(actions.has_range(spec).reshape(1, -1), jnp.tanh(outputs), outputs)


def _columns(action: Array) -> list[Array]:
    return [action] if action.ndim == 1 else [action[:, part] for part in range(action.shape[1])]
