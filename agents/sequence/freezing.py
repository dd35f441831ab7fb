"""Learning that leaves a pretrained encoder as it is."""

from typing import Any

import jax
import optax

from agents.types import Tree


def with_frozen_encoder(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """`optimizer` for the parameters of `make_network`. Of the encoder, it changes only FiLM."""

    def label(path: Any, leaf: Tree) -> str:
        _, part, layer, *_ = (entry.key for entry in path)
        return "frozen" if part == "encoder" and not layer.endswith("_film") else "learned"

    return optax.partition(
        {"frozen": optax.set_to_zero(), "learned": optimizer},
        lambda params: jax.tree.map_with_path(label, params),
    )
