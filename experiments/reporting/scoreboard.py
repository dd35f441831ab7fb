"""The table of final scores, with a row for each game. The page and the LaTeX file both show it."""

import math
from typing import NamedTuple

from envs.atari_sets import RANDOM_AND_HUMAN
from experiments.reporting import captions, wording
from experiments.reporting.methods import Method, Section
from experiments.reporting.published import Reference, Score

RANGE = "the mean over runs, then the worst and the best run, which is no confidence interval"


class Column(NamedTuple):
    """That of a method, of a published agent, or of random or human play."""

    name: str
    note: str
    scores: list[Score | None]
    method: Method | None = None
    reference: Reference | None = None

    def missing(self, game: str) -> str:
        return captions.tally(self.method.missing(game)) if self.method else ""


def tables(section: Section, kind: str, most_columns: int, spare: int = 0) -> list[list[Column]]:
    """The user's methods in rank order. Others share their table if `spare` columns stay free."""
    games, own, others = section.games, [], []
    for method in section.in_order(kind):
        scores = [method.score(game, kind) for game in games]
        if any(scores) or method.missing():
            own.append(Column(method.name, captions.lengths([method]), scores, method))
    for each in section.references:
        if each.is_featured and each.baseline.source.kind == kind:
            note = ", ".join(filter(None, [f"{wording.steps(each.steps)} steps", each.caveat]))
            scores = list(map(each.score, games))
            others.append(Column(each.baseline.name, f"published, {note}", scores, None, each))
    if section.is_atari:
        for place, name in enumerate(("Random", "Human")):
            pairs = map(RANDOM_AND_HUMAN.get, games)
            others.append(Column(name, "", [Score(x[place]) if x else None for x in pairs]))
    # Each game's own table still has these.
    others = [x for x in others if 2 * sum(map(bool, x.scores)) >= len(games)]
    if len(own) + len(others) + spare <= most_columns:
        return [own + others]
    return [*_divided(own, most_columns), *_divided(others, most_columns - spare)]


def _divided(columns: list[Column], most: int) -> list[list[Column]]:
    width = math.ceil(len(columns) / math.ceil(len(columns) / most)) if columns else 1
    return [columns[start : start + width] for start in range(0, len(columns), width)]
