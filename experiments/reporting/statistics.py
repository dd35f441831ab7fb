"""The aggregates of Agarwal et al. (2021), with intervals from their stratified bootstrap.

Scores are an array for each game, of one score for each run. Every game weighs the same, however
many runs it has. A resample is held as a weight for each run, so that scores are sorted only once.
"""

import functools
import itertools
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from envs.atari_sets import MEDIAN_WEIGHTS

Scores = Mapping[str, np.ndarray]

# With fewer runs in all, an interval is little but the lowest score and the highest.
FEWEST_RUNS, FEWEST_IN_A_GAME = 5, 2
# Profiles and probabilities take fewer resamples, as in rliable.
_RESAMPLES, _FEWER, _AT_ONCE = 10_000, 2_000, 250
_TAILS = 0.025, 0.975


class Estimate(NamedTuple):
    """With its 95% interval, unless there are too few runs for one."""

    value: float
    low: float | None = None
    high: float | None = None


def has_enough_runs(scores: Scores) -> bool:
    runs = list(map(len, scores.values()))
    return min(runs) >= FEWEST_IN_A_GAME and sum(runs) >= FEWEST_RUNS


def aggregates(scores: Scores) -> dict[str, Estimate]:
    """`iqm`, `median`, `mean` and `optimality_gap`, and what each Atari subset in them predicts.

    >>> found = aggregates({"a": np.array([-9.0, 1]), "b": np.array([2.0, 50])})
    >>> found["iqm"].value, found["mean"].value, found["optimality_gap"].value
    (1.5, 11.0, 2.5)
    """
    point = _aggregates(scores, weights := _weights(scores)[:, None])
    if not has_enough_runs(scores):
        return {name: Estimate(value.item()) for name, value in point.items()}
    batches = np.hsplit(_resamples(scores), _RESAMPLES // _AT_ONCE)
    drawn = [_aggregates(scores, weights * counts) for counts in batches]
    return {
        name: Estimate(value.item(), *np.quantile([x[name] for x in drawn], _TAILS).tolist())
        for name, value in point.items()
    }


def predicted_medians(means: Scores) -> dict[str, np.ndarray]:
    """The median over 57 games, by each subset that is in `means` (Aitchison et al., 2022).

    Their regression is on the logarithm of 1 plus the human-normalised score in percent.
    """
    found = {}
    for name, weights in MEDIAN_WEIGHTS.items():
        if weights.keys() <= means.keys():
            logs = [w * np.log1p(100 * np.maximum(means[game], 0)) for game, w in weights.items()]
            found[name] = np.expm1(np.sum(logs, axis=0)) / 100
    return found


def profile(
    scores: Scores, thresholds: np.ndarray, with_interval: bool = True
) -> tuple[np.ndarray, np.ndarray | None]:
    """The share of runs above each threshold, and its interval: [thresholds], [2, thresholds]."""
    values, weights = _values(scores), _weights(scores)[:, None]
    shares = _sum_below(-values, weights, -thresholds, "left")[:, 0]
    if not (with_interval and has_enough_runs(scores)):
        return shares, None
    drawn = _sum_below(-values, weights * _resamples(scores)[:, :_FEWER], -thresholds, "left")
    return shares, np.quantile(drawn, _TAILS, axis=1)


def improvement(x: Scores, y: Scores) -> float:
    """The probability that a run of `x` beats one of `y` in a random game. A tie counts half.

    >>> improvement({"a": np.array([1.0, 3])}, {"a": np.array([1.0, 2])})
    0.625
    """
    signs = [np.sign(np.subtract.outer(x[game], y[game])).mean() for game in x]
    return float(1 + np.mean(signs)) / 2


def improvement_estimate(x: Scores, y: Scores) -> Estimate:
    """The runs of the two are drawn independently."""
    if not (has_enough_runs(x) and has_enough_runs(y)):
        return Estimate(improvement(x, y))
    drawn = []
    for place, game in enumerate(x):
        of_x = _counts(len(x[game]), place)[:, :_FEWER]
        of_y = _counts(len(y[game]), len(x) + place)[:, :_FEWER]
        below, up_to = (_sum_below(y[game], of_y, x[game], side) for side in ("left", "right"))
        drawn.append((of_x * (below + up_to) / 2).sum(axis=0) / (len(of_x) * len(of_y)))
    return Estimate(improvement(x, y), *np.quantile(np.mean(drawn, axis=0), _TAILS).tolist())


def _aggregates(scores: Scores, weights: np.ndarray) -> dict[str, np.ndarray]:
    """For each column of `weights`, [runs, resamples]."""
    values = _values(scores)
    order, cut = values.argsort(), len(values) // 4 / len(values)
    upper = _running_sums(weights[order]).clip(cut, 1 - cut)
    kept = upper[1:] - upper[:-1]
    weighted = values[:, None] * weights
    games = itertools.pairwise([0, *itertools.accumulate(map(len, scores.values()))])
    means = len(scores) * np.array([weighted[start:stop].sum(axis=0) for start, stop in games])
    # Sorting is vectorised, and several times as fast as `np.median`.
    middle = np.sort(np.ascontiguousarray(means.T))[:, [(len(means) - 1) // 2, len(means) // 2]]
    # Not as matrix products, whose threads would compete with the processes that draw figures.
    return {
        "iqm": np.einsum("r,rs->s", values[order], kept) / kept.sum(axis=0),
        "median": middle.mean(axis=1),
        "mean": means.mean(axis=0),
        "optimality_gap": np.einsum("r,rs->s", np.maximum(1 - values, 0), weights),
        **predicted_medians(dict(zip(scores, means, strict=True))),
    }


def _sum_below(
    values: np.ndarray, weights: np.ndarray, limits: np.ndarray, side: Literal["left", "right"]
) -> np.ndarray:
    """The weight of the values below each limit, [limits, resamples]. "right" adds equal ones."""
    order = values.argsort()
    return _running_sums(weights[order])[np.searchsorted(values[order], limits, side)]


def _running_sums(rows: np.ndarray) -> np.ndarray:
    """From a first row of zeros. `np.cumsum` goes column by column, which is slower."""
    sums = np.zeros((len(rows) + 1, rows.shape[1]))
    for place, row in enumerate(rows):
        np.add(sums[place], row, out=sums[place + 1])
    return sums


def _values(scores: Scores) -> np.ndarray:
    return np.concatenate(list(scores.values()))


def _weights(scores: Scores) -> np.ndarray:
    runs = np.array(list(map(len, scores.values())))
    return np.repeat(1 / runs / len(runs), runs)


def _resamples(scores: Scores) -> np.ndarray:
    return np.concatenate([_counts(len(runs), place) for place, runs in enumerate(scores.values())])


@functools.lru_cache(maxsize=512)
def _counts(runs: int, seed: int) -> np.ndarray:
    """How often each of a game's runs is drawn in each resample, [runs, resamples]."""
    rng, even = np.random.default_rng([runs, seed]), np.full(runs, 1 / runs)
    batches = range(_RESAMPLES // _AT_ONCE)
    return np.hstack([rng.multinomial(runs, even, _AT_ONCE).T.astype(np.uint8) for _ in batches])
