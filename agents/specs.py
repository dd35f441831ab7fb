"""Descriptions of observations and actions. A spec is a dictionary of these, by field."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from agents.settings import InputError

IMAGE, INSTRUCTION, STATE = "image", "natural_language_embedding", "state"


@dataclasses.dataclass(frozen=True)
class Array:
    """A field of an observation."""

    shape: tuple[int, ...]
    dtype: str = "float32"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Standardized(Array):
    """A vector that the network is given as (x - mean) / deviation, with one of each a number."""

    mean: list[float]
    deviation: list[float]


@dataclasses.dataclass(frozen=True)
class Bounded:
    """Real numbers from `low` to `high`. Each bound is one number, or one for each element."""

    shape: tuple[int, ...]
    low: Any
    high: Any

    def __post_init__(self) -> None:
        low, high = (np.broadcast_to(np.float32(x), self.shape) for x in (self.low, self.high))
        if not (np.isfinite([low, high]).all() and (low <= high).all()):
            raise InputError(f"Bounds must be finite and in order, and {low} to {high} are not.")
        object.__setattr__(self, "low", low.tolist())
        object.__setattr__(self, "high", high.tolist())


@dataclasses.dataclass(frozen=True)
class Discrete:
    """Whole numbers, `count` of them from `start` on."""

    count: int
    shape: tuple[int, ...] = ()
    start: int = 0


@dataclasses.dataclass(frozen=True)
class MultiDiscrete:
    """A vector of whole numbers, each from 0 up to its own count."""

    counts: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.counts),)


@dataclasses.dataclass(frozen=True)
class OneHot:
    """One choice of `count`, as a vector of int32 with a single 1."""

    count: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count,)


ObservationSpec = Mapping[str, Array]
ActionSpec = Mapping[str, Bounded | Discrete | OneHot]


def camera(index: int) -> str:
    """The field of a camera, counted from 0: image, image2, image3 and so on."""
    return f"{IMAGE}{index + 1}" if index else IMAGE


def cameras(fields: Iterable[str]) -> list[str]:
    """Those of an observation's fields that are cameras, in their order."""
    found = (name for name in fields if re.fullmatch(rf"{IMAGE}\d*", name))
    return sorted(found, key=lambda name: (len(name), name))


def blank(spec: ObservationSpec, *batch: int) -> dict[str, np.ndarray]:
    return {name: np.zeros((*batch, *field.shape), field.dtype) for name, field in spec.items()}


def check_fields(kind: str, values: Mapping[str, Any], spec: Mapping[str, Any], axes: int) -> None:
    """Refuses `values` unless each field has the shape in `spec`, after `axes` leading axes."""
    for name, field in spec.items():
        if name not in values:
            raise InputError(
                f"The {kind} has no {name!r}. It has {', '.join(values) or 'nothing'}."
            )
        shape = np.shape(values[name])
        if len(shape) < axes or shape[axes:] != tuple(field.shape):
            wanted = ", ".join(map(str, ("batch", "time")[:axes] + tuple(field.shape)))
            raise InputError(f"The {kind}'s {name} must be [{wanted}], not {list(shape)}.")
