"""What is exported, whatever the format."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from agents.types import Tree

Arrays = Mapping[str, Any]
# An exported file in its own runtime: named inputs to named outputs.
Runner = Callable[[Arrays], Arrays]


@dataclasses.dataclass(frozen=True)
class Model:
    """A pure function of named arrays, each with the batch as its first axis.

    State is an input and an output like any other.

    Attributes:
        function: (params, inputs) to outputs. Both are dictionaries, by the names in the file.
        params: The function's parameters, which the file holds.
        examples: A batch of realistic inputs. It gives their shapes, and is used in the check.
        metadata: What a user needs to run the file. It is stored as JSON.
    """

    function: Callable[[Tree, Arrays], Arrays]
    params: Tree
    examples: Mapping[str, np.ndarray]
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def input_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        """The inputs as JAX types them, with a symbol for the size of the batch."""
        (batch,) = jax.export.symbolic_shape("batch")
        return {
            name: jax.ShapeDtypeStruct(
                (batch, *example.shape[1:]), jax.dtypes.canonicalize_dtype(example.dtype)
            )
            for name, example in self.examples.items()
        }


@dataclasses.dataclass(frozen=True)
class AgentsPolicy(Model):
    """A model that is saved with TF-Agents' signatures. Inputs named `1/...` are its state.

    That starts as zeros. The step that `get_train_step` gives is the metadata's.
    """
