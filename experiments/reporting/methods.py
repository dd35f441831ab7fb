"""Runs as repeats of methods, within protocols. No figure pools two of either."""

import collections
import dataclasses
import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from experiments.reporting import published
from experiments.reporting.curves import KINDS
from experiments.reporting.results import CODE, FAILURES, NO_FILE, Result
from experiments.reporting.wording import printable, spell


@dataclasses.dataclass(eq=False)
class Method:
    """The runs of one set of settings, over games and seeds.

    Attributes:
        index: Its place in its section, which decides its colour.
        name: Its preset, and its value of each setting that tells it from the others.
        label: Its experiment, its preset and its own changes, as `-iqm.csv` spells them.
    """

    index: int
    name: str
    label: str
    runs: list[Result]

    @functools.cached_property
    def games(self) -> dict[str, list[Result]]:
        found: dict[str, list[Result]] = {}
        for run in self.runs:
            found.setdefault(run.game, []).append(run)
        return found

    @property
    def steps(self) -> int:
        """The length of its training. A study has no setting for that."""
        return self.runs[0].values.get("total_steps") or max(run.steps or 0 for run in self.runs)

    def scores(self, game: str, kind: str) -> list[float]:
        return [run.scores[kind] for run in self.games.get(game, []) if kind in run.scores]

    def score(self, game: str, kind: str) -> published.Score | None:
        if not (scores := self.scores(game, kind)):
            return None
        return published.Score(sum(scores) / len(scores), min(scores), max(scores), len(scores))

    def failures(self, game: str) -> int:
        return sum(run.state in FAILURES for run in self.games.get(game, []))

    def scored_games(self, kind: str) -> set[str]:
        return {run.game for run in self.runs if kind in run.scores}


@dataclasses.dataclass(eq=False)
class Section:
    """The methods of one protocol.

    Attributes:
        number: From 1.
        own_protocol: The parts of its protocol in which the report's sections differ.
        shared: The settings in which all its methods differ alike from their presets.
    """

    number: int
    protocol: dict[str, Any]
    own_protocol: dict[str, Any]
    shared: dict[str, Any]
    methods: list[Method]

    @functools.cached_property
    def games(self) -> list[str]:
        return sorted({game for method in self.methods for game in method.games})

    @property
    def is_atari(self) -> bool:
        """By its protocol, since a user's own game can have any name."""
        return "sticky_actions" in self.protocol

    @functools.cached_property
    def kinds(self) -> list[str]:
        """Those of its final scores. The first is the one that most methods have."""
        counts = {kind: sum(bool(x.scored_games(kind)) for x in self.methods) for kind in KINDS}
        return sorted(filter(counts.get, counts), key=lambda kind: -counts[kind])

    @functools.cached_property
    def references(self) -> list[published.Reference]:
        games = [game for game in self.games if self.is_atari or published.MUJOCO.fullmatch(game)]
        lengths = {method.steps for method in self.methods if method.steps}
        return published.references(games, self.protocol, lengths)

    def methods_in(self, game: str) -> list[Method]:
        """Those with a run in the game, the best first."""

        def mean(method: Method) -> float:
            score = method.score(game, self.kinds[0]) if self.kinds else None
            return score.mean if score else -math.inf

        return sorted((x for x in self.methods if game in x.games), key=mean, reverse=True)

    def references_in(self, game: str) -> list[published.Reference]:
        return [each for each in self.references if game in each.baseline.games]


def organise(results: Sequence[Result]) -> list[Section]:
    """Marks a run that repeats another's settings and seed as left out."""
    counted = [run for run in results if run.experiment and run.state != "left out"]
    alike = collections.defaultdict(list)
    for run in counted:
        alike[_key(run.protocol, run.experiment, run.preset)].append(run)
    for runs in alike.values():
        _tell_apart(runs)
    protocols: dict[str, dict[str, dict[Any, Result]]] = {}
    for run in sorted(counted, key=lambda run: run.state != "finished"):
        methods = protocols.setdefault(_key(run.protocol), {})
        repeats = methods.setdefault(_key(run.experiment, run.preset, run.changes), {})
        if (twin := repeats.setdefault((run.game, run.seed), run)) is not run:
            run.note = f"It has the settings and seed of {twin.name}. {run.note}".strip()
            run.state, run.scores = "left out", {}
    groups = [[list(runs.values()) for runs in each.values()] for each in protocols.values()]
    varied = _varied([each[0][0].protocol for each in groups])
    return [_section(number, each, varied) for number, each in enumerate(groups, 1)]


def differences(runs: Sequence[Result]) -> dict[str, list[Any]]:
    """Each run's value of every setting in which any two differ. None if it has no such setting."""
    names = dict.fromkeys(name for run in runs for name in run.values)
    rows = [
        {"experiment": run.experiment, "preset": run.preset} | {k: run.value(k) for k in names}
        for run in runs
    ]
    return {name: [row[name] for row in rows] for name in _varied(rows)}


def _varied(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for row in rows for name in row)
    return [name for name in names if any(row.get(name) != rows[0].get(name) for row in rows)]


def _key(*parts: Any) -> str:
    return json.dumps(parts, sort_keys=True)


def _tell_apart(runs: list[Result]) -> None:
    """Makes the `changes` of runs of one preset equal exactly where their values are.

    The preset, or a user's file, may have changed between them.
    """
    defaults = {name: value for run in runs for name, value in run.defaults.items()}
    # No page lists the defaults of a user's own experiment.
    is_own = any(run.values[CODE] != NO_FILE for run in runs)
    for run in runs:
        run.defaults = defaults
    for name in sorted({name for run in runs for name in run.values}):
        known = [(run, x) for run in runs if (x := run.value(name)) is not None]
        usual = {repr(value) for run, value in known if name not in run.changes}
        chosen = {repr(value) for run, value in known if name in run.changes}
        if len(usual) > 1 or usual & chosen or (is_own and chosen):
            for run, value in known:
                run.changes[name] = value


def _section(number: int, groups: list[list[Result]], varied: list[str]) -> Section:
    firsts = [runs[0] for runs in groups]
    shared = {
        name: value
        for name, value in firsts[0].changes.items()
        if all(run.changes.get(name) == value for run in firsts)
    }
    methods = []
    for index, (runs, name) in enumerate(zip(groups, names(firsts), strict=True)):
        own = spell({k: v for k, v in runs[0].changes.items() if k not in shared})
        label = f"{runs[0].experiment} {runs[0].preset} {own}".strip()
        methods.append(Method(index, name, label, runs))
        for run in runs:
            run.method = name
    protocol = firsts[0].protocol
    return Section(number, protocol, {k: protocol.get(k) for k in varied}, shared, methods)


def names(runs: Sequence[Result]) -> list[str]:
    """For a run of each method: its preset, and the settings in which it differs from the rest.

    The settings that only follow from the presets are left out, but for the length of training.
    """
    differing = differences(runs)
    told: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    for run in runs:
        told[run.experiment, run.preset] |= {"total_steps", *run.changes}
    found = []
    for run in runs:
        subject = [run.experiment] if "experiment" in differing or run.preset == "default" else []
        subject += [run.preset] if run.preset != "default" else []
        own = {k: run.value(k) for k in differing if k in told[run.experiment, run.preset]}
        settings = spell({name: value for name, value in own.items() if value is not None})
        found.append(printable(" ".join([*subject, settings]).strip()))
    return found
