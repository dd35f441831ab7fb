"""`argmax` in operations that TFLite can convert for a batch of unknown size. JAX's own is not."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from agents.types import Tree


def spelled_out(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function`, with each `argmax` and `argmin` in it as a comparison and a minimum."""

    def rewritten(*arguments: Tree) -> Tree:
        traced, shapes = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(traced, []))

    return rewritten


def _evaluate(closed: Any, arguments: list[Array]) -> list[Array]:
    jaxpr = getattr(closed, "jaxpr", closed)
    variables = [*jaxpr.constvars, *jaxpr.invars]
    values = dict(zip(variables, [*closed.consts, *arguments], strict=True))

    def read(variable: Any) -> Array:
        return variable.val if hasattr(variable, "val") else values[variable]

    for eqn in jaxpr.eqns:
        inputs, name = [*map(read, eqn.invars)], eqn.primitive.name
        if name in ("argmax", "argmin"):
            (axis,), dtype = eqn.params["axes"], eqn.params["index_dtype"]
            results = [_first(inputs[0], axis, name == "argmax").astype(dtype)]
        elif name == "jit":
            results = _evaluate(eqn.params["jaxpr"], inputs)
        else:
            part = jaxpr.replace(constvars=[], invars=[], outvars=eqn.outvars, eqns=[eqn])
            known = [variable for variable in eqn.invars if not hasattr(variable, "val")]
            results = jax.core.eval_jaxpr(part.replace(invars=known), [], *map(read, known))
        values.update(zip(eqn.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _first(x: Array, axis: int, largest: bool) -> Array:
    best = (jnp.max if largest else jnp.min)(x, axis=axis, keepdims=True)
    others = [each for each in range(x.ndim) if each != axis]
    places = np.expand_dims(np.arange(x.shape[axis], dtype=np.int32), others)
    return jnp.where(x == best, places, x.shape[axis] - 1).min(axis=axis)
