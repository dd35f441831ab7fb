"""ONNX, translated from the primitives that JAX traces. So any network of known ones exports.

tf2onnx cannot read what jax2tf writes, and jax2onnx holds Orbax back and starts at opset 13.
"""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime
from jax.extend import core
from onnx import helper, version_converter

from agents.settings import InputError
from experiments.formats.model import Arrays, Model, Runner
from experiments.formats.onnx_graph import Graph, Tensor, Unsupported, Value
from experiments.formats.onnx_rules import RULES

_OPSET = 11
# Primitives that only call a function, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def write(model: Model, path: Path, opset: int = _OPSET) -> None:
    newest = onnx.defs.onnx_opset_version()
    if not _OPSET <= opset <= newest:
        raise InputError(f"--opset must be from {_OPSET} to {newest}, not {opset}.")
    proto = helper.make_model(
        _translate(model), producer_name="qdeck", opset_imports=[helper.make_opsetid("", _OPSET)]
    )
    if opset != _OPSET:
        proto = version_converter.convert_version(proto, opset)
    # The default is the newest version, which older runtimes refuse.
    proto.ir_version = helper.find_min_ir_version_for(proto.opset_import)
    helper.set_model_props(proto, {"metadata.json": json.dumps(dict(model.metadata))})
    path.write_bytes(proto.SerializeToString())


def load(path: Path) -> Runner:
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no type.
        raise InputError(f"ONNX Runtime cannot load the model: {str(error).strip()}") from error
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, dict(inputs)), strict=True))


def _translate(model: Model) -> onnx.GraphProto:
    inputs = model.input_shapes()
    function = functools.partial(model.function, jax.tree.map(jax.numpy.asarray, model.params))
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(inputs)
    if shared := inputs.keys() & outputs.keys():
        raise InputError(f"ONNX cannot give an input and an output one name: {min(shared)}.")
    first = min(inputs)
    graph = Graph(Tensor(first), inputs[first].shape[0])
    # JAX orders a dictionary's leaves by name.
    results = _call(graph, traced, [Tensor(name) for name in sorted(inputs)])
    for name, result in zip(sorted(outputs), results, strict=True):
        graph.op("Identity", result, named=name)
    declared = _declare(inputs), _declare(outputs)
    return helper.make_graph(graph.nodes, "qdeck", *declared, graph.constants)


def _call(graph: Graph, function: Any, arguments: Sequence[Value]) -> list[Value]:
    """Adds a traced function to `graph`. What depends on no input is computed here instead."""
    jaxpr = getattr(function, "jaxpr", function)
    constants = map(_known, getattr(function, "consts", ()))
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> Value:
        is_literal = isinstance(variable, core.Literal)
        return np.asarray(variable.val, variable.aval.dtype) if is_literal else values[variable]

    for eqn in jaxpr.eqns:
        results = _apply(graph, eqn, [*map(read, eqn.invars)])
        values.update(zip(eqn.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _apply(graph: Graph, eqn: Any, inputs: list[Value]) -> list[Value]:
    name, many = eqn.primitive.name, eqn.primitive.multiple_results
    if name in _CALLS:
        return _call(graph, eqn.params[_CALLS[name]], inputs)
    sizes = [size for variable in eqn.outvars for size in variable.aval.shape]
    known = name != "dim_as_value" and all(isinstance(size, int) for size in sizes)
    if known and not any(isinstance(value, Tensor) for value in inputs):
        results = eqn.primitive.bind(*inputs, **eqn.params)
        return [*map(_known, results if many else [results])]
    refusal = "has no translation to ONNX. Try --format=saved_model."
    if name not in RULES:
        raise InputError(f"The JAX operation {name} {refusal}")
    try:
        results = RULES[name](graph, eqn, *inputs)
    except Unsupported as error:
        raise InputError(f"The JAX operation {name}, with {error}, {refusal}") from None
    return results if many else [results]


def _known(value: Any) -> Any:
    """A value that depends on no input. NumPy has no type for a random key."""
    is_key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
    return value if is_key else np.asarray(value)


def _declare(shapes: Arrays) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [size if isinstance(size, int) else str(size) for size in x.shape],
        )
        for name, x in shapes.items()
    ]
