"""The report's numbers as rows, for CSV files and for pandas."""

import csv
import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from agents.settings import InputError
from envs.atari_sets import RANDOM_AND_HUMAN, human_normalized
from experiments.reporting import grouping, methods, rankings, results
from experiments.reporting.curves import KINDS
from experiments.reporting.methods import Section
from experiments.reporting.rankings import Ranking
from experiments.reporting.results import FAILURES, Result
from experiments.reporting.statistics import Estimate
from experiments.reporting.wording import spell
from experiments.reporting.workers import Map

# The first holds the names of the columns.
Rows = Iterator[Sequence[Any]]

_TABLES = ("runs", "scores", "ranking", "curves")
_CURVE_COLUMNS = "run kind step wall_seconds score".split()
_RUNS_AT_ONCE, _ROWS_AT_ONCE = 25, 50_000


def read_table(
    *paths: str | os.PathLike[str], table: str = "runs", labels: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """A table of the report on the runs and sweeps in `paths`, as `pandas.DataFrame` takes it.

    Args:
        paths: Folders, as `experiments.report` takes them.
        table: "runs", "scores", "ranking" or "curves". Each has the rows of that CSV file.
        labels: Names of methods, each as `--label` takes it: "Ours=runs/a".
    """
    if table not in _TABLES:
        raise InputError(f"There is no table {table!r}. Choose one of {', '.join(_TABLES)}.")
    points: list[Sequence[Any]] = [_CURVE_COLUMNS]

    def keep_points(run: Result) -> None:
        for kind, curve in run.curves.items() if table == "curves" else ():
            columns = (each.tolist() for each in curve)
            points.extend((run.name, kind, *point) for point in zip(*columns, strict=True))

    folders, named = grouping.find(paths, labels)
    found = grouping.completed(results.read(folders, keep_points), named)
    sections = methods.organise(found)
    # Generators, so only the chosen one does any work.
    names, *rows = {
        "runs": runs(found),
        "scores": scores(sections),
        "ranking": ranking(each for section in sections for each in rankings.rank(section)),
        "curves": iter(points),
    }[table]
    return [dict(zip(names, row, strict=True)) for row in rows]


def runs(found: Sequence[Result]) -> Rows:
    """The last columns hold each setting in which any two runs differ."""
    others = sorted({name for run in found for name in run.others})
    names = [
        *"run state note experiment preset changes protocol game seed steps wall_seconds".split(),
        *(f"{kind}_{form}" for form in ("score", "human_normalized") for kind in KINDS),
        *others,
        *("method", "trial"),
    ]
    differing = methods.differences([run for run in found if run.experiment])
    settings = [name for name in differing if name not in ("experiment", "preset")]
    yield [*names, *(f"setting_{name}" if name in names else name for name in settings)]
    for run in found:
        raw, known = list(map(run.scores.get, KINDS)), run.game in RANDOM_AND_HUMAN
        yield [
            *(run.name, run.state, run.note, run.experiment, run.preset),
            *(spell(run.changes), spell(run.protocol), run.game, run.seed),
            *(run.steps, run.seconds, *raw),
            *(human_normalized(run.game, x) if known and x is not None else None for x in raw),
            *map(run.others.get, others),
            *(run.method, run.trial),
            # pandas cannot group by a list.
            *(str(x) if isinstance(x, list) else x for x in map(run.value, settings)),
        ]


def scores(sections: Sequence[Section]) -> Rows:
    """A published score has a `source`, and its own protocol."""
    yield "method protocol game kind steps mean low high runs source left_out".split()
    for section in sections:
        for game in section.games:
            for method in section.methods:
                about = method.name, spell(section.protocol), game
                for kind in KINDS:
                    score, missing = method.score(game, kind), len(method.missing(game))
                    if score or (missing and kind in section.kinds):
                        steps = method.only(game).steps
                        yield *about, kind, steps, *(score or (None, None, None, 0)), None, missing
            for each in section.references:
                source = each.baseline.source
                about = each.baseline.name, spell(source.protocol), game
                if score := each.score(game):
                    yield *about, source.kind, each.steps, *score, source.credit, None


def ranking(ranked: Iterable[Ranking]) -> Rows:
    estimates = [*rankings.TITLES, "beaten_by_first"]
    yield [
        *"method protocol kind scale games rank steps runs failed_runs".split(),
        *(f"{name}{part}" for name in estimates for part in ("", "_low", "_high")),
        "left_out",
    ]
    for each in ranked:
        about = spell(each.section.protocol), each.kind, each.scale, " ".join(each.games)
        for entry in each.entries:
            known: list[Estimate | None] = [*map(entry.aggregates.get, rankings.TITLES)]
            yield [
                *(entry.method.name, *about, entry.rank, entry.method.steps),
                *(sum(entry.runs), sum(run.state in FAILURES for run in entry.missing)),
                *(part for x in (*known, entry.beaten) for part in x or [None] * 3),
                len(entry.missing),
            ]


def iqms(ranked: Sequence[Ranking]) -> Rows:
    """Of human-normalised scores, on the games that the methods have in common."""
    yield "method protocol kind games runs iqm iqm_low iqm_high steps".split()
    seen = set()
    for each in sorted(ranked, key=lambda each: len(each.games)):
        about = spell(each.section.protocol), each.kind, " ".join(each.games)
        for entry in each.entries if each.scale == rankings.HUMAN else ():
            if (entry.method, each.kind) not in seen:
                seen.add((entry.method, each.kind))
                method, iqm = entry.method, entry.aggregates["iqm"]
                yield method.label, *about, sum(entry.runs), *iqm, method.steps


def write(path: Path, rows: Rows) -> None:
    path.write_text("".join(map(_line, rows)), encoding="utf-8", newline="")


def read_and_write_curves(folders: Sequence[Path], path: Path, mapped: Map) -> list[Result]:
    """Reads the runs. Their curves go to `path` meanwhile, since only thinned ones are kept."""
    starts, found = range(0, len(folders), _RUNS_AT_ONCE), []
    with path.open("wb") as file:
        file.write(_line(_CURVE_COLUMNS).encode())
        shares = [folders[start : start + _RUNS_AT_ONCE] for start in starts]
        parts = [path.with_name(f"part-{start}") for start in starts]
        for part, read in zip(parts, mapped(_read_share, shares, parts), strict=True):
            found += read
            with part.open("rb") as rows:
                shutil.copyfileobj(rows, file)
            part.unlink()
    return found


def _read_share(folders: Sequence[Path], part: Path) -> list[Result]:
    def write_curves(run: Result) -> None:
        for kind, curve in run.curves.items():
            # There are millions of rows, and only their first two cells can need quotes.
            head = _line([run.name, kind]).removesuffix("\r\n")
            for start in range(0, len(curve.steps), _ROWS_AT_ONCE):
                columns = (each[start : start + _ROWS_AT_ONCE].tolist() for each in curve)
                points = zip(*columns, strict=True)
                file.write("".join([f"{head},{x},{time},{y}\r\n" for x, time, y in points]))

    with part.open("w", newline="", encoding="utf-8") as file:
        return results.read(folders, write_curves)


def _line(row: Sequence[Any]) -> str:
    csv.writer(text := io.StringIO()).writerow(map(_inert, row))
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins as a formula does."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
