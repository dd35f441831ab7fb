import numpy as np
import pytest
from scipy import stats

from envs.atari_sets import RANDOM_AND_HUMAN, human_normalized
from experiments.reporting import curves, published, statistics

NAMES = ("iqm", "median", "mean", "optimality_gap")
# From rliable 1.2.0, for the scores that `drawn` gives: each value, and its interval from 15,000
# resamples. The profile is at 0.5, 1 and 2, and it and the probability had 2,000 and 1,500.
RLIABLE = {
    (5, 10): {
        "iqm": (0.7563676304, 0.59, 0.953),
        "median": (1.065708591, 0.668, 1.294),
        "mean": (1.0595468106, 0.805, 1.347),
        "optimality_gap": (0.3196541471, 0.243, 0.401),
        "improvement": (0.5683333333, 0.474, 0.659),
        "profile": ([0.64, 0.36, 0.14], [0.52, 0.24, 0.06], [0.76, 0.46, 0.24]),
    },
    (3, 7): {
        "iqm": (0.8018614033, 0.659, 1.073),
        "median": (0.8692876153, 0.645, 1.098),
        "mean": (2.4522785668, 0.815, 4.691),
        "optimality_gap": (0.2840609516, 0.194, 0.375),
        "improvement": (0.5952380952, 0.476, 0.714),
        "profile": ([17 / 21, 7 / 21, 3 / 21], [0.667, 0.19, 0.048], [0.952, 0.476, 0.286]),
    },
}


def by_game(scores):
    return {f"game{index}": np.array(runs, float) for index, runs in enumerate(scores)}


def drawn(runs, games):
    rng = np.random.default_rng(runs)
    return rng.lognormal(size=(runs, games)).T, rng.lognormal(-0.5, size=(runs + 1, games)).T


@pytest.mark.parametrize("shape", RLIABLE)
def test_the_estimates_are_rliables(shape):
    (x, y), expected = drawn(*shape), RLIABLE[shape]
    found = statistics.aggregates(by_game(x))
    # Rounding makes ties.
    found["improvement"] = statistics.improvement_estimate(by_game(x.round()), by_game(y.round()))
    for name in (*NAMES, "improvement"):
        value, low, high = expected[name]
        assert found[name].value == pytest.approx(value)
        # Two bootstraps differ by chance, the more so the wider the interval.
        assert found[name][1:] == pytest.approx((low, high), abs=0.01 + 0.03 * (high - low))
    shares, interval = statistics.profile(by_game(x), np.array([0.5, 1, 2]))
    assert shares == pytest.approx(expected["profile"][0])
    assert interval == pytest.approx(np.array(expected["profile"][1:]), abs=1.01 / x.size)


@pytest.mark.parametrize("seed", range(10))
def test_the_estimates_are_scipys_for_any_number_of_runs_and_games(seed):
    rng = np.random.default_rng(seed)
    games, runs, others = rng.integers(1, 8, 3)
    x, y = rng.integers(-4, 9, (games, runs)) / 4, rng.integers(-4, 9, (games, others)) / 4
    found = statistics.aggregates(by_game(x))
    assert [found[name].value for name in NAMES] == pytest.approx(
        [stats.trim_mean(x.ravel(), 0.25), np.median(x.mean(1)), x.mean(), 1 - x.clip(max=1).mean()]
    )
    wins = stats.mannwhitneyu(x, y, axis=1, method="asymptotic").statistic
    assert statistics.improvement(by_game(x), by_game(y)) == pytest.approx(
        wins.mean() / runs / others
    )
    assert statistics.profile(by_game(x), np.array([0.5]))[0] == pytest.approx([(x > 0.5).mean()])


def test_a_game_with_more_runs_weighs_no_more():
    found = statistics.aggregates(by_game([[0], [1] * 7]))
    assert [found[name].value for name in NAMES] == pytest.approx([0.5] * 4)


@pytest.mark.parametrize(
    ("runs", "has_interval"),
    [([2], False), ([4], False), ([5], True), ([2, 2], False), ([2, 3], True), ([1, 9], False)],
)
def test_too_few_runs_give_no_interval(runs, has_interval):
    scores = by_game(map(range, runs))
    assert (statistics.aggregates(scores)["iqm"].low is not None) == has_interval
    assert (statistics.improvement_estimate(scores, scores).low is not None) == has_interval


def test_atari_5s_estimate_is_the_papers_formula():
    scores = {"BattleZone": 0.99, "DoubleDunk": -3, "NameThisGame": 9.99, "Phoenix": 0.09}
    scores = {game: np.array([x]) for game, x in (scores | {"Qbert": 0.99}).items()}
    # The logarithms of 1 plus each percentage are 2, 0, 3, 1 and 2.
    percent = 10 ** (2 * 0.3820 + 3 * 0.3108 + 0.1241 + 2 * 0.0805) - 1
    found = statistics.aggregates(scores)
    assert found["atari5"].value == pytest.approx(percent / 100, rel=1e-3)
    assert "atari10" not in found


def test_a_larger_subset_predicts_the_medians_of_published_agents_better():
    errors = []
    for agent in (each for each in published.baselines() if len(each.games) == 60):
        games = agent.games.keys() & RANDOM_AND_HUMAN.keys()
        last = {game: agent.score(game, agent.steps[-1]).mean for game in games}
        found = statistics.aggregates({k: np.array([human_normalized(k, last[k])]) for k in last})
        median = found["median"].value
        errors.append([found[f"atari{n}"].value / median - 1 for n in (3, 5, 10)])
    assert len(errors) == 17
    three, five, ten = np.abs(errors).mean(axis=0)
    assert ten < five < three < 1 / 3


def test_a_slower_run_does_not_cut_the_mean_curve_short():
    quick = curves.Curve(*np.array([[0, 4], [0, 10], [0, 8]]))
    slow = curves.Curve(*np.array([[1, 2, 4], [10, 20, 90], [5, 5, 12]]))
    mean, low, high = curves.band([quick, slow], 200)
    assert [each.tolist() for each in mean] == [[1, 2, 4], [6.25, 12.5, 50], [3.5, 4.5, 10]]
    assert (low.tolist(), high.tolist()) == ([2, 4, 8], [5, 5, 12])
