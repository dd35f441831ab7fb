"""A SavedModel as TF-Agents' `PolicySaver` writes one, without TF-Agents."""

import collections
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.struct_pb2 import StructuredValue

from agents.types import Tree
from experiments.formats import saved_model
from experiments.formats.model import AgentsPolicy, Arrays, Runner

# TensorFlow takes a named tuple for TF-Agents' own if it has the same name and fields.
TimeStep = collections.namedtuple("TimeStep", "step_type reward discount observation")
PolicyStep = collections.namedtuple("PolicyStep", "action state info")
# The fields of a `StructuredValue`.
_Value = dict[str, Any]


def write(model: AgentsPolicy, path: Path) -> None:
    module, flat_action = saved_model.convert(model)
    inputs = saved_model.input_specs(model)
    observation_spec, state_spec = _under("0/observation/", inputs), _under("1/", inputs)
    scalars = {name: inputs[f"0/{name}"] for name in TimeStep._fields[:3]}

    @tf.function(autograph=False)
    def action(time_step: Tree, policy_state: Arrays) -> PolicyStep:
        flat = {f"0/{name}": getattr(time_step, name) for name in scalars}
        flat |= {f"0/observation/{name}": x for name, x in time_step.observation.items()}
        outputs = flat_action(flat | {f"1/{name}": x for name, x in policy_state.items()})
        return PolicyStep(_under("action/", outputs), _under("state/", outputs), ())

    @tf.function(input_signature=[tf.TensorSpec((), tf.int32, "batch_size")], autograph=False)
    def get_initial_state(batch_size: tf.Tensor) -> Arrays:
        return {k: tf.zeros((batch_size, *x.shape[1:]), x.dtype) for k, x in state_spec.items()}

    def without_arguments(result: Tree) -> Tree:
        return tf.function(result, input_signature=[], autograph=False)

    def train_step() -> tf.Tensor:
        return tf.constant(model.metadata["step"], tf.int64)

    # The function is saved for the arguments that it has been traced with.
    time_step_spec = TimeStep(**scalars, observation=observation_spec)
    step = action.get_concrete_function(time_step_spec, state_spec).structured_outputs
    module.action, module.get_initial_state = action, get_initial_state
    module.get_train_step = without_arguments(train_step)
    module.get_metadata = without_arguments(lambda: {})
    module.model_variables = list(module.leaves)
    signatures = {
        "action": flat_action,
        "get_initial_state": get_initial_state,
        "get_train_step": without_arguments(lambda: {"int64": train_step()}),
    }
    saved_model.save(module, signatures, model, path)
    specs = _specs_text(time_step_spec, step.action, model.action_bounds, state_spec)
    (path / "policy_specs.pbtxt").write_text(specs)


def load(path: Path) -> Runner:
    return saved_model.load(path, "action")


def _specs_text(time_step: Tree, action: Arrays, bounds: Mapping[str, Tree], state: Arrays) -> str:
    """`policy_specs.pbtxt`, which tells TF-Agents what the policy takes and gives."""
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


def _under(prefix: str, named: Arrays) -> Arrays:
    return {name.removeprefix(prefix): x for name, x in named.items() if name.startswith(prefix)}
