"""Other people's Atari and MuJoCo scores, each with the protocol that it was measured under.

A line of `published.jsonl` is an agent. For each game it has a list with an entry for each of its
`steps`: the mean over runs, then the lowest and the highest run where the source gives them.
"""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from envs.atari_sets import SETS


class Source(NamedTuple):
    """`protocol` holds what is known of it, by the keys of a run's own."""

    name: str
    credit: str
    kind: str
    protocol: dict[str, Any]


_USUAL = {"frame_skip": 4, "max_episode_steps": 27_000, "full_action_space": False}
_NO_OPS = _USUAL | {"sticky_actions": 0.0, "noop_max": 30}
_STICKY = _NO_OPS | {"sticky_actions": 0.25, "reset_after_lost_life": False}
_100K = _NO_OPS | {"epsilon": 0.001}


def _dopamine(name: str, runs: str) -> Source:
    credit = f"github.com/google/dopamine: {runs}. The games of the last 250k steps, in 3 to 5 runs"
    return Source(name, credit, "training", _STICKY | {"noop_max": 1, "fire_reset": False})


def _bbf(updates: int, runs: str) -> Source:
    credit = (
        f"github.com/google-research/google-research, bigger_better_faster: {runs} runs with "
        f"{updates} updates a step"
    )
    return Source(f"{updates} updates a step", credit, "evaluation", _100K)


def _mujoco(name: str, version: str, kind: str, credit: str) -> Source:
    rules = {"version": version, "max_episode_steps": 1000, "env_args": ""}
    return Source(f"{name}, {version}", credit, kind, rules)


MUJOCO = re.compile(r"(?:gymnasium:)?(?:HalfCheetah|Hopper|Walker2d|Ant)-(v[345])")

_SOURCES = {
    "cleanrl_mujoco": _mujoco(
        "CleanRL", "v4", "training", "github.com/vwxyzjn/cleanrl, docs/benchmark: 3 runs"
    ),
    "tianshou": _mujoco(
        "Tianshou",
        "v3",
        "evaluation",
        "github.com/thu-ml/tianshou 1.0.0, examples/mujoco: 10 runs. SAC's temperature is fixed",
    ),
    "zoo": _mujoco(
        "RL Zoo",
        "v3",
        "evaluation",
        "github.com/DLR-RM/rl-trained-agents: one run of Stable-Baselines3",
    ),
    "dopamine_cnn": _dopamine("Dopamine", "JAX, with the Nature network"),
    "dopamine_impala": _dopamine("Dopamine, Impala", "JAX, with the Impala network"),
    "dopamine_legacy": _dopamine("Dopamine, legacy", "its earlier baselines"),
    "btr": Source(
        "Beyond the Rainbow",
        "github.com/VIPTankz/BeyondTheRainbowICML: 100 games, with ε 0.01 until 31M steps, then 0",
        "evaluation",
        _STICKY,
    ),
    "vanhasselt2019": Source(
        "van Hasselt et al.",
        "van Hasselt et al. (2019), as github.com/mila-iqia/spr quotes it",
        "evaluation",
        _100K,
    ),
    "agarwal2021": Source(
        "Agarwal et al.",
        "Agarwal et al. (2021): 100 runs, from github.com/eloialonso/iris",
        "evaluation",
        _100K,
    ),
    "bbf_rr8": _bbf(8, "52 to 60"),
    "bbf_rr2": _bbf(2, "14"),
    "mnih2015": Source(
        "Mnih et al.",
        "Mnih et al. (2015)",
        "evaluation",
        _NO_OPS | {"epsilon": 0.05, "max_episode_steps": 4500},
    ),
    "hessel2018": Source("Hessel et al.", "Hessel et al. (2018)", "evaluation", _NO_OPS),
    "cleanrl": Source("CleanRL", "CleanRL's documentation", "training", _NO_OPS),
}
# These appear only among a game's further scores, which keeps tables and figures readable.
_FURTHER = ("dopamine_impala", "dopamine_legacy", "bbf_rr2", "C51", "QR-DQN")
_SHORT, _FIRST_OF_CURVES = 100_000, 250_000


class Score(NamedTuple):
    """The mean over runs, with the lowest and the highest."""

    mean: float
    low: float | None = None
    high: float | None = None
    runs: int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Baseline:
    name: str
    source: Source
    is_featured: bool
    steps: list[int]
    games: dict[str, list[list[Any]]]

    def score(self, game: str, steps: int) -> Score:
        return Score(*self.games[game][self.steps.index(steps)])


class Reference(NamedTuple):
    """A baseline at the published step that is nearest to the length of some runs.

    Attributes:
        differences: The baseline's value of each part of the protocol in which the runs differ.
    """

    baseline: Baseline
    steps: int
    has_same_length: bool
    differences: dict[str, Any]

    @property
    def is_featured(self) -> bool:
        """A lone score says little about a much longer or shorter run."""
        is_near = self.has_same_length or len(self.baseline.steps) > 1 or self.steps == _SHORT
        return self.baseline.is_featured and is_near

    @property
    def caveat(self) -> str:
        parts = {"length": not self.has_same_length, "protocol": bool(self.differences)}
        other = " and ".join(name for name, differs in parts.items() if differs)
        return f"other {other}" if other else ""

    def score(self, game: str) -> Score | None:
        return self.baseline.score(game, self.steps) if game in self.baseline.games else None


@functools.cache
def baselines() -> list[Baseline]:
    found = []
    for line in map(json.loads, Path(__file__).with_suffix(".jsonl").read_bytes().splitlines()):
        source = _SOURCES[line["source"]]
        is_featured = line["source"] not in _FURTHER and line["agent"] not in _FURTHER
        name = f"{line['agent']} ({source.name})"
        games = line["games"]
        if "version" in source.protocol:
            forms = [f"{prefix}{{}}-v{n}" for prefix in ("", "gymnasium:") for n in (3, 4, 5)]
            games = {form.format(game): x for game, x in games.items() for form in forms}
        found.append(Baseline(name, source, is_featured, line["steps"], games))
    return found


def same_length(steps: int, other: int) -> bool:
    """Dopamine's earlier runs end at 49.75M steps, not 50M."""
    return math.isclose(steps, other, rel_tol=0.01)


def references(
    games: Collection[str], protocol: Mapping[str, Any], lengths: Collection[int]
) -> list[Reference]:
    """What runs of these games and lengths can be compared with."""
    found: dict[tuple[Baseline, int], Reference] = {}
    fits_100k = not protocol.get("sticky_actions") and set(games) <= set(SETS["atari100k"])
    if versions := {match[1] for match in map(MUJOCO.fullmatch, games) if match}:
        # A run of Gymnasium's has 0 for the task's own limit.
        limit = protocol.get("max_episode_steps") or 1000
        protocol = {**protocol, "version": " ".join(versions), "max_episode_steps": limit}
    for length in sorted(lengths):
        for each in baselines():
            if each.games.keys().isdisjoint(games):
                continue
            if each.steps == [_SHORT] and length >= _FIRST_OF_CURVES:
                continue
            if each.steps != [_SHORT] and length <= _SHORT and fits_100k:
                continue
            steps = min(each.steps, key=lambda at: max(at / length, length / at))
            differences = {k: v for k, v in each.source.protocol.items() if protocol.get(k, v) != v}
            is_same = any(same_length(steps, other) for other in lengths)
            found[each, steps] = Reference(each, steps, is_same, differences)
    return sorted(found.values(), key=lambda each: (each.steps, bool(each.differences)))
