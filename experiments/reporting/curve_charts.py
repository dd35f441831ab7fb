"""Figures of learning curves."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from experiments.reporting import curves, drawing, wording
from experiments.reporting.curves import KINDS, Band, Curve
from experiments.reporting.drawing import Pen
from experiments.reporting.methods import Method, Section
from experiments.reporting.published import Reference
from experiments.reporting.results import Result

# The bands of more methods would hide each other's lines.
MOST_BANDS = 8
_SECONDS = {"minutes": 60, "hours": 3600}
_POINTS, _POINTS_IN_A_CROWD = 200, 60
_MARKERS = "s^Dv*Pph<>"
_INK = {"color": "0.25", "markerfacecolor": "none", "markersize": 5, "linewidth": 0.6}


class Game(NamedTuple):
    """What a game's figure shows. It is small enough to send to another process."""

    name: str
    methods: list[Method]
    references: list[Reference]
    own_protocol: dict[str, Any]

    @classmethod
    def of(cls, section: Section, name: str) -> "Game":
        playing = (method for method in section.methods if name in method.games)
        methods = [dataclasses.replace(method, runs=method.games[name]) for method in playing]
        featured = {each.baseline: each for each in section.references if each.is_featured}
        return cls(name, methods, list(featured.values()), section.own_protocol)


def of_game(game: Game) -> Figure | None:
    """A row for each kind of score that there is, by steps and by time.

    A crowd of methods needs the whole width, and is drawn by steps alone.
    """
    methods = game.methods
    runs = [run for method in methods for run in method.runs]
    if not (kinds := [kind for kind in KINDS if any(kind in run.curves for run in runs)]):
        return None
    time = "hours" if max(run.seconds or 0 for run in runs) > 3 * 3600 else "minutes"
    published = {kind: list(_published(game, kind, runs)) for kind in kinds}
    drawn = (method for method in methods if any(run.curves for run in method.runs))
    legend = [(method.name, drawing.pen(method.index)) for method in drawn]
    others = [(label, key) for each in published.values() for label, key, _ in each]
    crowded = len(methods) > MOST_BANDS
    axes = ["steps"] if crowded else ["steps", time]
    note = explain(runs, crowded, by_time=not crowded)
    note += f" Protocol: {wording.spell(game.own_protocol)}." if game.own_protocol else ""
    layout = drawing.Layout(len(kinds), len(axes), gap=0.25)
    figure, panels = drawing.figure(game.name, note, layout, legend, others)
    pens = [(method.runs, drawing.pen(method.index)) for method in methods]
    for place, kind in enumerate(kinds):
        row = dict(zip(axes, panels[place * len(axes) :], strict=False))
        draw(row, pens, kind, crowded)
        for _, key, points in published[kind]:
            row["steps"].plot(*points, **key)
        for axis, panel in row.items():
            panel.set_title(f"{kind.capitalize()} score")
            label_axis(panel, axis)
            # Matplotlib otherwise measures every tick to place a label.
            panel.xaxis.set_label_coords(0.5, -0.19)
            panel.yaxis.set_label_coords(0, 0.5)
        if time in row:
            row[time].set_ylim(row["steps"].get_ylim())
            row[time].tick_params(left=False, labelleft=False)
    return figure


def explain(runs: Sequence[Result], crowded: bool, by_time: bool) -> str:
    note = "Mean over runs" if crowded else "Mean over runs, shaded from the lowest to the highest"
    note += ". Time is their mean at each step." if by_time else "."
    if any(run.state != "finished" and run.curves for run in runs):
        note += " Dotted, to a ×: a run that did not finish."
    return note


def draw(
    panels: dict[str, Axes],
    methods: Sequence[tuple[Sequence[Result], Pen]],
    kind: str,
    crowded: bool,
) -> None:
    """On the panel of each axis: the mean of each method's finished runs, and each other alone."""
    most, bands = _POINTS_IN_A_CROWD if crowded else _POINTS, []
    for runs, pen in methods:
        runs = [run for run in runs if kind in run.curves]
        if finished := [run.curves[kind] for run in runs if run.state == "finished"]:
            bands.append((curves.band(finished, most), pen))
        for curve in (run.curves[kind].thinned(most) for run in runs if run.state != "finished"):
            for axis, panel in panels.items():
                x = along(curve, axis)
                panel.plot(x, curve.scores, "x:", color=pen["color"], markevery=[-1], lw=0.9)
    for axis, panel in panels.items():
        _draw_bands(panel, axis, bands, crowded)


def _draw_bands(panel: Axes, axis: str, bands: Sequence[tuple[Band, Pen]], crowded: bool) -> None:
    lines, colours, dashes = [], [], []
    for (mean, low, high), pen in bands:
        x, colour = along(mean, axis), pen["color"]
        if len(x) == 1 and not crowded:
            panel.vlines(x, low, high, color=colour, alpha=0.25, linewidth=5)
        elif (low < high).any() and not crowded:
            panel.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        if len(x) == 1 or "marker" in pen or not crowded:
            marks: Pen = {"marker": "o" if len(x) == 1 else ""} | pen
            panel.plot(x, mean.scores, **marks)
        else:
            lines.append(np.column_stack([x, mean.scores]))
            colours.append(colour)
            dashes.append((0, pen["dashes"] or None))
    # Many lines are drawn faster as one collection.
    if lines:
        panel.add_collection(LineCollection(lines, colors=colours, linestyles=dashes))
        panel.autoscale_view()


def along(curve: Curve, axis: str) -> np.ndarray:
    return curve.steps if axis == "steps" else curve.seconds / _SECONDS[axis]


def label_axis(panel: Axes, axis: str) -> None:
    """After drawing, since it fixes the limits."""
    end = panel.dataLim.x1
    panel.set_xlim(0, 1.04 * end if 0 < end < np.inf else 1)
    panel.set_xlabel(axis)
    if axis == "steps":
        panel.xaxis.set_major_formatter(lambda value, _: wording.steps(value))


def _published(
    game: Game, kind: str, runs: Sequence[Result]
) -> Iterator[tuple[str, dict[str, Any], tuple[Sequence[int], Sequence[float]]]]:
    """The label, style and points of each baseline, as far as the longest run goes."""
    own = np.concatenate([run.curves[kind].scores for run in runs if kind in run.curves])
    # A far better agent would flatten the runs' own curves.
    reach = 3 * max(np.ptp(own), 0.25 * np.abs(own).max())
    longest = max(run.steps or 0 for run in runs)
    for place, reference in enumerate(game.references):
        baseline = reference.baseline
        steps = [at for at in baseline.steps if at <= 1.01 * longest]
        if baseline.source.kind != kind or game.name not in baseline.games or not steps:
            continue
        scores = [baseline.score(game.name, at).mean for at in steps]
        label = f"{baseline.name}, published{', other protocol' if reference.differences else ''}"
        if not own.min() - reach <= scores[-1] <= own.max() + reach:
            label += f": {wording.score(scores[-1])} at {wording.steps(steps[-1])}, off the scale"
            steps, scores = [], []
        yield label, _INK | {"marker": _MARKERS[place % len(_MARKERS)]}, (steps, scores)
