"""A setting is declared once; its flag, help, YAML key and validation derive from that."""

import contextlib
import dataclasses
import difflib
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

# Counters live on the device as int32.
MAX_COUNT = 2**31 - 2**20

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_BOUNDS = {
    "at least": operator.ge,
    "above": operator.gt,
    "at most": operator.le,
    "below": operator.lt,
}


class InputError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


def setting(
    default: T,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    choices: Sequence[str] = (),
    when_true: float | None = None,
) -> T:
    """Declares a field of a `Config`. A number with `when_true` can also be used as a switch."""
    if type(default) is int and at_most is None:
        at_most = MAX_COUNT
    bounds = dict(zip(_BOUNDS, (at_least, above, at_most, below), strict=True))
    metadata = {"help": help, "bounds": bounds, "choices": choices, "when_true": when_true}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Settings that convert and check their values when they are made."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _parse(field, getattr(self, field.name)))
        self.check()

    def check(self) -> None:
        """Raises `InputError` for settings that are each valid but cannot combine."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence with the known names nearest to a mistyped one."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, cutoff=0.5)
    if nearest:
        return f"Did you mean {' or '.join(by_lower[match] for match in nearest)}?"
    return f"Choose from {', '.join(by_lower.values())}."


def choose(flag: str, value: object, choices: Iterable[str]) -> str:
    """The choice that `value` spells, whatever its case."""
    name = str(value).strip().lower().replace("-", "_")
    if name not in choices:
        raise InputError(f"--{flag} cannot be {value!r}. {suggest(name, choices)}")
    return name


def _parse(field: dataclasses.Field[Any], value: object) -> Any:
    text = str(value).strip()
    if field.metadata["choices"]:
        return choose(field.name, value, field.metadata["choices"])
    if field.type is str:
        return str(value)
    truth = _TRUTH.get(text.lower())
    if field.type is bool:
        if truth is None and text not in ("0", "1"):
            raise InputError(f"--{field.name} must be true or false, not {value!r}.")
        return truth or text == "1"
    if truth is not None and field.metadata["when_true"] is not None:
        return truth * field.metadata["when_true"]
    return _parse_number(field, text)


def _parse_number(field: dataclasses.Field[Any], text: str) -> float:
    number = math.nan
    with contextlib.suppress(ValueError):
        number = float(text)
    if field.type is int and not number.is_integer():
        raise InputError(f"--{field.name} must be a whole number, as 32 or 1e6, not {text!r}.")
    if not math.isfinite(number):
        raise InputError(f"--{field.name} must be a finite number, as 0.5 or 1e-4, not {text!r}.")
    for relation, bound in field.metadata["bounds"].items():
        if bound is not None and not _BOUNDS[relation](number, bound):
            raise InputError(f"--{field.name} must be {relation} {bound}, not {text}.")
    return int(number) if field.type is int else number
