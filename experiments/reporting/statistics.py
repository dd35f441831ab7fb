"""The interquartile mean and the performance profile of Agarwal et al. (2021).

Scores are a list with an array for each game, of one score for each run. Every game weighs the
same, however many runs it has.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_RESAMPLES, _CONFIDENCE = 10_000, 0.95
_THRESHOLDS = 101


class Estimate(NamedTuple):
    """Intervals are [low, high]. There are none unless every game has two runs or more.

    Attributes:
        profile: The share of runs that score above each of `thresholds`.
    """

    iqm: float
    iqm_interval: np.ndarray | None
    thresholds: np.ndarray
    profile: np.ndarray
    profile_interval: np.ndarray | None


def iqm(scores: Sequence[np.ndarray]) -> np.ndarray:
    """The mean without the lowest and the highest quarter of the runs, over the last axis.

    >>> float(iqm([np.array([-9.0, 1]), np.array([2.0, 50])]))
    1.5
    """
    values = np.concatenate(scores, axis=-1)
    order, count = values.argsort(axis=-1), values.shape[-1]
    upper = np.cumsum(_weights(scores)[order], axis=-1)
    cut = count // 4 / count
    kept = np.diff(np.clip(upper, cut, 1 - cut), prepend=cut)
    return np.average(np.take_along_axis(values, order, -1), axis=-1, weights=kept)


def profile(scores: Sequence[np.ndarray], thresholds: np.ndarray) -> np.ndarray:
    values, weights = np.concatenate(scores, axis=-1), _weights(scores)
    return np.stack([(values > threshold) @ weights for threshold in thresholds], axis=-1)


def estimate(scores: Sequence[np.ndarray]) -> Estimate:
    """With 95% percentile intervals, from drawing each game's runs again with replacement."""
    values = np.concatenate(scores)
    # A few games are won a hundred times over, and would squeeze all the rest into a corner.
    top = min(max(1, 1.1 * values.max()), max(8, np.median(values)))
    thresholds = np.linspace(min(0, values.min() - 0.01), top, _THRESHOLDS)
    point = Estimate(float(iqm(scores)), None, thresholds, profile(scores, thresholds), None)
    if min(map(len, scores)) < 2:
        return point
    rng, tails = np.random.default_rng(0), [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2]
    drawn = [rng.choice(game, (_RESAMPLES, len(game))) for game in scores]
    return point._replace(
        iqm_interval=np.quantile(iqm(drawn), tails),
        profile_interval=np.quantile(profile(drawn, thresholds), tails, axis=0),
    )


def _weights(scores: Sequence[np.ndarray]) -> np.ndarray:
    runs = np.array([game.shape[-1] for game in scores])
    return np.repeat(1 / runs / len(runs), runs)
