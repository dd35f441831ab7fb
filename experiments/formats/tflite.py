"""TensorFlow Lite, with built-in operators only."""

import json
import re
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from jax import Array

from agents.settings import InputError
from agents.types import Tree
from experiments.formats import saved_model
from experiments.formats.model import Arrays, Model, Runner


def write(model: Model, path: Path) -> None:
    # The converter folds and fuses parameters only if they are constants.
    function = _spelled_out(model.function)
    serve = saved_model.signature(model, lambda _, x: function(model.params, x), (), ("cpu",))
    with tempfile.TemporaryDirectory() as scratch:
        tf.saved_model.save(tf.Module(), scratch, signatures={"serving_default": serve})
        try:
            path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(scratch).convert())
        except OSError:
            raise
        except Exception as error:  # The converter's own type is not public.
            named = re.search(r"'(\w+\.\w+)'", str(error))
            cause = f"the operation {named[1]}" if named else str(error).splitlines()[0][:200]
            raise InputError(
                f"TFLite cannot convert this model: {cause}. Try --format=saved_model."
            ) from error
    # TFLite's tools keep a model's associated files in a zip archive at its end.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("metadata.json", json.dumps(dict(model.metadata), indent=2))


def load(path: Path) -> Runner:
    def run(inputs: Arrays) -> Arrays:
        try:
            return Interpreter(model_content=path.read_bytes()).get_signature_runner()(**inputs)
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"TFLite cannot run this model: {str(error).splitlines()[0]} "
                "Try --format=saved_model."
            ) from error

    return run


def _spelled_out(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function`, with each `argmax` and `argmin` in it as a comparison and a minimum.

    TFLite cannot convert JAX's own for a batch of unknown size.
    """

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
