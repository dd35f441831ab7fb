"""TensorFlow's SavedModel, through jax2tf."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf
from jax.extend import mlir
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from agents.types import Tree
from experiments.formats.model import Arrays, Model, Runner

# What TensorFlow 2.15 reads, which is the version that TF-Agents 0.19 is made for.
_CALLING_CONVENTION, _STABLEHLO = 8, "0.14.0"
# Functions such as erf are composite operations, which are newer than their own definitions.
_EXPAND_COMPOSITES = "builtin.module(func.func(stablehlo-legalize-composite-to-call))"

_log = logging.getLogger(__name__)

stablehlo.register_stablehlo_passes()


def write(model: Model, path: Path) -> None:
    module, serve = convert(model)
    save(module, {"serving_default": serve}, model, path)


def convert(model: Model) -> tuple[Any, Any]:
    """A module that holds the parameters, and the model's function of them."""
    module = tf.Module()
    # As variables the parameters stay out of the graph, which can hold only 2 GB.
    leaves, structure = jax.tree.flatten(model.params)
    module.leaves = [tf.Variable(np.asarray(leaf), trainable=False) for leaf in leaves]

    def function(leaves: Tree, inputs: Arrays) -> Arrays:
        return model.function(jax.tree.unflatten(structure, leaves), inputs)

    return module, signature(model, function, tuple(module.leaves), ("cpu", "cuda", "tpu"))


def save(module: Any, signatures: dict[str, Any], model: Model, path: Path) -> None:
    tf.saved_model.save(module, str(path), signatures=signatures)
    _rewrite_for_old_tensorflow(path)
    (path / "assets.extra").mkdir()
    (path / "assets.extra/metadata.json").write_text(json.dumps(dict(model.metadata), indent=2))


def signature(
    model: Model, function: Callable[..., Arrays], variables: Tree, platforms: tuple[str, ...]
) -> Any:
    """`function(variables, inputs)` as a TensorFlow function of the model's named inputs."""
    converted = jax2tf.convert(
        function,
        polymorphic_shapes=[None, "batch, ..."],
        with_gradient=False,
        native_serialization_platforms=platforms,
    )
    # As keywords, names such as 0/step_type would be respelled.
    traced = tf.function(lambda inputs: converted(variables, inputs), autograph=False)
    return traced.get_concrete_function(input_specs(model))


def input_specs(model: Model) -> dict[str, Any]:
    return {
        name: tf.TensorSpec((None, *shape.shape[1:]), shape.dtype, name)
        for name, shape in model.input_shapes().items()
    }


def load(path: Path, name: str = "serving_default") -> Runner:
    loaded = tf.saved_model.load(str(path))

    def run(inputs: Arrays) -> Arrays:
        with tf.device("CPU"):
            return loaded.signatures[name](**inputs)

    return run


def _rewrite_for_old_tensorflow(path: Path) -> None:
    """jax2tf writes the StableHLO of four weeks before JAX's release, and has no option for it.

    A model with an operation that TensorFlow 2.15 lacks is left as it is, with a warning.
    """
    file = path / "saved_model.pb"
    saved = SavedModel.FromString(file.read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    for call in (node for f in functions for node in f.node_def if node.op == "XlaCallModule"):
        program = _in_old_stablehlo(call.attr["module"].s)
        if program is None:
            _log.warning(
                "This model has an operation that TensorFlow 2.15 lacks. Load it with a "
                "TensorFlow as new as the one that exported it."
            )
            return
        call.attr["module"].s = program
        # Convention 9 only adds tokens to convention 8, and 10 only this attribute.
        call.attr["version"].i = _CALLING_CONVENTION
        call.attr.pop("use_shardy_partitioner", None)
    file.write_bytes(saved.SerializeToString())
    # This optional file holds a hash of the graph as it was.
    (path / "fingerprint.pb").unlink()


def _in_old_stablehlo(serialized: bytes) -> bytes | None:
    with ir.Context():
        program = mlir.deserialize_portable_artifact(serialized)
        # An ordered effect needs convention 9, and a sharding constraint (Shardy) needs 10.
        text = str(program)
        if "!stablehlo.token" in text or "sdy." in text:
            return None
        passmanager.PassManager.parse(_EXPAND_COMPOSITES).run(program.operation)
        try:
            return mlir.serialize_portable_artifact(program, _STABLEHLO)
        except jax.errors.JaxRuntimeError:
            return None
