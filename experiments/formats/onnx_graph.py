"""An ONNX graph under construction, whose shapes may depend on the size of the batch."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Unsupported(Exception):
    """A use of an operation that has no translation. The message says which use."""


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A value that the graph computes. Values that are known beforehand are NumPy arrays."""

    name: str


Value = Tensor | np.ndarray
# Each is an int, or JAX's expression in the size of the batch.
Shape = Sequence[Any]


class Graph:
    def __init__(self, batched: Tensor, batch: Any) -> None:
        """`batch` is JAX's symbol for the length of the input `batched`."""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._batched, self._batch = batched, batch
        self._batch_size: Tensor | None = None
        self._count = itertools.count()

    def op(self, kind: str, *inputs: Value, named: str = "", **attributes: Any) -> Tensor:
        name = named or f"{kind}:{next(self._count)}"
        self.nodes.append(helper.make_node(kind, [*map(self._name, inputs)], [name], **attributes))
        return Tensor(name)

    def cast(self, x: Value, dtype: Any) -> Tensor:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        if isinstance(x, np.ndarray):
            return x.transpose(order)
        return self.op("Transpose", x, perm=[*map(int, order)])

    def reshape(self, x: Value, old: Shape, new: Shape) -> Value:
        dynamic = sum(not isinstance(size, int) for size in new)
        if tuple(old) == tuple(new):
            return x
        if isinstance(x, np.ndarray) and not dynamic:
            return x.reshape(new)
        if dynamic == 1:
            new = [size if isinstance(size, int) else -1 for size in new]
        return self.op("Reshape", x, self.sizes(new))

    def sizes(self, shape: Shape) -> Value:
        """`shape` as a vector of int64."""
        if all(isinstance(size, int) for size in shape):
            return np.array(shape, np.int64)
        factors = [0 if isinstance(size, int) else size // self._batch for size in shape]
        if not all(isinstance(factor, int) for factor in factors):
            raise Unsupported(f"the shape {tuple(shape)}")
        if self._batch_size is None:
            self._batch_size = self.op("Gather", self.op("Shape", self._batched), self.sizes([0]))
        fixed = [size - factor * self._batch for size, factor in zip(shape, factors, strict=True)]
        scaled = self.op("Mul", self._batch_size, self.sizes(factors))
        return self.op("Add", scaled, self.sizes(fixed))

    def _name(self, value: Value) -> str:
        if isinstance(value, Tensor):
            return value.name
        name = f"constant:{next(self._count)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
