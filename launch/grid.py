"""A sweep's grid, from the command line or a YAML file."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agents.settings import InputError, check_commas, suggest
from envs import secret_names
from envs.atari_sets import SETS
from experiments.settings.yaml_files import Node, Scalar, as_typed, by_flag, flag_name, load

MOST_POINTS = 10_000

_RANGE = re.compile(r"(\d{1,10})\.\.(\d{1,10})")

Axes = dict[str, list[str]]


class SweepFile(NamedTuple):
    options: dict[str, Any]
    axes: Axes
    fixed: dict[str, str]
    search: list[str]


def parse(texts: Sequence[str], flag: str = "--grid") -> Axes:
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
    return _axes([(name, _split(f"{flag}={name}", values)) for name, _, values in pairs])


def read(path: Path, options: Sequence[str]) -> SweepFile:
    """Every value stays the text that was typed. A mapping under `env_args` becomes JSON."""
    loaded = by_flag(path, load(path), f"{path} must hold experiment, grid and flags.")
    known = ["grid", "flags", "search", *options]
    if unknown := sorted(loaded.keys() - set(known)):
        raise InputError(
            f"{path} has the key {unknown[0]}. The experiment's flags go under grid or flags. "
            + suggest(unknown[0], known)
        )
    grid, fixed, search = (
        by_flag(path, loaded.pop(key, None), f"{path}: {key} must hold lines such as '  seed: 0'.")
        for key in ("grid", "flags", "search")
    )

    def text(name: str, node: Node) -> str:
        return _spelled(as_typed(path, name, node))

    def values(name: str, node: Node) -> list[str]:
        if isinstance(node, Scalar):
            return _split(f"{path}, line {node.line}", node.text)
        return [text(name, each) for each in (node if isinstance(node, list) else [node])]

    def domain(name: str, node: Node) -> str:
        if not isinstance(node, list):
            return text(name, node)
        return "choice:" + ",".join(each.replace(",", "\\,") for each in values(name, node))

    return SweepFile(
        {name: as_typed(path, name, node) for name, node in loaded.items()},
        _axes([(name, values(name, node)) for name, node in grid.items()]),
        {name: text(name, node) for name, node in fixed.items()},
        [f"{name}={domain(name, node)}" for name, node in search.items()],
    )


def combinations(axes: Axes) -> Iterator[dict[str, str]]:
    if (count := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"The grid has {count:,} points, and a sweep takes {MOST_POINTS:,}.")
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _split(subject: str, text: str) -> list[str]:
    """Splits at the commas that are neither escaped nor within a pair of brackets."""
    opened: list[int] = []
    commas: list[int] = []
    for found in re.finditer(r"[][(){}]|(?<!\\),", text):
        if found[0] == ",":
            commas.append(found.start())
        elif found[0] in "[({":
            opened.append(len(commas))
        elif opened:
            del commas[opened.pop() :]
    parts = [text[a + 1 : b] for a, b in itertools.pairwise([-1, *commas, len(text)])]
    # A value with commas of its own is checked by its setting.
    check_commas(subject, ",".join("_" if "," in part else part for part in parts))
    values = [part.strip().replace("\\,", ",") for part in parts]
    return values if values[-1] else values[:-1]


def _axes(pairs: list[tuple[str, list[str]]]) -> Axes:
    axes: Axes = {}
    for key, texts in pairs:
        if (name := flag_name(key)) in axes:
            raise InputError(f"The grid has {name} twice. Give its values once, as {name}=A,B.")
        # Each may be a range, so stop before all of them are written out.
        expanded = (value for text in texts for value in _expand(name, text))
        axes[name] = list(itertools.islice(expanded, MOST_POINTS + 1))
        if len(axes[name]) > MOST_POINTS:
            raise InputError(f"{name} has more values than the {MOST_POINTS:,} that a sweep takes.")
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


def _spelled(value: Any) -> str:
    """A value as its flag takes it."""
    if isinstance(value, dict):
        text = json.dumps(value)
        if repr(json.loads(text)) != repr(value):
            secret_names.refuse(text)
            raise InputError(f"A sweep passes {value} on as JSON, whose keys are text. Quote them.")
        return text
    return f"[{','.join(map(_spelled, value))}]" if isinstance(value, list) else value
