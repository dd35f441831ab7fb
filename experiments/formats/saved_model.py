"""TensorFlow's SavedModel, through jax2tf."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf

from agents.types import Tree
from experiments.formats.model import Arrays, Model, Runner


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
    specs = {
        name: tf.TensorSpec((None, *shape.shape[1:]), shape.dtype, name)
        for name, shape in model.input_shapes().items()
    }
    # As keywords, names such as 0/step_type would be respelled.
    traced = tf.function(lambda inputs: converted(variables, inputs), autograph=False)
    return traced.get_concrete_function(specs)


def load(path: Path, name: str = "serving_default") -> Runner:
    loaded = tf.saved_model.load(str(path))

    def run(inputs: Arrays) -> Arrays:
        with tf.device("CPU"):
            return loaded.signatures[name](**inputs)

    return run
