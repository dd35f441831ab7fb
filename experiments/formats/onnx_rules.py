"""JAX's primitives as operators of ONNX opset 11.

A rule takes the graph, the equation and the values of its inputs, and returns those of its outputs.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from experiments.formats.onnx_graph import Graph, Shape, Tensor, Unsupported, Value

Rule = Callable[..., Any]


def _same(kind: str) -> Rule:
    return lambda g, eqn, *inputs: g.op(kind, *inputs)


def _negated(kind: str) -> Rule:
    return lambda g, eqn, *inputs: g.op("Not", g.op(kind, *inputs))


def _logical(kind: str) -> Rule:
    def rule(g: Graph, eqn: JaxprEqn, *inputs: Value) -> Value:
        if _dtype(eqn) != np.bool_:
            raise Unsupported("bits of integers")
        return g.op(kind, *inputs)

    return rule


def _extreme(kind: str, comparison: str) -> Rule:
    def rule(g: Graph, eqn: JaxprEqn, x: Value, y: Value) -> Value:
        if not np.issubdtype(_dtype(eqn), np.floating):
            return g.op("Where", g.op(comparison, x, y), x, y)
        # Runtimes fuse a Relu with the layer before it.
        if kind == "Max" and isinstance(y, np.ndarray) and y.ndim == 0 and y == 0:
            return g.op("Relu", x)
        return g.op(kind, x, y)

    return rule


def _reduction(kind: str) -> Rule:
    def rule(g: Graph, eqn: JaxprEqn, x: Value) -> Value:
        axes = [*map(int, eqn.params["axes"])]
        return g.op(kind, x, axes=axes, keepdims=0) if axes else x

    return rule


def _position(kind: str) -> Rule:
    def rule(g: Graph, eqn: JaxprEqn, x: Value) -> Value:
        return g.cast(g.op(kind, x, axis=eqn.params["axes"][0], keepdims=0), _dtype(eqn))

    return rule


def _reshape(g: Graph, eqn: JaxprEqn, x: Value) -> Value:
    if order := eqn.params.get("dimensions") if eqn.primitive.name == "reshape" else None:
        return g.op("Reshape", g.transpose(x, order), g.sizes(_shape(eqn.outvars[0])))
    return g.reshape(x, _shape(eqn.invars[0]), _shape(eqn.outvars[0]))


def _broadcast(g: Graph, eqn: JaxprEqn, x: Value) -> Value:
    old, new = _shape(eqn.invars[0]), _shape(eqn.outvars[0])
    kept = dict(zip(eqn.params["broadcast_dimensions"], old, strict=True))
    aligned = tuple(kept.get(axis, 1) for axis in range(len(new)))
    x = g.reshape(x, old, aligned)
    return x if aligned == new else g.op("Expand", x, g.sizes(new))


def _select(g: Graph, eqn: JaxprEqn, which: Value, *cases: Value) -> Value:
    if _dtype(eqn, eqn.invars[0]) != np.bool_:
        raise Unsupported("more than two cases")
    return g.op("Where", which, cases[1], cases[0])


def _slice(g: Graph, eqn: JaxprEqn, x: Value) -> Value:
    starts, limits = eqn.params["start_indices"], eqn.params["limit_indices"]
    strides = eqn.params["strides"] or [1] * len(starts)
    return g.op("Slice", x, *map(g.sizes, (starts, limits, range(len(starts)), strides)))


def _split(g: Graph, eqn: JaxprEqn, x: Value) -> list[Tensor]:
    sizes, axis = eqn.params["sizes"], int(eqn.params["axis"])
    edges = [sum(map(int, sizes[:index])) for index in range(len(sizes) + 1)]
    return [
        g.op("Slice", x, g.sizes(edges[i : i + 1]), g.sizes(edges[i + 1 : i + 2]), g.sizes([axis]))
        for i in range(len(sizes))
    ]


def _stack(g: Graph, eqn: JaxprEqn, *parts: Value) -> Value:
    axis = eqn.params["axis"]
    return g.op("Concat", *(g.op("Unsqueeze", x, axes=[axis]) for x in parts), axis=axis)


def _reverse(g: Graph, eqn: JaxprEqn, x: Value) -> Value:
    axes = [*map(int, eqn.params["dimensions"])]
    last, before_first = [-1] * len(axes), [-(2**62)] * len(axes)
    return g.op("Slice", x, *map(g.sizes, (last, before_first, axes, last)))


def _pad(g: Graph, eqn: JaxprEqn, x: Value, value: Value) -> Value:
    before, after, between = zip(*eqn.params["padding_config"], strict=True)
    if any(between):
        raise Unsupported("padding between elements")
    return g.op("Pad", x, g.sizes([*map(int, before + after)]), value)


def _gather(g: Graph, eqn: JaxprEqn, x: Value, index: Value) -> Value:
    """Embeddings, indexing and most slicing: a look-up along the indexed axes, flattened to one."""
    numbers, window = eqn.params["dimension_numbers"], eqn.params["slice_sizes"]
    shape, lead = _shape(eqn.invars[0]), _shape(eqn.invars[1])[:-1]
    indexed = list(numbers.start_index_map)
    whole = [axis for axis in range(len(shape)) if axis not in indexed]
    if any(not isinstance(shape[axis], int) for axis in indexed):
        raise Unsupported("an index into the batch")
    if any(window[axis] != shape[axis] for axis in whole) or numbers.operand_batching_dims:
        raise Unsupported("other indices for each example")

    sizes, order = [shape[axis] for axis in indexed], indexed + whole
    flat = [math.prod(sizes), *(shape[axis] for axis in whole)]
    table = g.reshape(g.transpose(x, order), [shape[axis] for axis in order], flat)
    strides = g.sizes([math.prod(sizes[i + 1 :]) for i in range(len(sizes))])
    starts = g.op("ReduceSum", g.op("Mul", g.cast(index, np.int64), strides), axes=[len(lead)])
    within = np.ravel_multi_index(tuple(np.indices([window[axis] for axis in indexed])), sizes)
    found = g.op("Gather", table, g.op("Add", starts, within.ravel().astype(np.int64)))

    kept = [axis for axis in order if axis not in numbers.collapsed_slice_dims]
    result = g.reshape(found, [*lead, within.size, *flat[1:]], [*lead, *(window[a] for a in kept)])
    # The result has the window's axes at `offset_dims`, and the index's own around them.
    places = [at for at in range(len(lead) + len(kept)) if at not in numbers.offset_dims]
    places += [numbers.offset_dims[sorted(kept).index(axis)] for axis in kept]
    return g.transpose(result, np.argsort(places).tolist())


def _dot(g: Graph, eqn: JaxprEqn, x: Value, y: Value) -> Value:
    """Any product is one of [batch, free, summed] with [batch, summed, free]."""
    (x_summed, y_summed), (x_batch, y_batch) = eqn.params["dimension_numbers"]
    x_shape, y_shape = map(_shape, eqn.invars)
    x_free = [axis for axis in range(len(x_shape)) if axis not in (*x_summed, *x_batch)]
    y_free = [axis for axis in range(len(y_shape)) if axis not in (*y_summed, *y_batch)]

    def matrices(value: Value, shape: Shape, batch: Any, *sides: Any) -> tuple[Value, Shape]:
        order = [*batch, *sides[0], *sides[1]]
        groups = [[axis] for axis in batch] + list(sides)
        new = [math.prod(shape[axis] for axis in group) for group in groups]
        return g.reshape(g.transpose(value, order), [shape[axis] for axis in order], new), new

    x, y = (
        value if _dtype(eqn, var) == _dtype(eqn) else g.cast(value, _dtype(eqn))
        for value, var in zip((x, y), eqn.invars, strict=True)
    )
    x, rows = matrices(x, x_shape, x_batch, x_free, x_summed)
    y, columns = matrices(y, y_shape, y_batch, y_summed, y_free)
    return g.reshape(g.op("MatMul", x, y), [*rows[:-1], columns[-1]], _shape(eqn.outvars[0]))


def _convolve(g: Graph, eqn: JaxprEqn, images: Value, kernel: Value) -> Value:
    params = eqn.params
    if set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
        raise Unsupported("a transposed convolution")
    images_order, kernel_order, output_order = params["dimension_numbers"]
    result = g.op(
        "Conv",
        g.transpose(images, images_order),
        g.transpose(kernel, kernel_order),
        strides=params["window_strides"],
        pads=_pads(params["padding"]),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return g.transpose(result, np.argsort(output_order).tolist())


def _pool(g: Graph, eqn: JaxprEqn, x: Value) -> Value:
    params = eqn.params
    window, strides = params["window_dimensions"], params["window_strides"]
    padding = params["padding"]
    plain = [a for a in range(len(window)) if (window[a], strides[a], *padding[a]) == (1, 1, 0, 0)]
    if len(plain) < 2 or {*params["base_dilation"], *params["window_dilation"]} != {1}:
        raise Unsupported("a window that is dilated, or that spans the batch or the channels")
    moving = [axis for axis in range(len(window)) if axis not in (plain[0], plain[-1])]
    order = [plain[0], plain[-1], *moving]
    attributes: dict[str, Any] = {
        "kernel_shape": [window[axis] for axis in moving],
        "strides": [strides[axis] for axis in moving],
        "pads": _pads([padding[axis] for axis in moving]),
    }
    x = g.transpose(x, order)
    if eqn.primitive.name == "reduce_window_max":
        x = g.op("MaxPool", x, **attributes)
    else:
        mean = g.op("AveragePool", x, count_include_pad=1, **attributes)
        x = g.op("Mul", mean, _number(eqn, math.prod(window)))
    return g.transpose(x, np.argsort(order).tolist())


def _pads(padding: Any) -> list[int]:
    return [int(pair[side]) for side in (0, 1) for pair in padding]


def _shape(variable: Any) -> tuple[Any, ...]:
    return variable.aval.shape


def _dtype(eqn: JaxprEqn, variable: Any = None) -> np.dtype:
    """The type of `variable`, or else of the result."""
    variable = variable or eqn.outvars[0]
    return variable.aval.dtype


def _number(eqn: JaxprEqn, value: float) -> np.ndarray:
    return np.array(value, _dtype(eqn))


_NAMESAKES = "Abs Add Ceil Cos Div Erf Exp Floor Log Mul Neg Pow Sign Sin Sqrt Sub Tanh"

RULES: dict[str, Rule] = {
    **{kind.lower(): _same(kind) for kind in _NAMESAKES.split()},
    **{kind.lower(): _logical(kind) for kind in ("And", "Or", "Not", "Xor")},
    **{name: lambda g, eqn, x: x for name in ("copy", "stop_gradient")},
    "logistic": _same("Sigmoid"),
    "square": lambda g, eqn, x: g.op("Mul", x, x),
    "rsqrt": lambda g, eqn, x: g.op("Reciprocal", g.op("Sqrt", x)),
    "erfc": lambda g, eqn, x: g.op("Sub", _number(eqn, 1), g.op("Erf", x)),
    "expm1": lambda g, eqn, x: g.op("Sub", g.op("Exp", x), _number(eqn, 1)),
    "log1p": lambda g, eqn, x: g.op("Log", g.op("Add", x, _number(eqn, 1))),
    "integer_pow": lambda g, eqn, x: g.op("Pow", x, _number(eqn, eqn.params["y"])),
    "is_finite": lambda g, eqn, x: g.op("Not", g.op("Or", g.op("IsNaN", x), g.op("IsInf", x))),
    "max": _extreme("Max", "Greater"),
    "min": _extreme("Min", "Less"),
    "eq": _same("Equal"),
    "gt": _same("Greater"),
    "lt": _same("Less"),
    "ne": _negated("Equal"),
    "le": _negated("Greater"),
    "ge": _negated("Less"),
    "select_n": _select,
    "convert_element_type": lambda g, eqn, x: g.cast(x, _dtype(eqn)),
    "dim_as_value": lambda g, eqn: g.cast(
        g.op("Squeeze", g.sizes([eqn.params["dim"]]), axes=[0]), _dtype(eqn)
    ),
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "cumsum": lambda g, eqn, x: g.op(
        "CumSum", x, np.array(eqn.params["axis"], np.int64), reverse=int(eqn.params["reverse"])
    ),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "reshape": _reshape,
    "squeeze": _reshape,
    "broadcast_in_dim": _broadcast,
    "transpose": lambda g, eqn, x: g.transpose(x, eqn.params["permutation"]),
    "concatenate": lambda g, eqn, *parts: g.op("Concat", *parts, axis=eqn.params["dimension"]),
    "stack": _stack,
    "tile": lambda g, eqn, x: g.op("Tile", x, g.sizes(eqn.params["reps"])),
    "slice": _slice,
    "split": _split,
    "rev": _reverse,
    "pad": _pad,
    "gather": _gather,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "reduce_window_max": _pool,
    "reduce_window_sum": _pool,
}
