"""Which keys of a data set are the cameras, the state, the instruction and the action."""

import itertools
import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agents import specs
from agents.settings import InputError
from envs.datasets.reader import Episode, Field
from experiments.recipes.sequence.interface import Interface
from experiments.recipes.sequence.settings import DatasetConfig

Fields = Mapping[str, Field]
# Gives the scanned episodes with these keys.
Sample = Callable[[Sequence[str]], Iterator[Episode]]

# A camera on the wrist sees less of the scene than a fixed one.
_CLOSE = ("wrist", "hand", "gripper")
# No robot has these while it acts, or they are no colour picture.
_NO_VIEW = ("depth", "goal", "next_obs", "segmentation", "mask")
# The robot's own state, as data sets name it. A simulator's whole state is none of these.
_STATES = (
    ["observation.state"],
    ["observation/state"],
    ["observation/proprio"],
    ["state"],
    ["observation/joint_position", "observation/gripper_position"],  # DROID
    ["observations/qpos"],  # ALOHA
    ["obs/robot0_eef_pos", "obs/robot0_eef_quat", "obs/robot0_gripper_qpos"],  # robomimic
    ["obs/joint_states", "obs/gripper_states"],  # LIBERO
    ["gripper"],  # --task=pick_and_place, and its recordings
    ["observation/gripper"],
)
# Without a camera, these are all that the policy can go by.
_OBSERVED = re.compile(r"state$|obs(ervations?)?($|[/.])")
# Episodes that are looked at for black cameras.
_SAMPLE = 16
_BOOKKEEPING = re.compile(r"is_(first|last|terminal)|timestamp|(frame_|episode_|task_)?index")

_log = logging.getLogger(__name__)


class Keys(NamedTuple):
    """`instruction` is empty if there is none."""

    images: list[str]
    state: list[str]
    instruction: str
    actions: list[str]

    def all(self) -> list[str]:
        return [key for key in (*self.actions, *self.state, *self.images, self.instruction) if key]

    def stored(self, fields: Fields) -> dict[str, Any]:
        """As `Interface.origin` has them."""
        state = [[key, math.prod(fields[key].shape)] for key in self.state]
        optional = {"image": "".join(self.images[:1]), "other_images": self.images[1:]}
        usual = {"instruction": self.instruction, "actions": self.actions}
        return usual | {name: keys for name, keys in (optional | {"state": state}).items() if keys}


def choose(fields: Fields, config: DatasetConfig, sample: Sample) -> Keys:
    actions = _actions(fields, config.action_keys)
    images = cameras(fields, config.image_keys, sample)
    sensed = state(fields, config.state_keys, actions, images)
    return Keys(images, sensed, _instruction(fields, config, sample), actions)


def of_run(fields: Fields, interface: Interface) -> Keys:
    """Those that a policy was trained with. `fields` must have them all."""

    def found(names: Sequence[str], fits: Callable[[Field], bool]) -> list[str]:
        return [_find(f"The policy's {name}", name, _keys(fields, fits), fields) for name in names]

    told = [interface.instruction_key()] if specs.INSTRUCTION in interface.observation else []
    actions = interface.origin.get("keys", {}).get("actions", list(interface.action))
    return Keys(
        found(list(interface.camera_keys().values()), lambda field: field.is_image),
        found(list(interface.state_keys()), lambda field: field.is_numbers),
        "".join(found(told, lambda field: field.is_text or field.is_numbers)),
        found(actions, lambda field: field.is_numbers),
    )


def action_name(key: str) -> str:
    return key.removeprefix("action/")


def describe(fields: Fields, keys: Keys) -> list[str]:
    """A line for each kind of key that is used, and one for those that are left out."""
    left = [key for key in fields if key not in keys.all() and not _BOOKKEEPING.fullmatch(key)]
    groups = {
        "Cameras": keys.images,
        "State": keys.state,
        "Instruction": [keys.instruction] if keys.instruction else [],
        "Action": keys.actions,
        "Left out": left,
    }
    return [
        f"  {title}: {', '.join(f'{key} ({_about(fields[key])})' for key in own) or 'none'}"
        for title, own in groups.items()
    ]


def _names(text: str) -> list[str]:
    """Of a list as typed: with commas or spaces, and perhaps Python's brackets and quotes."""
    return list(dict.fromkeys(re.findall(r"""[^][\s,'"]+""", text)))


def cameras(fields: Fields, text: str, sample: Sample | None = None) -> list[str]:
    """Those that `--image_keys` asks for. With a `sample`, black ones are noticed."""
    images, given = _keys(fields, lambda field: field.is_image), _names(text)
    if text.strip().lower() == "none":
        return []
    if given and text.strip().lower() != "all":
        chosen = _find_all("image_keys", given, images, fields)
        black = _black(chosen, sample) if sample else []
    else:
        shown = [key for key in fields if not any(word in key for word in _NO_VIEW)]
        views = [key for key in shown if key in images]
        if not views and (odd := [key for key in shown if _may_be_camera(key, fields[key])]):
            problem = (
                f"{odd[0]} is no camera that can be read. To do without, give --image_keys=none"
            )
            raise _unknown(problem, fields)
        views.sort(key=lambda key: (any(w in key for w in _CLOSE), key != "observation/image"))
        black = _black(views, sample) if sample else []
        lit = [key for key in views if key not in black]
        # Cameras share an encoder.
        alike = [key for key in lit if fields[key].shape[2] == fields[lit[0]].shape[2]]
        chosen = alike if given else alike[:1]
    for key in black:
        effect = "the policy will see nothing in it" if key in chosen else "it is left out"
        _log.warning(f"The camera {key} is all black in the episodes sampled, so {effect}.")
    return chosen


def _may_be_camera(key: str, field: Field) -> bool:
    return len(field.shape) >= 3 or bool(re.search("image|rgb|video", key, re.IGNORECASE))


def _black(images: list[str], sample: Sample) -> list[str]:
    def is_lit(frames: Any) -> bool:
        times = {0, len(frames) // 2, len(frames) - 1}
        return any(frames[time : time + 1].any() for time in sorted(times))

    some = {key: itertools.islice(sample([key]), _SAMPLE) for key in images}
    return [key for key in images if not any(is_lit(each.columns[key]) for each in some[key])]


def state(fields: Fields, text: str, actions: list[str], images: list[str]) -> list[str]:
    """The keys that `--state_keys` asks for."""
    numbers, word = _keys(fields, lambda field: field.is_numbers), text.strip().lower()
    free = [key for key in numbers if key not in actions]
    if word not in ("auto", ""):
        chosen = _find_all("state_keys", [] if word == "none" else _names(text), numbers, fields)
    elif images:
        chosen = next((keys for keys in _STATES if word and set(keys) <= set(free)), [])
    else:
        # A copy of the action would show the policy its answer.
        others = re.compile("|".join(["action", "language", "instruction", *_NO_VIEW]))
        chosen = [key for key in free if _OBSERVED.match(key) and not others.search(key)]
    if not (chosen or images):
        raise _unknown("There is no camera to see by, so the policy needs --state_keys", fields)
    if shared := set(chosen) & set(actions):
        raise InputError(
            f"{shared.pop()} is both in --state_keys and in the action, so the policy would be "
            "shown its answer. Leave it out of one."
        )
    return chosen


def _instruction(fields: Fields, config: DatasetConfig, sample: Sample) -> str:
    texts = _keys(fields, lambda field: field.is_text)
    vectors = _keys(fields, lambda f: f.is_numbers and "float" in f.kind and len(f.shape) == 1)
    vectors, given = [] if config.sentence_encoder else vectors, config.instruction_key.strip()
    if given.lower() == "none" and not config.sentence_encoder:
        return ""
    if given:
        usual = _find_all("instruction_key", [given], texts + vectors, fields)
    else:
        usual = [key for key in vectors if "language_embedding" in key]
        usual += [key for key in texts if "instruction" in key or key in ("task", "prompt")]
    for key in usual:
        if any(np.any(episode.columns[key].astype(bool)) for episode in sample([key])):
            return key
        blank = "empty" if key in texts else "all zeros"
        effect = "it tells the policy nothing" if given else "it is left out"
        _log.warning(f"{key} is {blank} in the episodes sampled, so {effect}.")
    if config.sentence_encoder and not given:
        raise _unknown("--sentence_encoder needs a text, and no key fits --instruction_key", fields)
    return usual[0] if given else ""


def _actions(fields: Fields, text: str) -> list[str]:
    numbers = _keys(fields, lambda field: field.is_numbers)
    if given := _names(text):
        return _find_all("action_keys", given, numbers, fields)
    usual = sorted(key for key in numbers if re.fullmatch("actions?", key))[:1]
    usual = usual or [key for key in numbers if re.match(r"actions?[/.]", key)]
    if not usual:
        raise _unknown("No key fits --action_keys", fields)
    # One vector can hold all of an arm's pose. Two of that size are two arms, or one said twice.
    poses = [
        key
        for key in usual
        if math.prod(fields[key].shape) >= 6 and not re.search(r"left|right|\d", key)
    ]
    same = [key for key in poses if fields[key].shape == fields[poses[0]].shape]
    if len(same) > 1:
        one = ",".join(key for key in usual if key not in same[1:])
        raise InputError(
            f"{', '.join(same)} may be encodings of one action, or parts of it. Say which to "
            f"learn, as --action_keys={one}."
        )
    # Mobile ALOHA stores its wheels' speeds beside its arms' joints.
    return usual + [key for key in numbers if key == "base_action"]


def _keys(fields: Fields, fits: Callable[[Field], bool]) -> list[str]:
    return [key for key, field in fields.items() if fits(field)]


def _find_all(flag: str, given: list[str], fitting: list[str], fields: Fields) -> list[str]:
    return list(dict.fromkeys(_find(f"--{flag}={name}", name, fitting, fields) for name in given))


def _find(subject: str, given: str, fitting: list[str], fields: Fields) -> str:
    """The key that `given` is, or is the end of."""
    name = given.removeprefix("steps/").lstrip("/")
    endings = f"/{name}", f".{name}"
    found = [name] if name in fitting else [key for key in fitting if key.endswith(endings)]
    found = [key for key in found if not key.startswith("next_obs/")] or found
    if len(found) != 1:
        raise _unknown(f"{subject} names no single key that fits", fields)
    return found[0]


def _unknown(problem: str, fields: Fields) -> InputError:
    listing = (f"  {key}: {_about(field)}" for key, field in fields.items())
    return InputError("\n".join([f"{problem}. The data set's steps have:", *listing]))


def _about(field: Field) -> str:
    return f"{field.kind} {list(field.shape)}" if field.shape else field.kind
