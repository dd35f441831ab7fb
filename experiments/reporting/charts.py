"""The page's pictures, as SVG. Methods are told apart by colour, and named in the page itself."""

import base64
import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from experiments.reporting.methods import Method
from experiments.reporting.results import KINDS, Result

_COLOURS = [
    matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](index))
    for index in (*range(0, 20, 2), *range(1, 20, 2))
]
_POINTS = 200
_PANEL = 3.1, 2.3


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def band(curves: Sequence[tuple[list[float], list[float]]]) -> tuple[np.ndarray, np.ndarray]:
    """Places that every curve covers, and each one's height there: [points], [curves, points].

    Curves that share no stretch, as single evaluations at different times, meet at their ends.
    """
    start, stop = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    if start >= stop:
        return np.mean([x[-1:] for x, _ in curves], axis=0), np.array([y[-1:] for _, y in curves])
    places = np.unique(np.concatenate([x for x, _ in curves]).clip(start, stop))
    places = places if len(places) <= _POINTS else np.linspace(start, stop, _POINTS)
    return places, np.array([np.interp(places, x, y) for x, y in curves])


def learning_curves(game: str, methods: Sequence[Method]) -> str:
    """A panel for each kind of score that there is, by steps and by time."""
    runs = [run for method in methods for run in method.of(game)]
    kinds = [kind for kind in KINDS if any(run.curve(kind, "step")[0] for run in runs)]
    longest = max(line["wall_seconds"] for run in runs for line in run.lines[-1:])
    time = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60)
    axes = {"step": ("steps", 1), "wall_seconds": time}
    figure, panels = _figure(2 * len(kinds))
    for panel, (kind, axis) in zip(panels, ((k, a) for k in kinds for a in axes), strict=True):
        for index, method in enumerate(methods):
            _draw(panel, method.of(game), kind, axis, axes[axis][1], colour(index))
        panel.set(xlabel=axes[axis][0], xlim=(0, 1.05 * panel.dataLim.x1))
        panel.set_title(f"{kind.capitalize()} score", size="medium")
        if axis == "step":
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    return _svg(figure)


def aggregates(methods: Sequence[Method], kind: str) -> str:
    """Each method's IQM with its interval, and its performance profile."""
    found = [
        (colour(index), each.estimate)
        for index, method in enumerate(methods)
        for each in method.aggregates
        if each.kind == kind
    ]
    if not found:
        return ""
    figure, (left, right) = _figure(2)
    for row, (paint, estimate) in enumerate(found):
        left.plot(estimate.iqm, -row, "o", color=paint)
        right.plot(estimate.thresholds, estimate.profile, color=paint)
        if estimate.iqm_interval is not None and estimate.profile_interval is not None:
            left.plot(estimate.iqm_interval, [-row] * 2, color=paint, linewidth=9, alpha=0.35)
            right.fill_between(
                estimate.thresholds, *estimate.profile_interval, color=paint, alpha=0.2, lw=0
            )
    left.set(xlabel=f"human-normalised {kind} score", yticks=[], ylim=(-len(found), 1))
    right.set(xlabel=f"human-normalised {kind} score, τ", ylabel="share of runs above τ")
    right.set_ylim(-0.03, 1.03)
    left.set_title("Interquartile mean", size="medium")
    right.set_title("Performance profile", size="medium")
    return _svg(figure)


def _draw(panel: Axes, runs: list[Result], kind: str, axis: str, unit: float, paint: str) -> None:
    finished = []
    for run in runs:
        x, y = run.curve(kind, axis)
        if x and run.state == "finished":
            finished.append((x, y))
        elif x:
            panel.plot(np.divide(x, unit), y, ":" if len(x) > 1 else "x", color=paint)
    if not finished:
        return
    places, heights = band(finished)
    spread = places / unit, heights.min(axis=0), heights.max(axis=0)
    panel.plot(places / unit, heights.mean(axis=0), "-" if len(places) > 1 else "o", color=paint)
    if len(places) > 1:
        panel.fill_between(*spread, color=paint, alpha=0.25, lw=0)
    else:
        panel.vlines(*spread, color=paint, alpha=0.25, lw=6)


def _figure(count: int) -> tuple[Figure, list[Axes]]:
    # Margins are fixed: an automatic layout would double the time for 57 games.
    figure = Figure(figsize=(_PANEL[0] * count, _PANEL[1]))
    margins = {"left": 0.2 / count, "right": 1 - 0.05 / count, "bottom": 0.2, "wspace": 0.3}
    panels = list(figure.subplots(1, count, gridspec_kw=margins))
    for panel in panels:
        panel.grid(alpha=0.3)
        panel.locator_params(nbins=4)
    return figure, panels


def _svg(figure: Figure) -> str:
    """As the address of an image."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "qdeck"}):
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator"]))
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
