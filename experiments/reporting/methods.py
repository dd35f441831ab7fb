"""Runs as repeats of methods, within protocols. No figure pools two of either."""

import collections
import dataclasses
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from envs.atari_sets import RANDOM_AND_HUMAN, human_normalized
from experiments.reporting import statistics
from experiments.reporting.results import CODE, KINDS, NO_FILE, Result


class Aggregate(NamedTuple):
    """Of human-normalised scores. `runs` is the number in each game."""

    kind: str
    games: list[str]
    runs: list[int]
    estimate: statistics.Estimate


@dataclasses.dataclass
class Method:
    """The runs of one set of settings, over games and seeds."""

    label: str
    runs: list[Result]
    aggregates: list[Aggregate] = dataclasses.field(default_factory=list)

    def of(self, game: str) -> list[Result]:
        return [run for run in self.runs if run.game == game]

    def scores(self, game: str, kind: str) -> list[float]:
        return [run.scores[kind] for run in self.of(game) if kind in run.scores]


class Section(NamedTuple):
    """`shared` holds the settings in which all its methods differ alike from their presets."""

    protocol: dict[str, Any]
    shared: dict[str, Any]
    games: list[str]
    methods: list[Method]

    def runs(self) -> list[Result]:
        return [run for method in self.methods for run in method.runs]

    def aggregated(self, kind: str) -> list[str]:
        """The games in any method's aggregate."""
        found = (each for method in self.methods for each in method.aggregates if each.kind == kind)
        return sorted({game for each in found for game in each.games})

    def has_curves(self, game: str) -> bool:
        runs = (run for run in self.runs() if run.game == game)
        return any(run.curve(kind, "step")[0] for run in runs for kind in KINDS)


def organise(results: Sequence[Result]) -> list[Section]:
    """Marks a run that repeats another's settings and seed as left out."""
    counted = [run for run in results if run.state in ("finished", "unfinished") and run.experiment]
    alike = collections.defaultdict(list)
    for run in counted:
        alike[json.dumps([run.protocol, run.experiment, run.preset], sort_keys=True)].append(run)
    for runs in alike.values():
        _tell_apart(runs)
    protocols: dict[str, dict[str, list[Result]]] = {}
    for run in sorted(counted, key=lambda run: run.state != "finished"):
        methods = protocols.setdefault(json.dumps(run.protocol, sort_keys=True), {})
        runs = methods.setdefault(
            json.dumps([run.experiment, run.preset, run.changes], sort_keys=True), []
        )
        if twins := [other for other in runs if (other.game, other.seed) == (run.game, run.seed)]:
            run.state, run.note = "left out", f"It has the settings and seed of {twins[0].name}."
        else:
            runs.append(run)
    return [_section(list(methods.values())) for methods in protocols.values()]


def spell(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _tell_apart(runs: list[Result]) -> None:
    """Makes the `changes` of runs of one preset equal exactly where their values are.

    The preset, or a user's file, may have changed between them.
    """
    defaults = {name: value for run in runs for name, value in run.defaults.items()}
    # No page lists the defaults of a user's own experiment.
    is_own = any(run.values[CODE] != NO_FILE for run in runs)
    for name in sorted({name for run in runs for name in run.values}):
        known = [
            (run, x) for run in runs if (x := run.values.get(name, defaults.get(name))) is not None
        ]
        usual = {repr(value) for run, value in known if name not in run.changes}
        chosen = {repr(value) for run, value in known if name in run.changes}
        if len(usual) > 1 or usual & chosen or (is_own and chosen):
            for run, value in known:
                run.changes[name] = value


def _section(groups: list[list[Result]]) -> Section:
    firsts = [runs[0] for runs in groups]
    shared = {
        name: value
        for name, value in firsts[0].changes.items()
        if all(run.changes.get(name) == value for run in firsts)
    }
    games = sorted({run.game for runs in groups for run in runs})
    methods = []
    for first, runs in zip(firsts, groups, strict=True):
        own = spell({name: value for name, value in first.changes.items() if name not in shared})
        method = Method(f"{first.experiment} {first.preset} {own}".strip(), runs)
        method.aggregates = [each for kind in KINDS if (each := _aggregate(method, games, kind))]
        methods.append(method)
    return Section(firsts[0].protocol, shared, games, methods)


def _aggregate(method: Method, games: list[str], kind: str) -> Aggregate | None:
    scores = {
        game: np.array([human_normalized(game, score) for score in method.scores(game, kind)])
        for game in games
        if game in RANDOM_AND_HUMAN and method.scores(game, kind)
    }
    if not scores:
        return None
    each = list(scores.values())
    return Aggregate(kind, list(scores), list(map(len, each)), statistics.estimate(each))
