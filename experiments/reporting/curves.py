"""A run's scores over its steps and its time, and the mean of several runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agents.settings import InputError
from experiments.storage.metrics import read_batches

# Each kind of score, by its key in a line of metrics.
KINDS = {"evaluation": "eval_return", "training": "train_return"}


class Curve(NamedTuple):
    steps: np.ndarray
    seconds: np.ndarray
    scores: np.ndarray

    def thinned(self, most: int) -> "Curve":
        """Evenly spaced points of it, with the first and the last."""
        if len(self.steps) <= most:
            return self
        kept = np.linspace(0, len(self.steps) - 1, most).round().astype(int)
        return Curve(*(each[kept] for each in self))


class Band(NamedTuple):
    """The mean curve of some runs, and their lowest and highest score at each of its steps."""

    mean: Curve
    low: np.ndarray
    high: np.ndarray


class Log(NamedTuple):
    """The last line of a run's metrics, and for each of its members the curve of each kind."""

    last: dict[str, Any]
    curves: list[dict[str, Curve]]


def read(run: Path, members: int) -> Log:
    """A run of several members has each one's scores under `seeds`."""
    last: dict[str, Any] = {}
    parts: dict[str, list[tuple[np.ndarray, ...]]] = {kind: [] for kind in KINDS}
    for lines in filter(None, read_batches(run)):
        last = lines[-1]
        steps = np.array([line["step"] for line in lines], np.int64)
        seconds = np.array([line.get("wall_seconds") for line in lines], float)
        if not np.isfinite(seconds).all():
            raise InputError("A line of metrics.jsonl has no time.")
        for kind, key in KINDS.items():
            if members == 1:
                values = [line.get(key) for line in lines]
            else:
                values = [line.get("seeds", {}).get(key, [None] * members) for line in lines]
            scores = np.array(values, float).reshape(len(lines), members)
            known = np.isfinite(scores).any(axis=1)
            parts[kind].append((steps[known], seconds[known], scores[known]))
    curves: list[dict[str, Curve]] = [{} for _ in range(members)]
    for kind in KINDS if last else ():
        steps, seconds, scores = map(np.concatenate, zip(*parts.pop(kind), strict=True))
        for own, column in zip(curves, scores.T, strict=True):
            if (known := np.isfinite(column)).any():
                own[kind] = Curve(steps[known], seconds[known], column[known])
    return Log(last, curves)


def band(curves: Sequence[Curve], most: int) -> Band:
    """At no more than `most` of the steps that all the curves cover.

    Time is averaged at each step, as the score is, so a slower run is not cut short.
    """
    start, stop = max(each.steps[0] for each in curves), min(each.steps[-1] for each in curves)
    steps = np.unique(np.concatenate([each.steps for each in curves]).clip(min(start, stop), stop))
    steps = Curve(steps, steps, steps).thinned(most).steps
    seconds = np.array([np.interp(steps, each.steps, each.seconds) for each in curves])
    scores = np.array([np.interp(steps, each.steps, each.scores) for each in curves])
    mean = Curve(steps, seconds.mean(axis=0), scores.mean(axis=0))
    return Band(mean, scores.min(axis=0), scores.max(axis=0))
