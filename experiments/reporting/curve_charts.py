"""Figures of learning curves."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from experiments.reporting import captions, curves, drawing, wording
from experiments.reporting.curves import KINDS, Band, Curve
from experiments.reporting.drawing import Pen
from experiments.reporting.methods import Method, Section
from experiments.reporting.published import Reference
from experiments.reporting.results import Result

# The bands of more methods would hide each other's lines.
MOST_BANDS = 8
_SECONDS = {"minutes": 60, "hours": 3600}
_POINTS, _POINTS_IN_A_CROWD = 200, 60
_MARKERS = "<>phd12H34"
_INK = {"color": "0.25", "markerfacecolor": "none", "markersize": 5, "linewidth": 0.6}


class Game(NamedTuple):
    """What a game's figure shows. It is small enough to send to another process."""

    name: str
    methods: list[Method]
    references: list[Reference]
    unplaced: list[Result]
    is_marked: bool

    @classmethod
    def of(cls, section: Section, name: str) -> "Game":
        playing = (method for method in section.methods if name in method.games)
        methods = [method.only(name) for method in playing]
        featured = {each.baseline: each for each in section.references if each.is_featured}
        unplaced = [run for run in section.unplaced if run.env in ("", name)]
        return cls(
            name, methods, list(featured.values()), unplaced, len(section.methods) <= MOST_BANDS
        )


def of_game(game: Game, narrow: bool = False) -> Figure | None:
    """A row for each kind of score that there is, by steps and by time.

    A crowd of methods needs the whole width, and is drawn by steps alone, as a narrow figure is.
    """
    methods = game.methods
    runs = [run for method in methods for run in method.runs]
    if not (kinds := [kind for kind in KINDS if any(kind in run.curves for run in runs)]):
        return None
    time = "hours" if max(run.seconds or 0 for run in runs) > 3 * 3600 else "minutes"
    limits = {kind: _limits(game, kind, runs) for kind in kinds}
    published = {kind: list(_published(game, kind, runs, limits[kind])) for kind in kinds}
    pens = [(method.runs, drawing.pen(method.index, game.is_marked)) for method in methods]
    legend = [(runs[0].method, pen) for runs, pen in pens if any(run.curves for run in runs)]
    others = [(label, key) for each in published.values() for label, key, _ in each]
    crowded = len(methods) > MOST_BANDS
    axes = ["steps"] if crowded or narrow else ["steps", time]
    note = [explain(runs, crowded, by_time=time in axes), captions.conditions(methods)]
    note += captions.caveats(methods, game.unplaced)
    layout = drawing.Layout(len(kinds), len(axes), drawing.width(narrow), gap=0.25)
    figure, panels = drawing.figure(game.name, " ".join(note), layout, legend, others)
    for place, kind in enumerate(kinds):
        row = dict(zip(axes, panels[place * len(axes) :], strict=False))
        draw(row, pens, kind, crowded)
        for _, key, points in published[kind]:
            row["steps"].plot(*points, **key)
        for axis, panel in row.items():
            panel.set(title=f"{kind.capitalize()} score", ylim=limits[kind])
            label_axis(panel, axis, methods)
            # Matplotlib otherwise measures every tick to place a label.
            panel.xaxis.set_label_coords(0.5, -0.19)
            panel.yaxis.set_label_coords(0, 0.5)
        if time in row:
            row[time].tick_params(left=False, labelleft=False)
    return figure


def explain(runs: Sequence[Result], crowded: bool, by_time: bool) -> str:
    note = "Mean over runs."
    if not crowded:
        note += " Outlined: from the worst to the best run, which is no confidence interval."
    note += " Time is their mean at each step." if by_time else ""
    if any(run.state != "finished" and run.curves for run in runs):
        note += " Thin, to a ×: a run that did not finish."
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
                panel.plot(x, curve.scores, "x:", color=pen["color"], markevery=[-1], lw=0.6)
    for axis, panel in panels.items():
        _draw_bands(panel, axis, bands, crowded)


def _draw_bands(panel: Axes, axis: str, bands: Sequence[tuple[Band, Pen]], crowded: bool) -> None:
    lines, colours, dashes = [], [], []
    for (mean, low, high), pen in bands:
        x, colour = along(mean, axis), pen["color"]
        if len(x) == 1 and not crowded:
            panel.vlines(x, low, high, color=colour, linewidth=0.6)
            panel.plot([*x, *x], [*low, *high], "_", color=colour, markeredgewidth=0.6)
        elif (low < high).any() and not crowded:
            # An interval is a solid band with no edge.
            panel.fill_between(x, low, high, fc=(colour, 0.07), ec=(colour, 0.6), linewidth=0.4)
        if len(x) == 1 or "marker" in pen or not crowded:
            marks: Pen = {"marker": "o" if len(x) == 1 else ""} | pen
            marks |= {"markevery": None} if len(x) < 9 else {}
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


def label_axis(panel: Axes, axis: str, methods: Sequence[Method] = ()) -> None:
    """After drawing, since it fixes the limits."""
    end = panel.dataLim.x1
    panel.set_xlim(0, 1.04 * end if 0 < end < np.inf else 1)
    units = " or ".join(sorted({method.unit for method in methods})) if axis == "steps" else ""
    panel.set_xlabel(units or axis)
    if axis == "steps":
        panel.xaxis.set_major_formatter(lambda value, _: wording.steps(value))


def _baselines(
    game: Game, kind: str, runs: Sequence[Result]
) -> Iterator[tuple[int, Reference, list[int], list[float]]]:
    """Each with its place and its points, as far as the longest run goes."""
    longest = max(run.steps or 0 for run in runs)
    for place, reference in enumerate(game.references):
        baseline = reference.baseline
        steps = [at for at in baseline.steps if at <= 1.01 * longest]
        if baseline.source.kind == kind and game.name in baseline.games and steps:
            yield place, reference, steps, [baseline.score(game.name, at).mean for at in steps]


def _limits(game: Game, kind: str, runs: Sequence[Result]) -> tuple[float, float]:
    """The runs' own scores fill half of the axis or more. Published ones may take the rest."""
    own = [run.curves[kind].scores for run in runs if kind in run.curves]
    low, high = min(map(np.min, own)), max(map(np.max, own))
    has_shape = high > low and max(map(len, own)) > 1
    most = 2 * (high - low) if has_shape else max(2 * (high - low), abs(low), abs(high))
    others = [score for *_, scores in _baselines(game, kind, runs) for score in scores]
    for score in sorted(others, key=lambda score: max(low - score, score - high)):
        if max(high, score) - min(low, score) <= most:
            low, high = min(low, score), max(high, score)
    margin = 0.05 * (high - low or abs(high) or 1)
    return low - margin, high + margin


def _published(
    game: Game, kind: str, runs: Sequence[Result], limits: tuple[float, float]
) -> Iterator[tuple[str, dict[str, Any], tuple[Sequence[int], Sequence[float]]]]:
    """The label, style and points of each baseline."""
    for place, reference, steps, scores in _baselines(game, kind, runs):
        caveat = ", other protocol" if reference.differences else ""
        label = f"{reference.baseline.name}, published{caveat}"
        if not limits[0] <= scores[-1] <= limits[1]:
            label += f": {wording.score(scores[-1])} at {wording.steps(steps[-1])}, off the scale"
        yield label, _INK | {"marker": _MARKERS[place % len(_MARKERS)]}, (steps, scores)
