"""The one figure of `experiments.plot`."""

import copy
import dataclasses
import logging
import math
from collections.abc import Sequence

from matplotlib.figure import Figure

from agents.settings import Config, InputError, setting
from experiments.reporting import (
    captions,
    curve_charts,
    drawing,
    grouping,
    methods,
    results,
    wording,
)
from experiments.reporting.curves import KINDS
from experiments.reporting.results import Result
from experiments.storage import run_folder

_DOTS: drawing.Pen = {"marker": "o", "markersize": 4, "linestyle": "none", "markevery": None}
_MOST_COLUMNS, _PANEL_WIDTH = 6, 2.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Config):
    against: str = setting("minutes", "The horizontal axis.", choices=("minutes", "steps"))
    score: str = setting("both", "The kind of score to draw.", choices=("both", *KINDS))


def draw(paths: results.Paths, options: Options, labels: Sequence[str] = ()) -> Figure:
    """A line for each run if `paths` names them one by one, and otherwise for each method."""
    folders, named = grouping.find(paths, labels)
    runs = grouping.completed(results.read(folders), named)
    one_by_one = len(runs) == len(folders) and set(folders) <= set(map(run_folder.local, paths))
    one_by_one &= not labels
    for run in runs:
        if one_by_one and run.state == "damaged":
            raise InputError(f"{run.name} cannot be drawn. {run.note}")
        if one_by_one and not run.curves and run_folder.local(f"{run.name}/figure.png").exists():
            raise InputError(f"{run.name} is a study, which has drawn its own figure.png.")
    kinds = list(KINDS) if options.score == "both" else [options.score]
    has_scores = any(kind in run.curves for run in runs for kind in kinds)
    # A run that has only begun still gets its empty figure, so that a loop can redraw it.
    if not has_scores and not (one_by_one and options.score == "both"):
        raise InputError(f"No run has logged any {' or '.join(kinds)} score, so none is drawn.")
    for run in runs:
        if run.state != "finished" and not (one_by_one or run.is_aside):
            logging.getLogger("experiments").warning(f"The means leave out {run.name}. {run.note}")
    return (of_runs if one_by_one else of_methods)(runs, kinds, options.against)


def of_runs(runs: Sequence[Result], kinds: Sequence[str], axis: str) -> Figure:
    """One panel, with a line for each run."""
    legend = [
        (label, drawing.pen(index, len(kinds) == 1)) for index, label in enumerate(_labels(runs))
    ]
    layout = drawing.Layout(1, 1, width=6.4, panel_height=2.6)
    note = f"{_key(kinds)} {_conditions(methods.organise(copy.deepcopy(runs)))}".strip()
    figure, (panel,) = drawing.figure(_title(kinds), note, layout, legend)
    for run, (_, pen) in zip(runs, legend, strict=True):
        for kind in kinds:
            if curve := run.curves.get(kind):
                marks = _marks(pen, kind, kinds) | (_DOTS if len(curve.steps) == 1 else {})
                panel.plot(curve_charts.along(curve, axis), curve.scores, **marks)
    curve_charts.label_axis(panel, axis)
    panel.set_ylabel("score")
    return figure


def of_methods(runs: Sequence[Result], kinds: Sequence[str], axis: str) -> Figure:
    """A panel for each game, with the mean of each method."""
    sections = methods.organise(runs)
    games = sorted({game for section in sections for game in section.games})
    found = [method for section in sections for method in section.methods]
    crowded = len(found) > curve_charts.MOST_BANDS
    # Under another protocol a method keeps its name, its colour and its marker.
    legend = [
        (
            f"{method.name} (protocol {section.number})" if sections[1:] else method.name,
            drawing.pen(method.index, not crowded and len(kinds) == 1)
            | {"alpha": 0.55 ** (section.number - 1), "linewidth": 0.3 + section.number},
        )
        for section in sections
        for method in section.methods
    ]
    note = [
        _key(kinds),
        curve_charts.explain(runs, crowded, axis != "steps"),
        _conditions(sections),
    ]
    note += captions.caveats(found, sections[0].unplaced)
    columns = min(_MOST_COLUMNS, len(games) if len(games) <= 3 else math.ceil(len(games) ** 0.5))
    width = max(5.5, _PANEL_WIDTH * columns)
    layout = drawing.Layout(math.ceil(len(games) / columns), columns, width, 1.8)
    drawn = [
        entry
        for entry, method in zip(legend, found, strict=True)
        if any(kind in run.curves for run in method.runs for kind in kinds)
    ]
    figure, panels = drawing.figure(_title(kinds), " ".join(note).strip(), layout, drawn)
    for game, panel in zip(games, panels, strict=False):
        for kind in kinds:
            pens = [
                (method.games.get(game, []), _marks(pen, kind, kinds))
                for method, (_, pen) in zip(found, legend, strict=True)
            ]
            curve_charts.draw({axis: panel}, pens, kind, crowded)
        panel.set_title(wording.printable(game))
        curve_charts.label_axis(panel, axis, found)
    for panel in panels[: len(games) : columns]:
        panel.set_ylabel("score")
    for panel in panels[len(games) :]:
        panel.remove()
    return figure


def _conditions(sections: Sequence[methods.Section]) -> str:
    said = [captions.conditions(section.methods) for section in sections]
    return " ".join(f"({n}) {x}" if said[1:] else x for n, x in enumerate(said, 1))


def _labels(runs: Sequence[Result]) -> list[str]:
    """With the settings that tell a run from others of its game and preset, or else its folder."""
    labels = []
    for run in runs:
        alike = [other for other in runs if (other.game, other.preset) == (run.game, run.preset)]
        values = {"experiment": run.experiment} | run.defaults | run.values
        own = {name: values[name] for name in methods.differences(alike) if name in values}
        parts = [run.game, run.preset, wording.spell(own), f"seed {run.seed}"]
        labels.append(", ".join(filter(None, parts)))
    return [
        f"{label}, {run.name}" if labels.count(label) > 1 else label
        for label, run in zip(labels, runs, strict=True)
    ]


def _marks(pen: drawing.Pen, kind: str, kinds: Sequence[str]) -> drawing.Pen:
    dots = {name: x for name, x in pen.items() if name != "dashes"} | _DOTS
    return dots if kind == "evaluation" and len(kinds) > 1 else pen


def _title(kinds: Sequence[str]) -> str:
    return "Learning curves" if len(kinds) > 1 else f"{kinds[0].capitalize()} scores"


def _key(kinds: Sequence[str]) -> str:
    return "Lines: mean of the last training episodes. Dots: evaluation." if len(kinds) > 1 else ""
