"""A sweep's grid, from the command line or a YAML file."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agents.settings import InputError, suggest
from envs.atari_sets import SETS
from experiments.runtime.yaml_files import flag_name, load_yaml

MOST_POINTS = 10_000

# Text up to a comma that is neither escaped nor within brackets.
_VALUE = re.compile(r"((?:\\,|\[(?:[^][]|\[[^][]*\])*\]|\([^()]*\)|[^,])*+)(?:,|$)")
_RANGE = re.compile(r"(\d{1,10})\.\.(\d{1,10})")

Axes = dict[str, list[str]]


class SweepFile(NamedTuple):
    options: dict[str, Any]
    axes: Axes
    fixed: dict[str, str]


def parse(texts: Sequence[str]) -> Axes:
    """
    >>> parse(["seed=0..2", "--w=(1,0), (0,1)"])
    {'seed': ['0', '1', '2'], 'w': ['(1,0)', '(0,1)']}
    >>> parse(["init_from=,a,"])
    {'init_from': ['', 'a']}
    """
    pairs = [text.partition("=") for text in texts]
    for text, equals, _ in pairs:
        if not (equals and text.strip()):
            raise InputError(f"--grid={text} must be a flag and its values, as --grid=seed=0,1,2.")
    return _axes([(name, values) for name, _, values in pairs])


def read(path: Path, options: Sequence[str]) -> SweepFile:
    """Every value stays the text that was typed."""
    loaded = _mapping(load_yaml(path, "base"), f"{path} must hold experiment, grid and flags.")
    known = ["grid", "flags", *options]
    for key in sorted(loaded.keys() - set(known)):
        raise InputError(
            f"{path} has the key {key}. The experiment's flags go under grid or flags. "
            + suggest(key, known)
        )
    grid, fixed = (
        _mapping(loaded.pop(key, ""), f"{path}: {key} must hold lines such as '  seed: 0'.")
        for key in ("grid", "flags")
    )
    return SweepFile(loaded, _axes(list(grid.items())), {k: _text(k, v) for k, v in fixed.items()})


def combinations(axes: Axes) -> Iterator[dict[str, str]]:
    if (count := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"The grid has {count:,} points, and a sweep takes {MOST_POINTS:,}.")
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _axes(pairs: list[tuple[str, Any]]) -> Axes:
    axes: Axes = {}
    for key, given in pairs:
        if (name := flag_name(key)) in axes:
            raise InputError(f"The grid has {name} twice. Give its values once, as {name}=A,B.")
        if isinstance(given, list):
            texts = [_text(name, value) for value in given]
        else:
            found = _VALUE.findall(_text(name, given).strip())[:-1]
            texts = [text.strip().replace("\\,", ",") for text in found]
        axes[name] = [value for text in texts for value in _expand(name, text)]
        if not axes[name]:
            raise InputError(f"The grid has no values for {name}. Give some, as {name}=A,B.")
    return axes


def _expand(name: str, text: str) -> Sequence[str]:
    if ends := _RANGE.fullmatch(text):
        numbers = range(int(ends[1]), int(ends[2]) + 1)
        if not 0 < len(numbers) <= MOST_POINTS:
            raise InputError(f"{name}={text} must rise, over {MOST_POINTS:,} numbers at most.")
        return list(map(str, numbers))
    return SETS.get(re.sub(r"[\W_]", "", text.lower()), [text]) if name == "env" else [text]


def _mapping(value: Any, problem: str) -> dict[str, Any]:
    if not isinstance(value := value or {}, Mapping):
        raise InputError(problem)
    if len(named := {flag_name(key): each for key, each in value.items()}) < len(value):
        raise InputError(f"One of {', '.join(map(str, value))} is set twice.")
    return named


def _text(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        raise InputError(f"{name} needs values. Settings are not nested.")
    return f"[{','.join(_text(name, x) for x in value)}]" if isinstance(value, list) else value
