"""The table of final scores, with a row for each game. The page and the LaTeX file both show it."""

import math
from typing import NamedTuple

from envs.atari_sets import RANDOM_AND_HUMAN
from experiments.reporting import wording
from experiments.reporting.methods import Method, Section
from experiments.reporting.published import Reference, Score


class Column(NamedTuple):
    """That of a method, of a published agent, or of random or human play."""

    name: str
    note: str
    scores: list[Score | None]
    method: Method | None = None
    reference: Reference | None = None


def tables(section: Section, kind: str, most_columns: int) -> list[list[Column]]:
    """The columns, in as many tables as it takes to fit the width of a page."""
    games, columns = section.games, []
    for method in section.methods:
        scores = [method.score(game, kind) for game in games]
        columns.append(Column(method.name, f"{wording.steps(method.steps)} steps", scores, method))
    for each in section.references:
        if each.is_featured and each.baseline.source.kind == kind:
            note = ", ".join(filter(None, [f"{wording.steps(each.steps)} steps", each.caveat]))
            scores = list(map(each.score, games))
            columns.append(Column(each.baseline.name, f"published, {note}", scores, None, each))
    if section.is_atari:
        for place, name in enumerate(("Random", "Human")):
            pairs = map(RANDOM_AND_HUMAN.get, games)
            columns.append(Column(name, "", [Score(x[place]) if x else None for x in pairs]))
    width = math.ceil(len(columns) / math.ceil(len(columns) / most_columns))
    return [columns[start : start + width] for start in range(0, len(columns), width)]
