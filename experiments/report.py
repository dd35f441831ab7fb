"""python -m experiments.report RUN_OR_SWEEP_DIR... [--label=NAME=DIR ...] --output=NAME.html

Writes one page that ranks the methods, and shows their scores and learning curves beside published
ones. Next to it go the figures as SVG and PDF in NAME-figures/, the tables as NAME.tex, and the
numbers as CSV files.
"""

import dataclasses
import functools
from collections.abc import Sequence

from agents.settings import Config, InputError, setting
from experiments.reporting import (
    destination,
    grouping,
    latex,
    methods,
    page,
    rankings,
    search_charts,
    tables,
)
from experiments.reporting.figure_files import FigureFolder
from experiments.reporting.workers import mapper
from experiments.settings import entry, flags
from experiments.storage import run_folder

_BESIDE = {
    ".tex": "the rankings and scores as LaTeX tables",
    ".csv": "a row for each run",
    "-scores.csv": "a row for each method, game and kind of score, and for each published score",
    "-ranking.csv": "a row for each method in each ranking",
    "-curves.csv": "a row for each logged score",
    "-iqm.csv": "each method's IQM on Atari",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    output: str = setting(
        "report.html", "The HTML file to write. The other files are named after it."
    )


def main(argv: Sequence[str], in_parallel: bool = False) -> None:
    paths: list[str] = []
    given = flags.parse(argv, __doc__, [_Options()], paths, {"label": grouping.HELP})
    texts, output = given.pop("label", []), run_folder.local(_Options(**given).output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output must end in .html, and {output} does not.")
    folders, labels = grouping.find(paths, texts)

    with destination.drafted(output, _BESIDE) as draft, mapper(len(folders), in_parallel) as mapped:
        beside = functools.partial(destination.beside, draft)
        figures = FigureFolder(beside(destination.FIGURES))
        runs = tables.read_and_write_curves(folders, beside("-curves.csv"), mapped)
        runs = grouping.completed(runs, labels)
        sections, tunings = methods.organise(runs), search_charts.find(runs)
        # Other processes draw the games while this one ranks.
        games = figures.start_games(sections, mapped)
        ranked = [each for section in sections for each in rankings.rank(section)]
        tables.write(beside(".csv"), tables.runs(runs))
        tables.write(beside("-scores.csv"), tables.scores(sections))
        tables.write(beside("-ranking.csv"), tables.ranking(ranked))
        tables.write(beside("-iqm.csv"), tables.iqms(ranked))
        beside(".tex").write_text(latex.document(sections, ranked, output.stem), encoding="ascii")
        files = {beside(ending): content for ending, content in _BESIDE.items()}
        saved = figures.finish(ranked, tunings, games)
        page.write(draft, runs, sections, ranked, saved, files, tunings)
    states = [run.state for run in runs if not run.is_aside]
    counted = f"{states.count('finished')} of {len(states)} runs count"
    trials = ", besides a search's trials" if len(states) < len(runs) else ""
    print(f"Wrote {output}, with its figures and tables. {counted}{trials}.")


if __name__ == "__main__":
    entry.run(lambda argv: main(argv, in_parallel=True))
