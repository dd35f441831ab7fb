"""A PyTorch Nature DQN, recognised by its tensors' shapes, as parameters of `--network=nature`."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agents.settings import InputError
from agents.types import Tree
from experiments.formats.torch_file import Tensor
from experiments.recipes.dqn.torch_selection import CONVOLUTIONS, FEATURES, some, words

# Parts that do not import, and what their tensors are commonly called.
_PARTS = {
    "noisy layers": r"sigma|epsilon",
    "normalisation": r"running_mean|norm|(\b|_)(bn|ln)\d*\b",
    "a recurrent layer": r"weight_hh",
    "quantised layers": r"zero_point",
}


class Network(NamedTuple):
    params: Tree
    hidden_size: int
    dueling: bool
    actions: int


class _Layer(NamedTuple):
    name: str
    weight: np.ndarray
    bias: np.ndarray

    def feeds(self, other: "_Layer") -> bool:
        return other is not self and other.weight.shape[1] == len(self.weight)


class _Stream(NamedTuple):
    hidden: _Layer
    output: _Layer


def from_torch(tensors: Sequence[Tensor], input_range: tuple[float, float] = (0, 1)) -> Network:
    """The network that gives the same Q-values for pixels of 0 to 255.

    Args:
        tensors: One network's, and no others.
        input_range: What black and white were to the PyTorch network.
    """
    layers = _layers(tensors)
    first, *others = _convolutions([layer for layer in layers if layer.weight.ndim == 4])
    streams = _streams([layer for layer in layers if layer.weight.ndim == 2])
    params = {
        f"conv{index}": _params(layer.weight.transpose(2, 3, 1, 0), layer.bias)
        for index, layer in enumerate([_rescaled(first, *input_range), *others])
    }
    size = max(len(stream.hidden.weight) for stream in streams)
    for prefix, (hidden, output) in zip(("", "value_"), streams, strict=False):
        # PyTorch flattens the last feature map with its channels first.
        kernel = hidden.weight.reshape(-1, 64, 49).swapaxes(1, 2).reshape(-1, FEATURES)
        params[f"{prefix}hidden"] = _params(_widened(kernel, size), _widened(hidden.bias, size))
        params[f"{prefix}output"] = _params(_widened(output.weight.T, size), output.bias)
    return Network({"params": params}, size, len(streams) == 2, len(streams[0].output.weight))


def _layers(tensors: Sequence[Tensor]) -> list[_Layer]:
    """Each weight with its bias: the one of the same name, or else the next tensor."""
    by_name, pairs = {each.name: each for each in tensors}, []
    for weight, following in itertools.zip_longest(tensors, tensors[1:]):
        if len(weight.shape) in (2, 4):
            module, dot, last = weight.name.rpartition(".")
            named = by_name.get(module + dot + last.replace("weight", "bias"))
            bias = named if "weight" in last else following
            pairs.append((weight, bias if bias and bias.shape == weight.shape[:1] else None))
    layers = [
        # A layer that was made with bias=False has none.
        _Layer(w.name, _numbers(w), _numbers(b) if b else np.zeros(w.shape[0], np.float32))
        for w, b in pairs
    ]
    paired = {each.name for pair in pairs for each in pair if each}
    if extra := [name for name in by_name if name not in paired]:
        raise _unmapped(f"it also has {some(extra)}", list(by_name))
    return layers


def _numbers(tensor: Tensor) -> np.ndarray:
    if isinstance(tensor.values, str):
        raise InputError(f"{tensor.name} {tensor.values}")
    if not np.isfinite(tensor.values).all():
        raise InputError(f"{tensor.name} holds numbers that are not finite. Import an earlier one.")
    return tensor.values


def _convolutions(layers: list[_Layer]) -> list[_Layer]:
    shapes = [layer.weight.shape for layer in layers]
    if sorted(shapes) != sorted(CONVOLUTIONS):
        wanted = ", ".join(map(str, CONVOLUTIONS))
        raise _unmapped(f"its convolutions are {_described(layers)}, in place of {wanted}")
    return [layers[shapes.index(shape)] for shape in CONVOLUTIONS]


def _streams(dense: list[_Layer]) -> list[_Stream]:
    """The stream that gives Q-values, or those that give advantages and the state's value."""
    names = [layer.name for layer in dense]
    wide = [layer for layer in dense if layer.weight.shape[1] == FEATURES]
    hiddens = [layer for layer in wide if any(map(layer.feeds, dense))]
    outputs = [layer for layer in dense if not any(layer is each for each in hiddens)]
    outputs.sort(key=lambda layer: -len(layer.weight))
    if len(dense) == 3 and len(wide) == 1 and not hiddens:
        whole, *heads = outputs
        if sum(head.weight.shape[1] for head in heads) == len(whole.weight):
            raise _unmapped(
                f"its heads split {whole.name}, and the file does not say which half each reads"
            )
    # Two outputs may share a hidden layer. It is then copied, which gives the same values.
    readings = [
        list(map(_Stream, order, outputs))
        for order in itertools.product(hiddens, repeat=min(len(outputs), 2))
        if len({layer.name for layer in order}) == len(hiddens)
        and all(map(_Layer.feeds, order, outputs))
    ]
    is_deeper = any(a.feeds(b) for a in outputs for b in outputs)
    if is_deeper or not (readings and 1 <= len(outputs) <= 2):
        raise _unmapped(
            f"its dense layers are {_described(dense) or 'missing'}, where a stream has "
            f"(hidden, {FEATURES}) and (outputs, hidden)",
            names,
        )
    if len(outputs) == 2:
        if len(outputs[1].weight) != 1:
            raise _unmapped(
                f"its heads are {_described(outputs)}, and a dueling network's value is one number "
                "and not a distribution",
                names,
            )
        if (words(outputs[0].name) ^ words(outputs[1].name)) & {"actor", "critic", "pi", "policy"}:
            raise _unmapped(f"it has an actor-critic's heads, {_described(outputs)}")
    return readings[0] if len(readings) == 1 else _likelier(readings, dense)


def _likelier(readings: list[list[_Stream]], dense: list[_Layer]) -> list[_Stream]:
    """Which hidden layer feeds which output, where shapes do not tell: by name, or by order."""

    def stems(layer: _Layer) -> set[str]:
        return {word[0] if word.startswith(("adv", "val")) else word for word in words(layer.name)}

    places = {layer.name: index for index, layer in enumerate(dense)}
    shared = [sum(len(stems(h) & stems(o)) for h, o in streams) for streams in readings]
    if shared[0] != shared[1]:
        return readings[shared.index(max(shared))]
    for streams in readings:
        if all(places[hidden.name] + 1 == places[output.name] for hidden, output in streams):
            return streams
    first, second = (stream.hidden.name for stream in readings[0])
    raise InputError(
        f"The dueling network is ambiguous: either {first} or {second} may feed its value. "
        "Put 'value' and 'advantage' in the keys of each stream's layers, and save it again."
    )


def _rescaled(layer: _Layer, low: float, high: float) -> _Layer:
    """Takes inputs of 0 to 1 in place of `low` to `high`. With no padding, that is exact."""
    bias = layer.bias + np.float32(low) * layer.weight.sum((1, 2, 3)) if low else layer.bias
    return _Layer(layer.name, layer.weight * np.float32(high - low), bias)


def _widened(array: np.ndarray, size: int) -> np.ndarray:
    """Both streams have one width here. Units whose weights are all 0 change no value."""
    return np.pad(array, [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1))


def _params(kernel: np.ndarray, bias: np.ndarray) -> Tree:
    return {"kernel": np.ascontiguousarray(kernel), "bias": bias}


def _described(layers: list[_Layer]) -> str:
    return some(f"{layer.name} {layer.weight.shape}" for layer in layers)


def _unmapped(cause: str, names: Sequence[str] = ()) -> InputError:
    parts = [part for part, mark in _PARTS.items() if any(re.search(mark, n) for n in names)]
    guess = f" That looks like {' and '.join(parts)}." if parts else ""
    return InputError(
        f"The network cannot be imported exactly: {cause}.{guess} Only a plain or dueling Nature "
        "DQN can. If the file holds one beside other things, name it with --key."
    )
