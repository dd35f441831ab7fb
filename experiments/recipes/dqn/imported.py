"""The Nature DQNs of other codebases, as parameters of `--network=nature`."""

from collections.abc import Mapping

import numpy as np

from agents.settings import InputError
from agents.types import Tree

_LAYERS = ("conv0", "conv1", "conv2", "hidden", "output")
# Each codebase's names for those layers.
_LAYOUTS = {
    "DeepRL": ("body.conv1", "body.conv2", "body.conv3", "body.fc4", "fc_head"),
    "CleanRL": ("network.0", "network.2", "network.4", "network.7", "network.9"),
    "Stable-Baselines3": (
        *(f"features_extractor.{name}" for name in ("cnn.0", "cnn.2", "cnn.4", "linear.0")),
        "q_net.0",
    ),
}


def from_torch(tensors: Mapping[str, np.ndarray]) -> tuple[str, Tree]:
    """The codebase that the tensors' names point to, and the parameters."""
    codebase, prefix = _recognise(tensors)
    names = [prefix + key for key in _keys(codebase)]
    if missing := [name for name in names if name not in tensors]:
        raise InputError(f"The file has {codebase}'s layout, but lacks {_some(missing)}.")
    if extra := [name for name in tensors if name.startswith(prefix) and name not in names]:
        raise InputError(f"The network is no plain Nature DQN: it also has {_some(extra)}.")

    weights, biases = names[::2], names[1::2]
    hidden, actions = (tensors[name].size for name in biases[-2:])
    shapes = [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (hidden, 3136), (actions, hidden)]
    for name, shape in zip(weights + biases, shapes + [s[:1] for s in shapes], strict=True):
        if tensors[name].shape != shape:
            raise InputError(f"{name} is {tensors[name].shape}, and a Nature DQN's is {shape}.")
        if not np.isfinite(tensors[name]).all():
            raise InputError(f"{name} holds numbers that are not finite.")

    kernels = [tensors[name].transpose(2, 3, 1, 0) for name in weights[:3]]
    # PyTorch flattens the last feature map with its channels first.
    kernels.append(tensors[weights[3]].reshape(hidden, 64, 49).swapaxes(1, 2).reshape(hidden, -1))
    kernels.append(tensors[weights[4]].T)
    layers = {
        layer: {"kernel": np.ascontiguousarray(kernel), "bias": tensors[bias]}
        for layer, kernel, bias in zip(_LAYERS, kernels, biases, strict=True)
    }
    return codebase, {"params": layers}


def _recognise(tensors: Mapping[str, np.ndarray]) -> tuple[str, str]:
    """The codebase, and what comes before its names. A target network yields to an online one."""
    found = {
        (codebase, name.removesuffix(key))
        for codebase in _LAYOUTS
        for key in _keys(codebase)
        for name in tensors
        if f".{name}".endswith(f".{key}")
    }
    online = {each for each in found if "target" not in each[1].lower()} or found
    if not online:
        raise InputError(
            f"The file has none of the layouts of {', '.join(_LAYOUTS)}. "
            f"It holds {_some(list(tensors)) or 'no tensors'}."
        )
    if len(online) > 1:
        prefixes = sorted(repr(prefix) for _, prefix in online)
        raise InputError(
            f"The file holds several networks, under {_some(prefixes)}. "
            "Save the one that gives Q-values in a file of its own."
        )
    return online.pop()


def _keys(codebase: str) -> list[str]:
    return [f"{layer}.{part}" for layer in _LAYOUTS[codebase] for part in ("weight", "bias")]


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
