"""The report's folder of figures, each as SVG and as PDF."""

import collections
import functools
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from experiments.reporting import curve_charts, drawing, ranking_charts, search_charts, wording
from experiments.reporting.methods import Section
from experiments.reporting.rankings import Ranking
from experiments.reporting.search_charts import Tuning
from experiments.reporting.workers import Map

# Without a date, the same runs give the same files.
_FORMATS: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
# STIX matches a paper's Times, and takes a third of the time to embed.
_FONTS = {"svg": ["DejaVu Sans", "Helvetica", "Arial"], "pdf": ["STIXGeneral"]}


class Saved(NamedTuple):
    """Its SVG file and its size in CSS pixels, and the same for a phone, which has no file."""

    path: Path
    size: tuple[int, int]
    narrow: bytes
    narrow_size: tuple[int, int]


# For each ranking, section and search's folder, its figures by their subject or their game.
Figures = dict[Ranking | Section | Path, dict[str, Saved]]
Games = Iterator[tuple[tuple[Section, str], Saved | None]]


class FigureFolder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def start_games(self, sections: Sequence[Section], mapped: Map) -> Games:
        games = [(section, game) for section in sections for game in section.games]
        subjects = [curve_charts.Game.of(*each) for each in games]
        paths = [self._file(*each) for each in games]
        return zip(games, mapped(_save_game, subjects, paths), strict=True)

    def finish(self, ranked: Sequence[Ranking], tunings: Sequence[Tuning], games: Games) -> Figures:
        figures: Figures = collections.defaultdict(dict)
        for each in ranked:
            for subject, draw in ranking_charts.charts(each).items():
                name = f"{subject}-{each.kind}-{wording.counted(len(each.games), 'game')}"
                if saved := _save(draw, self._file(each.section, name.replace(" ", "-"))):
                    figures[each][subject] = saved
        for tuning in tunings:
            path = self._path / f"search{tuning.number}-settings.svg"
            if saved := _save(functools.partial(search_charts.figure, tuning), path):
                figures[tuning.path]["settings"] = saved
        for (section, game), saved in games:
            if saved:
                figures[section][game] = saved
        return figures

    def _file(self, section: Section, name: str) -> Path:
        return self._path / f"protocol{section.number}-{wording.slug(name)}.svg"


def _save_game(game: curve_charts.Game, path: Path) -> Saved | None:
    return _save(functools.partial(curve_charts.of_game, game), path)


def _save(draw: Callable[[bool], Figure | None], path: Path) -> Saved | None:
    def write(figure: Figure, file: Any, form: str) -> tuple[int, int]:
        with matplotlib.rc_context({"font.sans-serif": _FONTS[form]}):
            figure.savefig(file, format=form, metadata=_FORMATS[form])
        return round(96 * figure.get_figwidth()), round(96 * figure.get_figheight())

    with drawing.style():
        if not ((wide := draw(False)) and (narrow := draw(True))):
            return None
        path.parent.mkdir(parents=True, exist_ok=True)
        write(wide, path.with_suffix(".pdf"), "pdf")
        narrow_size = write(narrow, text := io.BytesIO(), "svg")
        return Saved(path, write(wide, path, "svg"), text.getvalue(), narrow_size)
