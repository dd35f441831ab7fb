"""The report's numbers as CSV."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from envs.atari_sets import RANDOM_AND_HUMAN, human_normalized
from experiments.reporting.methods import Section, spell
from experiments.reporting.results import KINDS, Result
from experiments.runtime.outputs import drafted

Rows = Iterator[Sequence[Any]]


def runs(results: Sequence[Result]) -> Rows:
    scores = [f"{kind}_{form}" for form in ("score", "human_normalized") for kind in KINDS]
    others = sorted({name for run in results for name in run.others})
    yield [
        *"run state note experiment preset changes protocol game seed steps wall_seconds".split(),
        *scores,
        *others,
    ]
    for run in results:
        last, raw = run.lines[-1] if run.lines else {}, list(map(run.scores.get, KINDS))
        known = run.game in RANDOM_AND_HUMAN
        yield [
            *(run.name, run.state, run.note, run.experiment, run.preset),
            *(spell(run.changes), spell(run.protocol), run.game, run.seed),
            *(last.get("step"), last.get("wall_seconds"), *raw),
            *(human_normalized(run.game, x) if known and x is not None else None for x in raw),
            *map(run.others.get, others),
        ]


def curves(results: Sequence[Result]) -> Rows:
    yield "run kind step wall_seconds score".split()
    for run in results:
        for kind in KINDS:
            steps, (seconds, scores) = run.curve(kind, "step")[0], run.curve(kind, "wall_seconds")
            for point in zip(steps, seconds, scores, strict=True):
                yield run.name, kind, *point


def aggregates(sections: Sequence[Section]) -> Rows:
    yield "method protocol kind games runs iqm iqm_low iqm_high".split()
    for section in sections:
        for method in section.methods:
            for kind, games, counts, estimate in method.aggregates:
                interval = [None] * 2 if estimate.iqm_interval is None else estimate.iqm_interval
                about = method.label, spell(section.protocol), kind, " ".join(games), sum(counts)
                yield *about, estimate.iqm, *interval


def write(path: Path, rows: Rows) -> None:
    with drafted(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([_inert(cell) for cell in row] for row in rows)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins as a formula does."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
