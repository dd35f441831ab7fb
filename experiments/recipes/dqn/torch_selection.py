"""Picks the online Q-network's tensors out of all that a PyTorch checkpoint holds."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agents.settings import InputError
from experiments.formats.torch_file import Tensor

CONVOLUTIONS = ((32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3))
FEATURES = 64 * 7 * 7

# Other words for a target network.
_TARGETS = {"targ", "tgt", "old"}
# Each codebase's layers. Knowing them tells its network from whatever else a file holds.
_LAYOUTS = {
    "DeepRL": ("body.conv1", "body.conv2", "body.conv3", "body.fc4", "fc_head"),
    "CleanRL": ("network.0", "network.2", "network.4", "network.7", "network.9"),
    "Stable-Baselines3": (
        *(f"features_extractor.{name}" for name in ("cnn.0", "cnn.2", "cnn.4", "linear.0")),
        "q_net.0",
    ),
}


class Selection(NamedTuple):
    """A network's tensors. `layout` is the codebase that their names point to, or "shapes"."""

    tensors: list[Tensor]
    layout: str


def select(tensors: Sequence[Tensor], key: str = "") -> Selection:
    """The one network whose names begin with `key`. A target network yields to an online one."""
    within = [each for each in tensors if not key or each.name.startswith(f"{key}.")]
    if not tensors:
        raise InputError("The file holds no tensors. Write torch.save(model.state_dict(), FILE).")
    if not within:
        tops = dict.fromkeys(each.name.partition(".")[0] for each in tensors)
        raise InputError(f"--key={key} names nothing in the file. It holds {some(tops)}.")
    online = within
    for is_target in (lambda name: "target" in name.lower(), lambda name: words(name) & _TARGETS):
        others = [each for each in online if not is_target(each.name)]
        if any(each.shape == CONVOLUTIONS[0] for each in others):
            online = others
    return _by_names(online, within) or Selection(_by_shapes(online), "shapes")


def words(name: str) -> set[str]:
    """Those of a name, in lower case: "fc" and "adv" for "fc1_adv" and for "fcAdv"."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}


def some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _by_names(online: Sequence[Tensor], tensors: Sequence[Tensor]) -> Selection | None:
    names, found = {each.name for each in online}, []
    for codebase, layers in _LAYOUTS.items():
        for name in names:
            prefix = name.removesuffix(f"{layers[0]}.weight")
            if all(f"{prefix}{layer}.weight" in names for layer in layers):
                found.append((codebase, prefix))
    if len(found) != 1:
        return None
    codebase, prefix = found[0]
    own = [each for each in tensors if each.name.startswith(prefix)]
    return Selection(own, codebase) if len(own) == 2 * len(_LAYOUTS[codebase]) else None


def _by_shapes(tensors: Sequence[Tensor]) -> list[Tensor]:
    if any(each.name == "action_net.weight" for each in tensors):
        raise InputError("The file holds an actor-critic policy (action_net). Import a DQN's file.")
    firsts = [each.name for each in tensors if each.shape == CONVOLUTIONS[0]]
    if not firsts:
        shown = [each for each in tensors if len(each.shape) == 4] or tensors
        raise InputError(
            f"The file holds no Nature DQN, whose first convolution is {CONVOLUTIONS[0]}. "
            f"It has {some(f'{each.name} {each.shape}' for each in shown)}."
        )
    if len(firsts) > 1:
        shared = len(_common([name.split(".") for name in firsts]))
        keys = [".".join(name.split(".")[: shared + 1]) for name in firsts]
        raise InputError(
            f"The file holds several networks, under {some(keys)}. "
            f"Name the one that gives Q-values, as --key={keys[0]}."
        )

    # The network is the innermost dictionary that holds every layer that fits it.
    widths = {FEATURES} | {each.shape[0] for each in tensors if each.shape[1:] == (FEATURES,)}
    holders = [
        each.holder
        for each in tensors
        if each.shape in CONVOLUTIONS or (len(each.shape) == 2 and each.shape[1] in widths)
    ]
    scope = _common(holders)
    inside = [each for each in tensors if each.holder[: len(scope)] == scope]
    # Beside the state dicts of a network's parts, a lone tensor is a score or a counter.
    return inside if scope in holders else [each for each in inside if each.holder != scope]


def _common(paths: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """The keys with which every path begins."""
    levels = itertools.takewhile(lambda keys: len(set(keys)) == 1, zip(*paths, strict=False))
    return tuple(keys[0] for keys in levels)
