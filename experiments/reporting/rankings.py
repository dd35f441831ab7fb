"""Methods in order of their scores, on games that all of them have finished."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from envs.atari_sets import RANDOM_AND_HUMAN, SETS, human_normalized
from experiments.reporting import captions, statistics, wording
from experiments.reporting.methods import Method, Section
from experiments.reporting.published import Reference
from experiments.reporting.results import FAILURES, Result
from experiments.reporting.statistics import Estimate
from experiments.reporting.wording import counted, listed

# What puts games on one scale: the human's and random scores, the lowest and the highest run in
# each game, or nothing, where there is one game.
HUMAN, MIN_MAX, RAW = "human-normalised", "min-max normalised", "raw"
_BENCHMARKS = {
    "atari57": "Atari-57",
    "atari100k": "Atari 100k",
    "atari10": "Atari-10",
    "atari5": "Atari-5",
    "atari3": "Atari-3",
}
TITLES = {
    "iqm": "IQM",
    "median": "Median",
    "mean": "Mean",
    "optimality_gap": "Optimality gap",
    **{name: f"{_BENCHMARKS[name]} estimate" for name in ("atari10", "atari5", "atari3")},
}
# Agarwal et al. (2021) found that the intervals hold from this many runs in each game.
_AMPLE_RUNS = 10


class Entry(NamedTuple):
    """
    Attributes:
        missing: Its runs in the ranking's games that have not finished.
        beaten: The probability that a run of the first method beats one of its own.
    """

    rank: int
    method: Method
    scores: statistics.Scores
    aggregates: dict[str, Estimate]
    missing: list[Result]
    beaten: Estimate | None

    @property
    def runs(self) -> list[int]:
        return list(map(len, self.scores.values()))


@dataclasses.dataclass(eq=False)
class Ranking:
    section: Section
    kind: str
    scale: str
    games: list[str]
    entries: list[Entry]

    @property
    def subject(self) -> str:
        """The scores, the games and the length of training."""
        few, methods = len(self.games) <= 3, [each.method for each in self.entries]
        games = listed(self.games) if few else counted(len(self.games), self.section.noun)
        lengths = captions.lengths(methods)
        # The name Atari 100k stands for a length and a protocol too.
        is_100k = lengths == "100k steps" and not self.section.protocol.get("sticky_actions")
        for name, title in _BENCHMARKS.items():
            is_whole = self.scale == HUMAN and set(SETS[name]) == set(self.games)
            if is_whole and (is_100k or name != "atari100k"):
                games = f"the {len(self.games)} games of {title}"
        scores = f"{self.kind} scores" if self.scale == RAW else f"{self.scale} {self.kind} scores"
        return f"{scores.capitalize()} on {wording.printable(games)}, after {lengths}"

    @property
    def protocol(self) -> str:
        return captions.protocol([each.method for each in self.entries])

    @property
    def columns(self) -> list[str]:
        return list(self.entries[0].aggregates)

    @property
    def has_intervals(self) -> bool:
        return any(statistics.has_enough_runs(each.scores) for each in self.entries)

    def spell(self, value: float) -> str:
        return wording.score(value) if self.scale == RAW else f"{round(value, 3) + 0.0:.3f}"

    def verdict(self) -> str:
        """Which method is best, and how sure that is."""
        first, *rest = self.entries
        if not rest:
            return f"Only {_named([first])} has these scores, so there is nothing to rank."
        if len(tied := [each for each in self.entries if each.rank == 1]) > 1:
            return f"{_named(tied)} tie for first place."

        def others(some: list[Entry]) -> str:
            return "the other methods" if len(some) == len(rest) > 1 else _named(some)

        lows = [(each, each.beaten.low if each.beaten else None) for each in rest]
        unknown = [each for each, low in lows if low is None]
        close = [each for each, low in lows if low is not None and low <= 0.5]
        said = [f"{_named([first])} ranks first."]
        if close:
            said.append(f"These runs do not show that it is better than {others(close)}.")
        if unknown:
            said.append(f"There are too few runs to say whether it beats {others(unknown)}.")
        if len(unknown) + len(close) < len(rest):
            beaten = "the rest" if unknown or close else others(rest)
            said.append(f"It is ahead of {beaten}, with 95% confidence.")
        return " ".join(said)

    def warnings(self) -> Iterator[str]:
        """What a reader must know before trusting the order."""
        ranked = [each.method for each in self.entries]
        if len({(steps, x.unit) for x in ranked for steps in x.lengths}) > 1:
            yield f"These methods trained for different lengths: {captions.lengths(ranked)}."
        others = [game for game in self.section.games if game not in self.games]
        if unscaled := [x for x in others if self.scale == HUMAN and x not in RANDOM_AND_HUMAN]:
            yield f"Left out, with no human score to normalise by: {listed(unscaled)}."
        if missing := [game for game in others if game not in unscaled]:
            yield f"Left out, because not every method has a score there: {listed(missing)}."
        absent: dict[str, list[str]] = {}
        for method in (x for x in self.section.methods if x not in ranked):
            absent.setdefault(self._why_absent(method), []).append(f"“{method.name}”")
        for reason, names in absent.items():
            yield f"Not ranked, {reason}: {listed(names, 3)}."
        yield from captions.caveats(self.section.methods, self.section.unplaced)
        missed = sum(len(x.missing()) for x in self.section.methods) + len(self.section.unplaced)
        if outside := missed - sum(len(each.missing) for each in self.entries):
            yield f"The rows of this ranking do not count {outside} of those runs."
        noun = self.section.noun
        enough = [each for each in self.entries if statistics.has_enough_runs(each.scores)]
        if len(enough) < len(ranked):
            yield (
                f"Too few runs for an interval: a method needs {statistics.FEWEST_IN_A_GAME} in "
                f"every {noun}, and {statistics.FEWEST_RUNS} in all."
            )
        if any(min(each.runs) < _AMPLE_RUNS for each in enough):
            yield f"With under {_AMPLE_RUNS} runs per {noun}, intervals tend to be too narrow."

    def _why_absent(self, method: Method) -> str:
        if all(run.state in FAILURES for run in method.runs):
            return "because every run failed"
        if any(run.state == "pruned" for run in method.runs):
            return "because a search pruned it"
        if not method.scored_games(self.kind):
            return f"for lack of any final {self.kind} score"
        return f"for lack of a score in some of these {self.section.noun}s"

    def published(self) -> Iterator[tuple[Reference, dict[str, Estimate]]]:
        """The aggregates that follow from the published means of the same games and kind."""
        for each in self.section.references if self.scale == HUMAN else ():
            baseline = each.baseline
            is_alike = baseline.source.kind == self.kind and set(self.games) <= set(baseline.games)
            if each.is_featured and each.has_same_length and is_alike:
                means = {
                    game: np.array([human_normalized(game, baseline.score(game, each.steps).mean)])
                    for game in self.games
                }
                found = statistics.aggregates(means)
                yield each, {k: v for k, v in found.items() if k not in ("iqm", "optimality_gap")}


def rank(section: Section) -> list[Ranking]:
    """For each kind of score, all methods on the games that they have in common.

    A method that lacks most games would hide how the others compare. So those that have the most
    games are also ranked on these. The ranking that compares more scores comes first.
    """
    is_atari = section.is_atari and RANDOM_AND_HUMAN.keys() & set(section.games)
    usable = set(RANDOM_AND_HUMAN if is_atari else section.games)
    found = []
    for kind in section.kinds:
        has = {x: games for x in section.methods if (games := x.scored_games(kind) & usable)}
        if not has:
            continue
        common, widest = set.intersection(*has.values()), max(has.values(), key=len)
        choices = [common, widest] if set() < common < widest else [widest]
        complete = sum(widest <= games for games in has.values())
        if complete > 1 and complete * len(widest) > len(has) * len(common):
            choices.reverse()
        for games in choices:
            methods = [method for method in has if games <= has[method]]
            scale = HUMAN if is_atari else MIN_MAX if len(games) > 1 else RAW
            entries = _entries(methods, sorted(games), kind, scale)
            found.append(Ranking(section, kind, scale, sorted(games), entries))
            section.ranked.setdefault(kind, []).extend(each.method for each in entries)
    return found


def _named(entries: Sequence[Entry]) -> str:
    return listed([f"“{each.method.name}”" for each in entries], 3)


def _entries(methods: Sequence[Method], games: list[str], kind: str, scale: str) -> list[Entry]:
    scores: dict[Method, dict[str, np.ndarray]] = {method: {} for method in methods}
    for game in games:
        raw = [np.array(method.scores(game, kind)) for method in methods]
        zero, one = RANDOM_AND_HUMAN[game] if scale == HUMAN else (0, 1)
        if scale == MIN_MAX:
            zero, one = min(map(min, raw)), max(map(max, raw))
        for method, each in zip(methods, raw, strict=True):
            scores[method][game] = (each - zero) / (one - zero or 1)
    # The median over one game is its mean, and only a human's score is a level to fall short of.
    meaningless = {HUMAN: (), MIN_MAX: ("optimality_gap",), RAW: ("optimality_gap", "median")}
    found = {method: statistics.aggregates(each) for method, each in scores.items()}
    # Equal scores can differ in their last bits after a weighted sum.
    iqms = {method: float(f"{round(found[method]['iqm'].value, 12):.12g}") for method in methods}
    order = sorted(methods, key=lambda method: -iqms[method])
    return [
        Entry(
            1 + sum(other > iqms[method] for other in iqms.values()),
            method,
            scores[method],
            {k: v for k, v in found[method].items() if k not in meaningless[scale]},
            [run for game in games for run in method.missing(game)],
            statistics.improvement_estimate(scores[order[0]], scores[method]) if place else None,
        )
        for place, method in enumerate(order)
    ]
