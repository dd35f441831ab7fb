"""Runs as repeats of methods, within protocols. No figure pools two of either."""

import collections
import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from agents.settings import InputError
from experiments.reporting import published
from experiments.reporting.curves import KINDS
from experiments.reporting.results import CODE, NO_FILE, Result
from experiments.reporting.wording import printable, spell


@dataclasses.dataclass(eq=False)
class Method:
    """The runs of one set of settings, over games and seeds.

    Attributes:
        index: It decides the colour, and is the same for one name in every section.
        name: The user's, or its preset and its value of each setting that tells it from others.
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

    @functools.cached_property
    def lengths(self) -> set[int]:
        """Those of its training. A study has no setting for that."""
        planned = {run.values.get(f"total_{self.unit}") for run in self.runs}
        return set(filter(None, planned)) or {max(run.steps or 0 for run in self.runs)}

    @property
    def steps(self) -> int:
        return max(self.lengths)

    @property
    def unit(self) -> str:
        return "updates" if self.runs[0].data else "steps"

    def only(self, game: str) -> "Method":
        return dataclasses.replace(self, runs=self.games.get(game) or self.runs)

    def scores(self, game: str, kind: str) -> list[float]:
        return [run.scores[kind] for run in self.games.get(game, []) if kind in run.scores]

    def score(self, game: str, kind: str) -> published.Score | None:
        if not (scores := self.scores(game, kind)):
            return None
        return published.Score(sum(scores) / len(scores), min(scores), max(scores), len(scores))

    def missing(self, game: str | None = None) -> list[Result]:
        """Its runs that should have had a score, in one game or in all."""
        runs = self.runs if game is None else self.games.get(game, [])
        return [run for run in runs if run.state != "finished"]

    def scored_games(self, kind: str) -> set[str]:
        return {run.game for run in self.runs if kind in run.scores}


@dataclasses.dataclass(eq=False)
class Section:
    """The methods of one protocol.

    Attributes:
        number: From 1.
        own_protocol: The parts of its protocol in which the report's sections differ.
        shared: The settings in which all its methods differ alike from their presets.
        unplaced: The runs whose method is not known, and that may be of its protocol.
        ranked: For each kind of score, the methods that `rank` has ranked, in their order.
    """

    number: int
    protocol: dict[str, Any]
    own_protocol: dict[str, Any]
    shared: dict[str, Any]
    methods: list[Method]
    unplaced: list[Result]
    ranked: dict[str, list[Method]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def games(self) -> list[str]:
        return sorted({game for method in self.methods for game in method.games})

    @property
    def is_atari(self) -> bool:
        """By its protocol, since a user's own game can have any name."""
        return "sticky_actions" in self.protocol

    @property
    def noun(self) -> str:
        return "game" if self.is_atari else "environment"

    @functools.cached_property
    def kinds(self) -> list[str]:
        """Those of its final scores. The first is the one that most methods have."""
        counts = {kind: sum(bool(x.scored_games(kind)) for x in self.methods) for kind in KINDS}
        return sorted(filter(counts.get, counts), key=lambda kind: -counts[kind])

    @functools.cached_property
    def references(self) -> list[published.Reference]:
        games = [game for game in self.games if self.is_atari or published.MUJOCO.fullmatch(game)]
        lengths = {
            method.steps for method in self.methods if method.steps and method.unit == "steps"
        }
        return published.references(games, self.protocol, lengths)

    def in_order(self, kind: str) -> list[Method]:
        return list(dict.fromkeys([*self.ranked.get(kind, []), *self.methods]))

    def methods_in(self, game: str) -> list[Method]:
        """Those with a run in the game, the best first."""

        def mean(method: Method) -> float:
            score = method.score(game, self.kinds[0]) if self.kinds else None
            return score.mean if score else -math.inf

        return sorted((x for x in self.methods if game in x.games), key=mean, reverse=True)

    def references_in(self, game: str) -> list[published.Reference]:
        return [each for each in self.references if game in each.baseline.games]


def organise(results: Sequence[Result]) -> list[Section]:
    """Marks a run that repeats another's settings and seed as left out.

    Sections and methods are in the order of `results`, whatever state their runs are in.
    """
    wanted = [run for run in results if run.state != "left out" and not run.is_aside]
    counted = [run for run in wanted if run.experiment]
    for runs in _grouped(counted, lambda run: _key(run.protocol, run.experiment, run.preset)):
        _tell_apart(runs)
    for runs in _grouped(counted, lambda run: (*_place(run), _settings(run))):
        first = max(runs, key=lambda run: run.state == "finished")
        for run in (run for run in runs if run is not first):
            run.note = f"It has the settings and seed of {first.name}. {run.note}".strip()
            run.state, run.scores = "left out", {}
    counted = [run for run in counted if run.state != "left out"]
    # A label over a grid of settings names several methods. Pooled, they would pass for seeds.
    places = _grouped(counted, lambda run: (*_place(run), run.label))
    grids = {runs[0].label for runs in places if runs[1:]} | {""}
    grids |= {run.label for run in counted if run.swept}
    groups = [
        _grouped(runs, lambda run: (run.label, run.label in grids and _settings(run)))
        for runs in _grouped(counted, lambda run: _key(run.protocol))
    ]
    _name(groups, grids)
    slots, varied = _slots(wanted), _varied([each[0][0].protocol for each in groups])
    unplaced = [run for run in wanted if not run.experiment]
    return [_section(n, each, varied, slots, unplaced) for n, each in enumerate(groups, 1)]


def _grouped(runs: Sequence[Result], key: Callable[[Result], Hashable]) -> list[list[Result]]:
    groups = collections.defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def _place(run: Result) -> tuple[Hashable, ...]:
    """One method has one run at a place. Two pretrained policies make two runs of one seed."""
    return _key(run.protocol), run.game, run.seed, run.source


def _settings(run: Result) -> str:
    return _key(run.experiment, run.preset, run.changes)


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


def _section(
    number: int,
    groups: list[list[Result]],
    varied: list[str],
    slots: dict[str, int],
    unplaced: list[Result],
) -> Section:
    runs = [run for group in groups for run in group]
    shared = {k: x for k, x in runs[0].changes.items() if all(r.changes.get(k) == x for r in runs)}
    methods: list[Method] = []
    for group in groups:
        first = group[0]
        own = spell({k: v for k, v in first.changes.items() if k not in shared})
        label = first.method if first.label else f"{first.experiment} {first.preset} {own}".strip()
        if any(first.method == other.name for other in methods):
            raise InputError(f"Two methods would be called “{first.method}”. Change the --label.")
        methods.append(Method(slots[first.method], first.method, label, group))
    methods.sort(key=lambda method: method.index)
    protocol = runs[0].protocol
    unplaced = [x for x in unplaced if all(protocol.get(k) == v for k, v in x.protocol.items())]
    return Section(
        number, protocol, {k: protocol.get(k) for k in varied}, shared, methods, unplaced
    )


def _name(sections: list[list[list[Result]]], grids: set[str]) -> None:
    """Gives each run its `method`: a label or a preset, and the settings that tell it from others.

    The settings that only follow from the presets are left out, but for the length of training.
    A name is the same in every section, and has all that a sweep varies before any of it has run.
    """
    groups = [group for section in sections for group in section]
    firsts = [group[0] for group in groups]
    telling: dict[Hashable, set[str]] = collections.defaultdict(set)
    plain_firsts = [run for run in firsts if not run.label]
    for section in sections:
        plain = [group[0] for group in section if not group[0].label]
        differing = differences(plain).keys()
        for run in plain:
            telling[run.experiment, run.preset] |= differing
    for alike in _grouped(firsts, lambda run: run.label or (run.experiment, run.preset)):
        first = alike[0]
        varied = differences(alike).keys() | first.swept
        shown = telling[first.label or (first.experiment, first.preset)]
        shown |= varied - {"eval_epsilon", *(name for run in alike for name in run.protocol)}
        shown &= {"total_steps", *(name for run in alike for name in run.changes), *first.swept}
        order = dict.fromkeys(name for run in alike for name in run.values)
        for run in alike:
            subject = [run.label] if run.label else _subject(run, plain_firsts)
            if run.label and varied & {"preset", "experiment"}:
                subject += _subject(run, alike)
            own = {k: x for k in order if k in shown and (x := run.value(k)) is not None}
            name = " ".join([*subject, spell(own)]).strip() if run.label in grids else run.label
            run.method = printable(name)
    for group in groups:
        for run in group:
            run.method = group[0].method


def _subject(run: Result, others: Sequence[Result]) -> list[str]:
    if run.preset == "default":
        return [run.experiment]
    return [run.experiment] * any(x.experiment != run.experiment for x in others) + [run.preset]


def _slots(runs: Sequence[Result]) -> dict[str, int]:
    """An index for each name: the labels', then in the order of the runs, started or not."""
    slots: dict[str, int] = {}
    reserved: dict[Hashable, int] = {}
    free = itertools.count()
    for run in sorted(runs, key=lambda run: run.place if run.label else math.inf):
        if (claim := run.label or run.recipe) and claim not in reserved:
            reserved[claim] = next(free)
        if run.method and run.method not in slots:
            is_free = claim and reserved[claim] not in slots.values()
            slots[run.method] = reserved[claim] if is_free else next(free)
    return slots
