"""What is exported, whatever the format."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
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
        choices: Outputs of real numbers that an `argmax` picks. As with whole numbers, the check
            lets a few of them differ.
    """

    function: Callable[[Tree, Arrays], Arrays]
    params: Tree
    examples: Mapping[str, np.ndarray]
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    choices: Collection[str] = ()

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
    """A model that is saved as a policy of TF-Agents, with the names of its flat signature.

    The inputs are `0/step_type`, `0/reward`, `0/discount`, `0/observation/...`, and the state as
    `1/...`, which starts as zeros. The outputs are `action/...` and `state/...`. The step that
    `get_train_step` gives is the metadata's.

    Attributes:
        action_bounds: The least and the greatest values of fields of the action.
    """

    action_bounds: Mapping[str, tuple[Any, Any]] = dataclasses.field(default_factory=dict)
