"""The report's folder of figures, each as SVG and as PDF."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from experiments.reporting import curve_charts, drawing, ranking_charts, wording
from experiments.reporting.methods import Section
from experiments.reporting.rankings import Ranking
from experiments.reporting.workers import Map

# Without a date, the same runs give the same files.
_FORMATS: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
# STIX matches a paper's Times, and takes a third of the time to embed.
_FONTS = {"svg": ["DejaVu Sans", "Helvetica", "Arial"], "pdf": ["STIXGeneral"]}


class Saved(NamedTuple):
    """Its SVG file, and its size in CSS pixels."""

    path: Path
    width: int
    height: int


# For each ranking and each section, its figures by their subject or their game.
Figures = dict[Ranking | Section, dict[str, Saved]]
Games = Iterator[tuple[tuple[Section, str], Saved | None]]


class FigureFolder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def start_games(self, sections: Sequence[Section], mapped: Map) -> Games:
        games = [(section, game) for section in sections for game in section.games]
        subjects = [curve_charts.Game.of(*each) for each in games]
        paths = [self._file(*each) for each in games]
        return zip(games, mapped(_save_game, subjects, paths), strict=True)

    def finish(self, ranked: Sequence[Ranking], games: Games) -> Figures:
        figures: Figures = collections.defaultdict(dict)
        with drawing.style():
            for each in ranked:
                for subject, figure in ranking_charts.figures(each):
                    name = f"{subject}-{each.kind}-{wording.counted(len(each.games), 'game')}"
                    path = self._file(each.section, name.replace(" ", "-"))
                    figures[each][subject] = _save(figure, path)
        for (section, game), saved in games:
            if saved:
                figures[section][game] = saved
        return figures

    def _file(self, section: Section, name: str) -> Path:
        return self._path / f"protocol{section.number}-{wording.slug(name)}.svg"


def _save_game(game: curve_charts.Game, path: Path) -> Saved | None:
    with drawing.style():
        figure = curve_charts.of_game(game)
        return _save(figure, path) if figure else None


def _save(figure: Figure, path: Path) -> Saved:
    path.parent.mkdir(parents=True, exist_ok=True)
    for suffix, metadata in _FORMATS.items():
        with matplotlib.rc_context({"font.sans-serif": _FONTS[suffix]}):
            figure.savefig(path.with_suffix(f".{suffix}"), metadata=metadata)
    width, height = (round(96 * inches) for inches in figure.get_size_inches())
    return Saved(path, width, height)
