"""Keras's EfficientNet-B3 as the first weights of the encoder."""

import os
from typing import Any

import jax
import numpy as np

from agents.sequence.efficientnet import IMAGENET_DEVIATION
from agents.settings import InputError
from agents.types import Tree
from experiments.settings import extras
from experiments.storage import run_folder

_NAMES = {"scale": "gamma", "mean": "moving_mean", "var": "moving_variance"}


def read(weights: str) -> Any:
    """The Keras model with the weights in a file, or with "imagenet", which Keras downloads."""
    if weights != "imagenet" and not os.path.isfile(weights := str(run_folder.local(weights))):
        raise InputError(f"--keras_weights={weights} is no file. Give one, or imagenet.")
    extras.require("tensorflow")
    import keras

    try:
        return keras.applications.EfficientNetB3(include_top=False, weights=weights)
    except Exception as error:  # A failed download is a bare Exception.
        raise InputError(
            f"--keras_weights={weights} gave no weights of EfficientNetB3(include_top=False): "
            f"{str(error).splitlines()[0]}"
        ) from error


def transplant(model: Any, params: Tree) -> Tree:
    """`params` of `make_network`, with the encoder of `model`. FiLM stays as it is."""
    layers = {
        "normalization" if layer.name.startswith("normalization") else layer.name: {
            weight.name: np.array(weight, np.float32) for weight in layer.weights
        }
        for layer in model.layers
    }
    # Keras's ImageNet weights hold the deviation under the name of the variance. It makes up for
    # that with a further layer, but only when it has downloaded them itself.
    if np.allclose(layers["normalization"]["variance"], IMAGENET_DEVIATION):
        layers["normalization"]["variance"] = IMAGENET_DEVIATION**2

    def take(path: Any, leaf: Tree) -> Tree:
        _, part, layer, *_, name = (entry.key for entry in path)
        if part != "encoder" or layer.endswith("_film"):
            return leaf
        if layer == "normalization" and name == "mean" and leaf.shape != (3,):
            raise InputError(f"Keras's weights are for 3 channels, and the image has {len(leaf)}.")
        keras_name = name if name in layers[layer] else _NAMES.get(name, "beta")
        return layers[layer][keras_name].reshape(leaf.shape)

    return jax.tree.map_with_path(take, params)
