"""From what a robot sends, under its data set's own keys, to the fields that a policy takes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from agents import specs
from agents.settings import InputError
from experiments.recipes.sequence.interface import Interface

PROMPT = "prompt"


class Observations:
    """Checks and converts one step's observation. It keeps no history.

    Attributes:
        expected: The shape under each key that the policy needs. A text's is None.
    """

    def __init__(self, interface: Interface, encoder: str = "") -> None:
        """`encoder` may name a copy of the run's sentence encoder."""
        self._interface, spec = interface, interface.observation
        wanted = encoder or interface.sentence_encoder
        self._encoder = interface.open_encoder(encoder) if wanted else None
        self.expected: dict[str, tuple[int, ...] | None] = {
            **{key: spec[name].shape for name, key in interface.camera_keys().items()},
            **{key: (size,) for key, size in interface.state_keys().items()},
        }
        if self._encoder:
            self.expected[PROMPT] = None
        elif specs.INSTRUCTION in spec:
            self.expected[interface.instruction_key()] = spec[specs.INSTRUCTION].shape

    def convert(self, observation: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The fields of the interface's spec, with no batch axis. Further keys are passed over."""
        interface = self._interface
        if not isinstance(observation, Mapping):
            raise InputError(f"An observation is a dictionary with {', '.join(self.expected)}.")
        if missing := [key for key in self.expected if key not in observation]:
            raise InputError(
                f"The observation has no {', '.join(missing)}. It has "
                f"{', '.join(map(str, observation)) or 'nothing'}, and the policy takes "
                f"{', '.join(self.expected)}."
            )
        fields = {
            name: _image(key, observation[key], interface.observation[name].shape)
            for name, key in interface.camera_keys().items()
        }
        if state := [_vector(k, observation[k], n) for k, n in interface.state_keys().items()]:
            fields[specs.STATE] = np.concatenate(state)
        if self._encoder:
            if not isinstance(prompt := observation[PROMPT], str):
                raise InputError(f"{PROMPT} must be a text, not {type(prompt).__name__}.")
            fields[specs.INSTRUCTION] = self._encoder([prompt])[0]
        elif field := interface.observation.get(specs.INSTRUCTION):
            key = interface.instruction_key()
            fields[specs.INSTRUCTION] = _vector(key, observation[key], math.prod(field.shape))
        return fields


def _image(key: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    image = _numbers(key, value)
    if image.shape != shape and image.shape == (shape[2], *shape[:2]):
        image = image.transpose(1, 2, 0)  # LeRobot and ALOHA's clients put the channels first.
    if image.shape != shape:
        raise InputError(f"{key} must be {list(shape)} as in training, not {list(image.shape)}.")
    if image.dtype == np.uint8:
        return image
    low, high, scale = image.min(), image.max(), 255 if image.dtype.kind == "f" else 1
    if not 0 <= low <= high <= 255 / scale:
        raise InputError(
            f"{key} must be uint8, or floats in [0, 1], and is {image.dtype} from {low:g} to "
            f"{high:g}."
        )
    return np.rint(np.float32(scale) * image).astype(np.uint8)


def _vector(key: str, value: Any, size: int) -> np.ndarray:
    if (vector := _numbers(key, value).ravel()).size != size:
        raise InputError(f"{key} must have {size} numbers as in training, not {vector.size}.")
    if not (np.abs(vector, dtype=np.float64) <= np.finfo(np.float32).max).all():
        raise InputError(f"{key} has a value that is not finite.")
    return vector.astype(np.float32)


def _numbers(key: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{key} must be an array, and its rows differ in length.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{key} must be an array of numbers, not {type(value).__name__}.")
    return array
