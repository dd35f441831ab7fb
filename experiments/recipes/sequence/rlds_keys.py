"""Which fields of an RLDS data set are the image, the instruction and the action."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from agents import specs
from agents.settings import InputError, matrix
from envs.datasets.rlds import Field
from experiments.recipes.sequence.settings import RldsConfig

Fields = Mapping[str, Field]


class Keys(NamedTuple):
    """`instruction` is empty if there is none."""

    image: str
    instruction: str
    actions: list[str]


def choose_keys(fields: Fields, config: RldsConfig) -> Keys:
    images = _keys(fields, lambda field: field.kind == "image" and None not in field.shape)
    # A camera on the wrist sees less of the scene than a fixed one.
    worse = ("wrist", "hand", "gripper", "depth", "goal")
    images.sort(key=lambda key: (any(word in key for word in worse), key != "observation/image"))
    image = _find("image_key", config.image_key or "".join(images[:1]), images, fields)

    texts = _keys(fields, lambda field: field == Field("text", ()))
    vectors = _keys(fields, lambda field: "float" in field.kind and len(field.shape) == 1)
    usual = [key for key in texts if "instruction" in key]
    if not config.sentence_encoder:
        usual = [key for key in vectors if "language_embedding" in key] + usual
    instruction = config.instruction_key.strip() or "".join(usual[:1])
    if instruction.lower() in ("none", "") and not config.sentence_encoder:
        instruction = ""
    else:
        fitting = texts if config.sentence_encoder else texts + vectors
        instruction = _find("instruction_key", instruction, fitting, fields)

    numbers = _keys(fields, lambda f: f.kind not in ("image", "text") and None not in f.shape)
    given = config.action_keys.replace(",", " ").split()
    usual = [key for key in numbers if key.split("/")[0] == "action"] or ["action"]
    actions = [_find("action_keys", key, numbers, fields) for key in given or usual]
    return Keys(image, instruction, list(dict.fromkeys(actions)))


def action_name(key: str) -> str:
    return key.removeprefix("action/")


def infer_action(values: Mapping[str, np.ndarray], config: RldsConfig) -> specs.ActionSpec:
    """The spec that covers `values` [steps, ...], with the bounds that `config` overrides."""
    real = {name: x for name, x in values.items() if x.dtype.kind == "f"}
    if len(real) > 1 and not config.action_keys and "," in config.action_low + config.action_high:
        raise InputError(
            "A list of bounds needs --action_keys, to give the fields' order. "
            f"The action has {', '.join(values)}."
        )
    flat = np.concatenate(
        [np.zeros((len(next(iter(values.values()))), 0))]
        + [x.reshape(len(x), -1) for x in real.values()],
        axis=1,
    )
    low = _bound("action_low", config.action_low, flat.min(axis=0))
    high = _bound("action_high", config.action_high, flat.max(axis=0))
    if (low > high).any():
        index = np.argmax(low > high)
        raise InputError(
            f"Number {index + 1} of the action would run from {low[index]:g} down to "
            f"{high[index]:g}. Give --action_low below --action_high."
        )
    spec: dict[str, specs.Bounded | specs.Discrete | specs.OneHot] = {}
    start = 0
    for name, x in values.items():
        shape = x.shape[1:]
        if name in real:
            own, start = slice(start, start + x[0].size), start + x[0].size
            spec[name] = specs.Bounded(shape, low[own].reshape(shape), high[own].reshape(shape))
        elif len(shape) == 1 and shape[0] > 1 and x.min() == 0 and (x.sum(axis=1) == 1).all():
            spec[name] = specs.OneHot(shape[0])
        else:
            spec[name] = specs.Discrete(int(x.max()) - int(x.min()) + 1, shape, int(x.min()))
    return spec


def _bound(flag: str, text: str, found: np.ndarray) -> np.ndarray:
    given = matrix(text)[0] if text else found
    if len(given) not in (1, len(found)):
        raise InputError(f"--{flag} needs 1 or {len(found)} numbers, and has {len(given)}.")
    return np.broadcast_to(given, found.shape)


def _keys(fields: Fields, fits: Callable[[Field], bool]) -> list[str]:
    return [key for key, field in fields.items() if fits(field)]


def _find(flag: str, given: str, fitting: list[str], fields: Fields) -> str:
    """The key that `given` is, or is the end of."""
    name = given.strip().removeprefix("steps/")
    found = [name] if name in fitting else [key for key in fitting if key.endswith(f"/{name}")]
    if len(found) == 1:
        return found[0]
    problem = (
        f"--{flag}={given} names no single key that fits" if given else f"No key fits --{flag}"
    )
    listing = (f"  {key}: {field.kind} {list(field.shape)}" for key, field in fields.items())
    raise InputError("\n".join([f"{problem}. The data set's steps have:", *listing]))
