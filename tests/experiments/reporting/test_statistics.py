import numpy as np
import pytest
from scipy import stats

from experiments.reporting import charts, statistics


@pytest.mark.parametrize(
    ("runs", "games", "iqm", "interval", "profile"),
    [
        # From rliable 1.2.0, with 50,000 resamples. The profile is at 0.5, 1 and 2.
        (5, 10, 0.7563676304, [0.5906, 0.9577], [0.64, 0.36, 0.14]),
        (3, 7, 0.8018614033, [0.6583, 1.0679], [17 / 21, 7 / 21, 3 / 21]),
    ],
)
def test_the_estimates_are_rliables(runs, games, iqm, interval, profile):
    scores = list(np.random.default_rng(runs).lognormal(size=(runs, games)).T)
    estimate = statistics.estimate(scores)
    assert estimate.iqm == pytest.approx(iqm)
    assert estimate.iqm_interval == pytest.approx(interval, abs=0.01)
    assert statistics.profile(scores, np.array([0.5, 1, 2])) == pytest.approx(profile)


@pytest.mark.parametrize("seed", range(10))
def test_the_iqm_is_a_trimmed_mean_for_any_number_of_runs(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=rng.integers(1, 8, 2))
    assert statistics.iqm(list(scores)) == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))


def test_a_game_with_more_runs_weighs_no_more_and_one_run_gives_no_interval():
    estimate = statistics.estimate([np.zeros(1), np.ones(7)])
    assert (estimate.iqm, estimate.iqm_interval) == (pytest.approx(0.5), None)


def test_a_band_covers_only_what_every_curve_does():
    places, heights = charts.band([([0, 4], [0, 8]), ([1, 2, 9], [5, 5, 12])])
    assert (places.tolist(), heights.tolist()) == ([1, 2, 4], [[2, 4, 8], [5, 5, 7]])
