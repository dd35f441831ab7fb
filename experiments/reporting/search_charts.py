"""A search's trials, and a figure of their scores against each setting."""

import contextlib
import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from experiments.reporting import captions, drawing, wording
from experiments.reporting.methods import Method
from experiments.reporting.results import Result
from experiments.storage import searches, sweeps
from experiments.storage.searches import Search, Trial

_MARKS: dict[str, drawing.Pen] = {
    "best": {"marker": "*", "markersize": 10, "color": "#d62728"},
    "finished": {"marker": "o", "markersize": 4.5, "color": "#1f77b4"},
    "running": {"marker": "s", "markersize": 4.5, "color": "0.4", "markerfacecolor": "none"},
    "pruned": {"marker": "o", "markersize": 4.5, "color": "0.4", "markerfacecolor": "none"},
    "failed": {"marker": "x", "markersize": 5, "color": "0.1"},
}


class Tuning(NamedTuple):
    """A search in a report, from 1, with the runs of its trials and of its fresh seeds."""

    number: int
    path: Path
    search: Search
    runs: list[Result]

    def rows(self) -> list[tuple[Trial, float | None, float]]:
        """Each trial with its last score and the share of a run at which it had it. Best first."""
        trials, stages = self.search.trials, [0, *self.search.stages]
        scored = zip(trials, searches.normalised(trials), strict=True)
        rows = [(trial, x[-1] if x else None, stages[len(x)]) for trial, x in scored]
        return sorted(rows, key=lambda x: (x[0].number != self.search.best, -x[2], -(x[1] or 0)))

    @property
    def scale(self) -> str:
        is_several = any(len(x.scores[0]) > 1 for x in self.search.trials if x.scores)
        return "min-max normalised evaluation score" if is_several else "evaluation score"

    def conditions(self) -> str:
        if not (runs := [run for run in self.runs if run.experiment]):
            return ""
        if any(run.protocol != runs[0].protocol for run in runs):
            return f"A whole trial has {captions.lengths([Method(0, '', '', runs)])}."
        methods = [Method(0, "", "", runs)]
        return f"A whole trial has {captions.lengths(methods)}. {captions.protocol(methods)}"

    def fresh_scores(self) -> Iterator[str]:
        fresh = [run for run in self.runs if run.is_tuned and not run.is_aside]
        tasks = sorted({(run.game, run.method) for run in fresh if "evaluation" in run.scores})
        for game, method in tasks:
            own = [run for run in fresh if (run.game, run.method) == (game, method)]
            scores = [run.scores["evaluation"] for run in own if "evaluation" in run.scores]
            where = f"{game}, as “{method}”" if len({x for _, x in tasks}) > 1 else game
            absent = captions.tally(run for run in own if run.state != "finished")
            yield (
                f"On fresh seeds, trial {self.search.best}'s settings score "
                f"{wording.score(statistics.fmean(scores))} on {where}: the mean of "
                f"{wording.counted(len(scores), 'run')}{f', without {absent}' if absent else ''}."
            )


def find(runs: Sequence[Result]) -> list[Tuning]:
    found: list[Tuning] = []
    for root in dict.fromkeys(run.sweep for run in runs if run.trial is not None):
        if root and (sweep := sweeps.readable(root)) and sweep.search:
            own = [run for run in runs if run.sweep == root]
            found.append(Tuning(len(found) + 1, root, sweep.search, own))
    return found


def figure(tuning: Tuning, narrow: bool = False) -> Figure:
    space, rows = tuning.search.space, tuning.rows()
    kinds = ["best" if x.number == tuning.search.best else x.state for x, _, _ in rows]
    legend = [(kind, x | {"linestyle": "none"}) for kind, x in _MARKS.items() if kind in kinds]
    note = (
        f"Each trial's last {tuning.scale}: a pruned trial's is from earlier in training, and a "
        f"failed trial is on the axis. {tuning.conditions()} {' '.join(tuning.fresh_scores())}"
    )
    columns = 1 if narrow else min(2, len(space))
    layout = drawing.Layout(math.ceil(len(space) / columns), columns, drawing.width(narrow))
    games = sorted({run.game for run in tuning.runs if run.game})
    title = f"Search on {wording.listed(games or ['no run yet'], 3)}: {tuning.search.tally()}"
    made, panels = drawing.figure(title, note, layout, legend)
    for panel, (name, form) in zip(panels, space.items(), strict=False):
        choices = sorted({trial.values[name] for trial, _, _ in rows})
        with contextlib.suppress(ValueError):
            choices = sorted(choices, key=float)
        for kind, (trial, score, _) in reversed([*zip(kinds, rows, strict=True)]):
            text = trial.values[name]
            x = choices.index(text) if form == "choice" else float(text)
            if kind == "failed":
                on_axis = panel.get_xaxis_transform()
                panel.plot(x, 0, scaley=False, transform=on_axis, clip_on=False, **_MARKS[kind])
            elif score is not None:
                panel.plot(x, score, **_MARKS[kind])
        if form == "choice":
            names = [drawing.wrapped(each, 2.4 / len(choices) + 0.1) for each in choices]
            panel.set_xticks(range(len(choices)), names)
            panel.set_xlim(-0.5, len(choices) - 0.5)
        elif form == "log":
            panel.set_xscale("log")
            panel.xaxis.set_major_formatter("{x:g}")
            low, high = panel.get_xlim()
            panel.xaxis.set_minor_formatter("{x:g}" if high < 6 * low else "")
        panel.set_xlabel(name)
    for panel in panels[::columns]:
        panel.set_ylabel("score")
    for panel in panels[len(space) :]:
        panel.remove()
    return made
