"""A setting is declared once; its flag, help, YAML key and validation derive from that."""

import contextlib
import dataclasses
import difflib
import math
import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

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
    numbers: Literal["row", "counts", "rows"] | None = None,
) -> T:
    """Declares a field of a `Config`.

    A number with `when_true` can also be used as a switch. Text with `numbers` holds a row of
    them, as "1,-1", a row of whole ones, or rows, as "1,0;0,1". `matrix` reads it.
    """
    if type(default) is int and at_most is None:
        at_most = MAX_COUNT
    bounds = dict(zip(_BOUNDS, (at_least, above, at_most, below), strict=True))
    metadata = {"help": help, "bounds": bounds, "choices": choices, "when_true": when_true}
    return dataclasses.field(default=default, metadata=metadata | {"numbers": numbers})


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


def matrix(text: str) -> np.ndarray:
    """The value of a setting with `numbers`, [rows, columns]."""
    return np.array([row.split(",") for row in text.split(";")], np.float32)


def counts(text: str) -> list[int]:
    return matrix(text)[0].astype(int).tolist()


def _parse(field: dataclasses.Field[Any], value: object) -> Any:
    text = str(value).strip()
    if field.metadata["numbers"]:
        return _parse_rows(field, _spelled(value))
    if isinstance(value, list):
        raise InputError(f"{field.name} needs a single value, not the list {value}.")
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
    return _parse_number(field, text, whole=field.type is int)


def _spelled(value: Any) -> str:
    """As `str`, but with no type's name around a NumPy number in a list."""
    if isinstance(value, list | tuple) or np.ndim(value):
        return f"[{','.join(map(_spelled, value))}]"
    return str(value).strip()


def _parse_rows(field: dataclasses.Field[Any], text: str) -> str:
    """Gives "(1, -1)", "[[1, 0], [0, 1]]" and "1 0; 0 1" one spelling."""
    if not text and not field.default:
        return ""
    lines = re.split(r"[;\])\n]", text.replace("−", "-"))
    for line in lines:
        check_commas(f"--{field.name}", line)
    rows = [row for line in lines if (row := re.findall(r"[^\s,\[(]+", line))]
    one_row = field.metadata["numbers"] != "rows"
    if len({len(row) for row in rows}) != 1 or (one_row and len(rows) > 1):
        form = "one row of numbers, as 1,2" if one_row else "rows of equal length, as '1,0;0,1'"
        raise InputError(f"--{field.name} must be {form}, not {text!r}.")
    whole = field.metadata["numbers"] == "counts"
    return ";".join(
        ",".join(f"{_parse_number(field, each, whole) + 0.0:.9g}" for each in row) for row in rows
    )


def check_commas(subject: str, text: str) -> None:
    """Refuses a list in which a comma may be part of a number, as in "1,000" or "0,5, 0,9"."""
    words = [word for each in re.split(r"[][()\s]", text) if (word := each.strip(","))]
    joined = [word for word in words if "," in word]
    padded = [word for word in joined if re.search(r"(^|,)[-+]?(0|[1-9]\d*),0\d", word)]
    # Where spaces separate some values, a comma without one may mean something else.
    thousands = all(re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", word) for word in joined)
    decimals = all(re.fullmatch(r"[-+]?\d+,\d+", word) for word in words)
    if padded or (joined and len(words) > 1 and (thousands or decimals)):
        raise InputError(
            f"{subject}: {(padded or joined)[0]} is ambiguous: it may be one number or several. "
            "Write a number with no comma, as 1000 or 0.5, and a list as 1, 2, 3."
        )


def _parse_number(field: dataclasses.Field[Any], text: str, whole: bool) -> float:
    if whole and re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+", text):
        raise InputError(
            f"--{field.name}={text} is ambiguous: the mark may group thousands or begin a "
            f"fraction. Write a whole number with digits only, as {re.sub('[.,]', '', text)}."
        )
    number = math.nan
    with contextlib.suppress(ValueError, OverflowError):
        # YAML also has 0x10, 0o20 and 0b10000, and allows an underscore after any digit.
        digits = re.sub(r"(?<=[\d.])_+", "", text)
        number = float(int(digits, 0) if re.match(r"[-+]?0[xob]", digits) else digits)
    if whole and not number.is_integer():
        raise InputError(f"--{field.name} must be a whole number, as 32 or 1e6, not {text!r}.")
    if not math.isfinite(number):
        raise InputError(f"--{field.name} must be a finite number, as 0.5 or 1e-4, not {text!r}.")
    for relation, bound in field.metadata["bounds"].items():
        if bound is not None and not _BOUNDS[relation](number, bound):
            raise InputError(f"--{field.name} must be {relation} {bound}, not {text}.")
    return int(number) if whole else number
