"""Actions as rows of whole numbers, and back."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.settings import InputError, choose
from agents.specs import ActionSpec, Bounded, Discrete, OneHot
from agents.types import Tree


class Tokenizer:
    """A token for each number of an action, and one for each one-hot field, in the spec's order.

    >>> tokenizer = Tokenizer({"move": Bounded((2,), -1, 1), "grip": Discrete(2)}, bins=4)
    >>> tokens = tokenizer.encode({"move": np.array([-1, 0.3]), "grip": np.array(1)})
    >>> tokens.tolist(), tokenizer.decode(tokens)["move"].tolist()
    ([0, 2, 1], [-0.75, 0.25])

    Attributes:
        sizes: How many values each token can take, [tokens].
    """

    def __init__(self, spec: ActionSpec, bins: int = 256, rounding: str = "centre") -> None:
        """`rounding="original"` is RT-1's: `bins - 1` intervals, decoded to their lower edges."""
        self.spec = dict(spec)
        centred = choose("rounding", rounding, ("centre", "original")) == "centre"
        self._bins, self._intervals, self._offset = bins, bins - (not centred), 0.5 * centred
        sizes: list[int] = []
        self._places = {}
        for name, field in self.spec.items():
            size = bins if isinstance(field, Bounded) else field.count
            if size > bins:
                raise InputError(f"The action {name} has {size} values. Raise `bins` to that.")
            start = len(sizes)
            sizes += [size] * (1 if isinstance(field, OneHot) else math.prod(field.shape))
            self._places[name] = slice(start, len(sizes))
        self.sizes = np.array(sizes)

    def encode(self, action: Mapping[str, Tree]) -> Array:
        """Tokens, [..., tokens]. Values beyond their bounds are clipped."""
        tokens = []
        for name, field in self.spec.items():
            value = _flat(action[name], field.shape)
            if isinstance(field, OneHot):
                tokens.append(value.argmax(axis=-1, keepdims=True))
                continue
            low, high = _bounds(field, value.ndim)
            above = jnp.clip(value, low, high) - low
            if isinstance(field, Bounded):
                share = above / np.where(high > low, high - low, 1)
                above = jnp.minimum(share * self._intervals, self._bins - 1)
            tokens.append(above)
        return jnp.concatenate([each.astype(jnp.int32) for each in tokens], axis=-1)

    def decode(self, tokens: Array) -> dict[str, Array]:
        action = {}
        for name, field in self.spec.items():
            own = tokens[..., self._places[name]]
            if isinstance(field, OneHot):
                value = jax.nn.one_hot(own[..., 0], field.count, dtype=jnp.int32)
            elif isinstance(field, Discrete):
                value = own + field.start
            else:
                low, high = _bounds(field, own.ndim)
                value = (own + self._offset) / self._intervals * (high - low) + low
            action[name] = value.reshape((*tokens.shape[:-1], *field.shape))
        return action

    def clipped(self, action: Mapping[str, Tree]) -> Array:
        """Whether any value of each action is beyond its bounds, [...]."""
        beyond = []
        for name, field in self.spec.items():
            value = _flat(action[name], field.shape)
            low, high = _bounds(field, value.ndim)
            beyond.append((value < low) | (value > high))
        return jnp.concatenate(beyond, axis=-1).any(axis=-1)


def _flat(value: Tree, shape: tuple[int, ...]) -> Array:
    value = jnp.asarray(value)
    return value.reshape((*value.shape[: value.ndim - len(shape)], math.prod(shape)))


def limits(field: Bounded | Discrete | OneHot) -> tuple[Tree, Tree]:
    """The least and the greatest values of an action's field."""
    if isinstance(field, Bounded):
        return field.low, field.high
    return (0, 1) if isinstance(field, OneHot) else (field.start, field.start + field.count - 1)


def _bounds(field: Bounded | Discrete | OneHot, rank: int) -> list[np.ndarray]:
    bounds = np.array(limits(field), np.float32 if isinstance(field, Bounded) else np.int32)
    return [bound.reshape(*[1] * (rank - 1), -1) for bound in bounds]
