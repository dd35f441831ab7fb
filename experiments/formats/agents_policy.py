"""A SavedModel as TF-Agents' `PolicySaver` writes one, without TF-Agents."""

import collections
from pathlib import Path

import tensorflow as tf

from agents.types import Tree
from experiments.formats import agents_specs, saved_model
from experiments.formats.model import AgentsPolicy, Arrays, Runner

# TensorFlow takes a named tuple for TF-Agents' own if it has the same name and fields.
TimeStep = collections.namedtuple("TimeStep", "step_type reward discount observation")
PolicyStep = collections.namedtuple("PolicyStep", "action state info")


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
    specs = agents_specs.to_text(time_step_spec, step.action, model.action_bounds, state_spec)
    (path / "policy_specs.pbtxt").write_text(specs)


def load(path: Path) -> Runner:
    return saved_model.load(path, "action")


def _under(prefix: str, named: Arrays) -> Arrays:
    return {name.removeprefix(prefix): x for name, x in named.items() if name.startswith(prefix)}
