"""A setting is declared once; its flag, help, YAML key and validation derive from that."""

import contextlib
import dataclasses
import difflib
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np

T = TypeVar("T")

# Counters live on the device as int32.
MAX_COUNT = 2**31 - 2**20

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TYPES = {
    "bool": bool,
    "int": int,
    "float": float,
    "str": str,
    "tuple[int, ...]": tuple[int, ...],
    "tuple[float, ...]": tuple[float, ...],
}
# What other codebases call these settings.
_SYNONYMS = {
    "learning_rate": "lr step_size",
    "discount": "gamma",
    "replay_capacity": "buffer_size replay_size replay_buffer_size memory_size",
    "total_steps": "total_timesteps timesteps num_steps steps",
    "env": "env_id env_name game",
    "num_envs": "n_envs",
    "update_period": "train_freq train_frequency",
    "target_period": "target_update_interval target_network_frequency target_update_period",
    "learning_starts": "min_replay_history",
    "max_gradient_norm": "max_grad_norm",
    "epsilon_start": "start_e exploration_initial_eps",
    "epsilon_end": "end_e exploration_final_eps",
    "workdir": "logdir log_dir output_dir",
    "colour": "color rgb",
}
_BOUNDS = {
    "at least": operator.ge,
    "above": operator.gt,
    "at most": operator.le,
    "below": operator.lt,
}


class InputError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy.

    It writes a setting as `name` or `name=value`, as help texts do. A command shows those as flags.
    """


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
    whole_run: bool = False,
    needs: Callable[[Any], object] | None = None,
    otherwise: str = "",
) -> T:
    """Declares a field of a `Config`: a bool, an int, a float, a str, or a tuple of numbers.

    Args:
        default: The value unless a preset, a file or a flag gives another.
        help: What a command's help says.
        at_least, above, at_most, below: Bounds for a number.
        choices: The values that a str may have.
        when_true: Lets a number be used as a switch, which then means this.
        numbers: For a str that holds a row of numbers, as "1,-1", a row of whole ones, or rows,
            as "1,0;0,1". `matrix` reads it.
        whole_run: For a count of steps. The agent is given `total_steps` in place of 0.
        needs: From the config to whether its other settings let this one take effect.
        otherwise: Why they do not, for the message that refuses it.
    """
    if type(default) is int and at_most is None:
        at_most = MAX_COUNT
    metadata = {
        "help": help,
        "bounds": dict(zip(_BOUNDS, (at_least, above, at_most, below), strict=True)),
        "choices": choices,
        "when_true": when_true,
        "numbers": numbers,
        "whole_run": whole_run,
        "needs": needs,
        "otherwise": otherwise,
    }
    return dataclasses.field(default=default, metadata=metadata)


class _Arguments:
    """Keeps the names of the arguments that made it. A slot keeps them out of `vars`."""

    __slots__ = ("_passed",)
    _passed: set[str]

    def __new__(cls, *_: Any, **values: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_passed", set(values))
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(_Arguments):
    """Settings that convert and check their values when they are made."""

    # The heading, in a command's help, of the fields that a class declares.
    topic: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _parse(field, getattr(self, field.name)))
        self.check()

    def check(self) -> None:
        """Raises `InputError` for settings that are each valid but cannot combine."""

    def checked_as(self, kind: type, owner: str) -> Self:
        if not isinstance(self, kind):
            raise InputError(f"{owner} needs a {kind.__name__}, not a {type(self).__name__}.")
        return self


def chosen(config: Config) -> set[str]:
    """The settings that were passed to make it, or that differ from their first declaration."""
    classes = filter(dataclasses.is_dataclass, type(config).__mro__)
    first = {field.name: field.default for each in classes for field in dataclasses.fields(each)}
    # `dataclasses.replace` passes them all.
    passed = config._passed if len(config._passed) < len(first) else set()
    return passed | {name for name, value in vars(config).items() if value != first[name]}


def inert(config: Config) -> set[str]:
    """The settings whose declared `needs` are not met."""
    needs = {field.name: field.metadata.get("needs") for field in dataclasses.fields(config)}
    return {name for name, are_met in needs.items() if are_met and not are_met(config)}


def declared(field: dataclasses.Field[Any]) -> dict[str, Any]:
    """What `setting` was told about a field, and its "type". A plain field has the defaults."""
    # With `from __future__ import annotations`, a type is text.
    kind = _TYPES.get(field.type) if isinstance(field.type, str) else field.type
    if kind not in _TYPES.values():
        raise InputError(
            f"The setting {field.name} is declared as {field.type}. Make it one of "
            f"{', '.join(_TYPES)}. For anything else, use a str with choices."
        )
    plain: Any = setting(0.0, "")
    return {**plain.metadata, **field.metadata, "type": kind}


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence with the known names nearest to a mistyped one."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    for ours, theirs in _SYNONYMS.items():
        if ours in by_lower and name.lower() in theirs.split():
            return f"Did you mean {ours}?"
    nearest = difflib.get_close_matches(name.lower(), by_lower, cutoff=0.5)
    if nearest:
        return f"Did you mean {' or '.join(by_lower[match] for match in nearest)}?"
    return f"Choose from {', '.join(by_lower.values())}."


def choose(setting: str, value: object, choices: Iterable[str]) -> str:
    """The choice that `value` spells, whatever its case."""
    plain = {each.lower().replace("-", "_"): each for each in choices}
    name = str(value).strip().lower().replace("-", "_")
    if name not in plain:
        raise InputError(f"`{setting}` cannot be {value!r}. {suggest(name, plain.values())}")
    return plain[name]


def matrix(text: str) -> np.ndarray:
    """The value of a setting with `numbers`, [rows, columns]."""
    return np.array([row.split(",") for row in text.split(";")], np.float32)


def counts(text: str) -> list[int]:
    return matrix(text)[0].astype(int).tolist()


def _parse(field: dataclasses.Field[Any], value: object) -> Any:
    # A setting that varies between seeds was checked as a number. This module imports no JAX.
    if any(kind.__name__ == "Tracer" for kind in type(value).__mro__):
        return value
    text, about = str(value).strip(), declared(field)
    if about["numbers"]:
        return _parse_rows(field, _spelled(value))
    if about["type"] in (tuple[int, ...], tuple[float, ...]):
        check_commas(f"`{field.name}`", _spelled(value))
        words = re.findall(r"[^][\s,()]+", _spelled(value))
        return tuple(_parse_number(field, each, about["type"] == tuple[int, ...]) for each in words)
    if isinstance(value, list) or value is None:
        raise InputError(f"{field.name} needs a single value, not {value}.")
    if about["choices"]:
        return choose(field.name, value, about["choices"])
    if about["type"] is str:
        return str(value)
    truth = _TRUTH.get(text.lower())
    if about["type"] is bool:
        if truth is None and text not in ("0", "1"):
            raise InputError(f"`{field.name}` must be true or false, not {value!r}.")
        return truth or text == "1"
    if truth is not None and about["when_true"] is not None:
        return about["when_true"] if truth else about["type"](0)
    return _parse_number(field, text, whole=about["type"] is int)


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
        check_commas(f"`{field.name}`", line)
    rows = [row for line in lines if (row := re.findall(r"[^\s,\[(]+", line))]
    one_row = field.metadata["numbers"] != "rows"
    if len({len(row) for row in rows}) != 1 or (one_row and len(rows) > 1):
        form = "one row of numbers, as 1,2" if one_row else "rows of equal length, as '1,0;0,1'"
        raise InputError(f"`{field.name}` must be {form}, not {text!r}.")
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
            f"`{field.name}={text}` is ambiguous: the mark may group thousands or begin a "
            f"fraction. Write a whole number with digits only, as {re.sub('[.,]', '', text)}."
        )
    number = math.nan
    with contextlib.suppress(ValueError, OverflowError):
        # YAML also has 0x10, 0o20 and 0b10000, and allows an underscore after any digit.
        digits = re.sub(r"(?<=[\d.])_+", "", text)
        number = float(int(digits, 0) if re.match(r"[-+]?0[xob]", digits) else digits)
    if whole and not number.is_integer():
        raise InputError(f"`{field.name}` must be a whole number, as 32 or 1e6, not {text!r}.")
    if not math.isfinite(number):
        raise InputError(f"`{field.name}` must be a finite number, as 0.5 or 1e-4, not {text!r}.")
    for relation, bound in field.metadata.get("bounds", {}).items():
        if bound is not None and not _BOUNDS[relation](number, bound):
            raise InputError(f"`{field.name}` must be {relation} {bound}, not {text}.")
    return int(number) if whole else number
