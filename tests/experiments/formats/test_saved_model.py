import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from experiments.formats import Model, export

# Those of XlaCallModule in TensorFlow 2.15.1, which refuses a node with any other.
ATTRIBUTES = set(
    "version module Sout Tout Tin dim_args_spec platforms function_list has_token_input_output "
    "disabled_checks _output_shapes".split()
)


def exported_call(function, path):
    """The attributes of the one node that holds the JAX program."""
    model = Model(
        lambda weights, inputs: {"y": function(inputs["x"] @ weights)},
        params=np.eye(2, dtype=np.float32),
        examples={"x": np.float32([[0, 1], [3, 2]])},
    )
    export(model, "saved_model", path)
    (graph,) = SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs
    nodes = (node for each in graph.graph_def.library.function for node in each.node_def)
    (call,) = (node for node in nodes if node.op == "XlaCallModule")
    return call.attr


def test_a_saved_model_has_the_versions_that_tensorflow_2_15_reads(tmp_path, caplog):
    call = exported_call(jax.lax.erf, tmp_path)
    assert call["version"].i == 8
    assert b"StableHLO_v0.14.0\0" in call["module"].s[:32]
    assert set(call) <= ATTRIBUTES
    assert "2.15 lacks" not in caplog.text


def batched_gather(x):
    return jnp.take_along_axis(x, x.argmax(axis=1, keepdims=True), axis=1)


def sharded(x):
    mesh = Mesh(jax.devices("cpu")[:1], ("data",))
    return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, PartitionSpec("data")))


@pytest.mark.parametrize("function", [batched_gather, sharded])
def test_a_newer_operation_still_exports_with_a_warning(tmp_path, caplog, function):
    assert exported_call(function, tmp_path)["version"].i == 10
    assert "TensorFlow 2.15 lacks" in caplog.text
