"""Figures of a ranking: its aggregates, its performance profiles and who beats whom."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.reporting import drawing, rankings, statistics
from experiments.reporting.curve_charts import MOST_BANDS
from experiments.reporting.rankings import Entry, Ranking
from experiments.reporting.statistics import Estimate

_THRESHOLDS = 101
_WIDEST_NAME = 2.2
_INTERVALS = "95% confidence intervals"


def charts(ranking: Ranking) -> dict[str, Callable[[bool], Figure]]:
    """For each subject, what draws its figure, narrow or not."""
    if sum(sum(each.runs) for each in ranking.entries) == 1:
        return {}
    found = {"aggregates": _aggregates, "profile": _profile}
    found |= {"improvement": _improvement} if len(ranking.entries) > 1 else {}
    return {subject: functools.partial(draw, ranking) for subject, draw in found.items()}


def _aggregates(ranking: Ranking, narrow: bool) -> Figure:
    names, entries = ranking.columns[:4], ranking.entries
    note = f"Bars are {_INTERVALS}." if ranking.has_intervals else ""
    note += " A lower optimality gap is better." if "optimality_gap" in names else ""
    figure, panels = _by_method(ranking.subject, note, ranking, entries, len(names), narrow)
    for panel, name in zip(panels, names, strict=True):
        _intervals(panel, ranking.entries, [each.aggregates[name] for each in ranking.entries])
        panel.set_title(rankings.TITLES[name])
        panel.locator_params("x", nbins=2 if len(names) > 2 and not narrow else 4)
    return figure


def _improvement(ranking: Ranking, narrow: bool) -> Figure:
    first, *rest = ranking.entries
    title = f"Probability that {first.method.name} beats each other method"
    note = f"{ranking.subject}.{f' Bars are {_INTERVALS}.' if ranking.has_intervals else ''}"
    figure, (panel,) = _by_method(title, note, ranking, rest, 1, narrow)
    _intervals(panel, rest, [each.beaten for each in rest if each.beaten])
    panel.axvline(0.5, color="0.25", linewidth=0.8)
    panel.set(xlim=(-0.03, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel="probability")
    return figure


def _profile(ranking: Ranking, narrow: bool) -> Figure:
    values = np.concatenate([runs for each in ranking.entries for runs in each.scores.values()])
    low, high = values.min(), values.max()
    if ranking.scale == rankings.HUMAN:
        # A few games are won a hundred times over, and would squeeze all the rest into a corner.
        low, high = np.clip(low, -1, 0), min(max(high, 0), max(8, np.median(values)))
    margin = 0.03 * (high - low) or 0.5
    thresholds = np.linspace(low - margin, high + margin, _THRESHOLDS)
    is_shaded = ranking.has_intervals and len(ranking.entries) <= MOST_BANDS
    note = f"{ranking.subject}.{f' Bands are {_INTERVALS}.' if is_shaded else ''}"
    marked = len(ranking.section.methods) <= MOST_BANDS
    legend = [(x.method.name, drawing.pen(x.method.index, marked)) for x in ranking.entries]
    layout = drawing.Layout(1, 1, drawing.width(narrow), panel_height=2.2)
    figure, (panel,) = drawing.figure("Performance profile", _noted(note, ranking), layout, legend)
    for each, (_, pen) in zip(ranking.entries, legend, strict=True):
        shares, interval = statistics.profile(each.scores, thresholds, is_shaded)
        panel.plot(thresholds, shares, **pen)
        if interval is not None:
            panel.fill_between(thresholds, *interval, color=pen["color"], alpha=0.2, linewidth=0)
    panel.set(xlabel=f"{ranking.scale} score, τ", ylabel="share of runs above τ")
    panel.set_ylim(-0.03, 1.03)
    return figure


def _by_method(
    title: str, note: str, ranking: Ranking, entries: Sequence[Entry], count: int, narrow: bool
) -> tuple[Figure, list[Axes]]:
    """Panels with a named row for each method: side by side, or if `narrow` one below another."""
    names = [drawing.wrapped(x.method.name, _WIDEST_NAME * (0.7 if narrow else 1)) for x in entries]
    row = 0.08 + drawing.LINE * max(len(name.splitlines()) for name in names)
    left = 0.25 + drawing.LETTER * max(len(line) for name in names for line in name.splitlines())
    columns = 1 if narrow else count
    width, height = max(drawing.width(narrow), left + 1.25 * columns), max(0.5, row * len(names))
    layout = drawing.Layout(count // columns, columns, width, height, left, 0.3)
    figure, panels = drawing.figure(title, _noted(note, ranking), layout)
    for panel in panels:
        panel.set(ylim=(len(names) - 0.5, -0.5), yticks=[])
    for panel in panels[::columns]:
        panel.set_yticks(range(len(names)), names)
        panel.grid(False, axis="y")
    return figure, panels


def _intervals(panel: Axes, entries: Sequence[Entry], estimates: Sequence[Estimate]) -> None:
    for row, (entry, (value, low, high)) in enumerate(zip(entries, estimates, strict=True)):
        pen = drawing.pen(entry.method.index, marked=True)
        if low is not None and high is not None:
            panel.hlines(row, low, high, color=pen["color"], linewidth=8, alpha=0.4)
        panel.plot(value, row, pen["marker"], color=pen["color"], markersize=4.5)
    panel.margins(x=0.12)


def _noted(note: str, ranking: Ranking) -> str:
    """A figure that is taken out of the page keeps the page's warnings."""
    return " ".join([note, ranking.protocol, *ranking.warnings()]).strip()
