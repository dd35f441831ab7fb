"""A SavedModel with the signatures of a policy that TF-Agents has saved."""

from pathlib import Path

import tensorflow as tf

from experiments.formats import saved_model
from experiments.formats.model import Arrays, Model, Runner


def write(model: Model, path: Path) -> None:
    module, action = saved_model.convert(model)
    state = {k[2:]: shape for k, shape in model.input_shapes().items() if k.startswith("1/")}

    @tf.function(input_signature=[tf.TensorSpec((), tf.int32, "batch_size")], autograph=False)
    def get_initial_state(batch_size: tf.Tensor) -> Arrays:
        return {k: tf.zeros((batch_size, *x.shape[1:]), x.dtype) for k, x in state.items()}

    @tf.function(input_signature=[], autograph=False)
    def get_train_step() -> Arrays:
        return {"int64": tf.constant(model.metadata["step"], tf.int64)}

    signatures = {
        "action": action,
        "get_initial_state": get_initial_state,
        "get_train_step": get_train_step,
    }
    saved_model.save(module, signatures, model, path)


def load(path: Path) -> Runner:
    return saved_model.load(path, "action")
