"""`policy_specs.pbtxt`, from which TF-Agents learns what a saved policy takes and gives."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.struct_pb2 import StructuredValue

from agents.types import Tree
from experiments.formats.model import Arrays

# The fields of a `StructuredValue`.
_Value = dict[str, Any]


def to_text(time_step: Tree, action: Arrays, bounds: Mapping[str, Tree], state: Arrays) -> str:
    """Each leaf has a `dtype` and a `shape`, whose first axis is the batch."""
    # In the order of TF-Agents' `Trajectory`.
    trajectory = {
        "step_type": _spec("step_type", time_step.step_type),
        "observation": _specs(time_step.observation, {}),
        "action": _specs(action, bounds),
        "policy_info": {"tuple_value": {}},
        "next_step_type": _spec("step_type", time_step.step_type),
        "reward": _spec("reward", time_step.reward),
        "discount": _spec("discount", time_step.discount, (0, 1)),
    }
    pairs = [{"key": key, "value": value} for key, value in trajectory.items()]
    fields = {
        "collect_data_spec": {"named_tuple_value": {"name": "Trajectory", "values": pairs}},
        "policy_state_spec": _specs(state, {}),
    }
    return text_format.MessageToString(StructuredValue(dict_value={"fields": fields}))


def _specs(leaves: Arrays, bounds: Mapping[str, Tree]) -> _Value:
    fields = {name: _spec(name, leaf, bounds.get(name)) for name, leaf in leaves.items()}
    return {"dict_value": {"fields": fields}}


def _spec(name: str, leaf: Tree, bounds: Tree = None) -> _Value:
    spec = {"name": name, "shape": leaf.shape[1:].as_proto(), "dtype": leaf.dtype.as_datatype_enum}
    if bounds is None:
        return {"tensor_spec_value": spec}
    minimum, maximum = (tf.make_tensor_proto(bound, leaf.dtype) for bound in bounds)
    return {"bounded_tensor_spec_value": spec | {"minimum": minimum, "maximum": maximum}}
