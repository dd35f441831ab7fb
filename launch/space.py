"""What a search is asked for: its flags, and a range or a list for each searched setting."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from agents.settings import Config, InputError, setting
from envs import secret_names
from experiments.settings.yaml_files import flag_name
from launch import grid

FORMS = "log:LOW:HIGH, uniform:LOW:HIGH, int:LOW:HIGH or choice:A,B,C"


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchConfig(Config):
    topic: ClassVar[str] = "With --search"

    trials: int = setting(20, "Trials in all. Raise it to go on.", at_least=1, at_most=1000)
    trials_at_once: int = setting(
        0, "Trials in a round. 0 means --parallel, and at least 4.", at_least=0
    )
    prune_at: tuple[float, ...] = setting(
        (0.15, 0.4), "Shares of a run's length at which poor trials stop. Empty for no pruning."
    )
    continue_trials: tuple[int, ...] = setting((), "Pruned trials to train to the end, as 3,7.")
    fresh_seeds: int = setting(
        5, "New seeds on which the best settings are scored.", at_least=0, at_most=1000
    )

    def check(self) -> None:
        stages = [0, *self.prune_at, 1]
        if stages != sorted(set(stages)):
            raise InputError("--prune_at needs rising numbers between 0 and 1, as 0.15,0.4.")


class Range(NamedTuple):
    """`kind` is log, uniform or int. Both ends are included."""

    kind: str
    low: float
    high: float
    is_whole: bool

    def spell(self, value: float) -> str:
        """Rounded to about a thousandth of the range, so that a person can type it.

        >>> Range("log", 1e-5, 1e-2, False).spell(0.00123456)
        '0.00123'
        >>> Range("uniform", 0.99, 0.999, False).spell(0.99123456)
        '0.99123'
        """
        if self.is_whole:
            return str(round(value))
        share = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        rounded = float(f"{value:.{3 + max(0, int(math.log10(share)))}g}")
        return repr(min(max(rounded, self.low), self.high))


Space = dict[str, Range | list[str]]


def parse(texts: Sequence[str]) -> Space:
    """
    >>> parse(["n-step=int:1:10", "double = choice: true, false"])
    {'n_step': Range(kind='int', low=1.0, high=10.0, is_whole=True), 'double': ['true', 'false']}
    """
    space: Space = {}
    for text in texts:
        key, _, form = text.partition("=")
        name, (kind, _, rest) = flag_name(key), form.partition(":")
        if name == "env_args":
            # Before any message quotes it.
            secret_names.refuse(form)
        if name in space:
            raise InputError(f"The search has {name} twice. Give it one range.")
        if name in ("seed", "num_seeds", "env", "vary"):
            raise InputError(f"{name} cannot be searched. --grid lists a trial's seeds and envs.")
        if name and (kind := kind.strip().lower()) == "choice":
            if not (choices := grid.parse([f"{name}={rest}"], "--search")[name])[1:]:
                raise InputError(f"--search={text} has one choice. List several, as choice:A,B.")
            space[name] = list(dict.fromkeys(choices))
        else:
            space[name] = _range(text, kind if name else "", rest)
    return space


def _range(text: str, kind: str, ends: str) -> Range:
    if kind not in ("log", "uniform", "int") or ends.count(":") != 1:
        raise InputError(f"--search={text} must be a flag, =, and one of {FORMS}.")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError:
        raise InputError(f"--search={text} needs two numbers, as log:1e-5:0.01.") from None
    if not (low < high and math.isfinite(high - low)):
        raise InputError(f"--search={text} needs two finite numbers, the lower one first.")
    if kind == "log" and low <= 0:
        raise InputError(f"--search={text}: a log range starts above 0. Raise it, or use uniform.")
    if kind == "int" and (low % 1 or high % 1):
        raise InputError(f"--search={text}: int needs whole numbers. Use uniform.")
    return Range(kind, low, high, kind == "int")


def corners(space: Space) -> list[dict[str, str]]:
    """Values that between them have every choice, and both ends of every range."""
    listed = {
        name: [f"{end:.17g}" for end in (x.low, x.high)] if isinstance(x, Range) else x
        for name, x in space.items()
    }
    count = max(map(len, listed.values()))
    return [{name: x[min(at, len(x) - 1)] for name, x in listed.items()} for at in range(count)]


def typed(space: Space, settings: Mapping[str, Any]) -> Space:
    """With whole numbers for the settings that take no others."""
    for name, domain in space.items():
        if isinstance(domain, Range) and type(settings.get(name)) not in (int, float):
            raise InputError(f"{name} is no number, so it has no range. Use {name}=choice:A,B.")
    return {
        name: x._replace(is_whole=True)
        if isinstance(x, Range) and type(settings.get(name)) is int
        else x
        for name, x in space.items()
    }


def find(domain: Range | list[str], text: str) -> str | None:
    """A typed value as the search spells it, if the search can choose it."""
    with contextlib.suppress(ValueError):
        value = float(text)
        if isinstance(domain, list):
            return next((each for each in domain if float(each) == value), None)
        return domain.spell(value) if domain.low <= value <= domain.high else None
    choices = domain if isinstance(domain, list) else []
    return next((each for each in choices if each.lower() == text.lower()), None)
