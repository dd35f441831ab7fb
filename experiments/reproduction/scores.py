"""The ways to read one number from a finished run, and to compare it with a published one."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from agents.settings import InputError
from experiments.formats import figures
from experiments.storage.metrics import read_metrics
from experiments.storage.run_folder import RunFolder


class Score(NamedTuple):
    """A mean, with the half-width of its 95% interval if it is over several seeds."""

    mean: float
    half_width: float | None = None

    def __str__(self) -> str:
        if self.half_width is not None:
            return f"{self.mean:,.2f} ± {self.half_width:,.2f}"
        return f"{self.mean:,.0f}" if abs(self.mean) >= 100 else f"{self.mean:.3g}"


class Published(NamedTuple):
    """A published mean, or the lowest and the highest result, or all three.

    A score matches if it is within `tolerance` of that range, or else of the mean. With none of the
    three there is no figure of this algorithm under this protocol, and so no verdict.
    `is_guide` says the same of a figure that is shown all the same.
    """

    mean: float | None = None
    low: float | None = None
    high: float | None = None
    tolerance: float = 0.0
    is_guide: bool = False

    def __str__(self) -> str:
        if self.low is None:
            return "none" if self.mean is None else f"{self.mean:,g}"
        span = f"{self.low:,g} to {self.high:,g}"
        return span if self.mean is None else f"{self.mean:,g} ({span})"

    def verdict(self, score: Score) -> str:
        """One of "matches", "above" and "below", which is a miss, or nothing."""
        known = [each for each in (self.mean, self.low, self.high) if each is not None]
        if self.is_guide or not known:
            return ""
        if score.mean > max(known) + self.tolerance:
            return "above"
        return "matches" if score.mean >= min(known) - self.tolerance else "below"


Reader = Callable[[RunFolder], Score]


def final_score(folder: RunFolder) -> Score:
    """Of the last evaluation, not the best."""
    summary = folder.summary()
    if len(returns := summary.get("seed_returns", ())) < 2:
        return Score(summary["eval_return"])
    seeds = figures.curve(None, np.array(returns)[:, None])
    return Score(seeds["mean"][0], seeds["half_width"][0])


def mean_over_tasks(folder: RunFolder) -> Score:
    """Of the last evaluation of a policy that takes a task."""
    return Score(float(np.mean(list(folder.summary()["results"].values()))))


def point(curve: str, x: float | None = None) -> Reader:
    """The value at `x` of a curve in a study's figure, or else its last."""

    def read(folder: RunFolder) -> Score:
        points = folder.summary()["figure"]["curves"][curve]
        at = -1 if x is None else points["x"].index(x)
        return Score(points["mean"][at], points["half_width"] and points["half_width"][at])

    return read


def training_return(start: int, end: int, fewest_lines: int = 10) -> Reader:
    """The mean score of the training episodes that ended between two steps.

    A line of metrics has the mean of the last 32. It stands for all that ended since the line
    before. A run with fewer than `fewest_lines` in the span is refused.
    """

    def read(folder: RunFolder) -> Score:
        lines, returns, games = [{"step": 0, "games": 0}, *read_metrics(folder.path)], [], []
        for before, line in itertools.pairwise(lines):
            inside = min(line["step"], end) - max(before["step"], start)
            if inside > 0 and "train_return" in line:
                share = inside / (line["step"] - before["step"])
                returns.append(line["train_return"])
                games.append(share * (line["games"] - before["games"]))
        if lines[-1]["step"] < end or len(games) < fewest_lines:
            raise InputError(
                f"{folder.path} has too few metrics from step {start:,} to {end:,}. That needs "
                f"--total_steps={end} and --log_every={(end - start) // fewest_lines} or less."
            )
        return Score(float(np.average(returns, weights=games)))

    return read
