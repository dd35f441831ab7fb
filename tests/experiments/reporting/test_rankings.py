import numpy as np
import pytest

from envs.atari_sets import RANDOM_AND_HUMAN, SETS
from experiments.reporting import methods, published, rankings
from experiments.reporting.results import CODE, NO_FILE, Result

NO_OPS = {"sticky_actions": 0.0, "noop_max": 30, "epsilon": 0.001}
STICKY = {"sticky_actions": 0.25, "noop_max": 1, "reset_after_lost_life": False}


def runs(name, scores, steps=100_000, protocol=NO_OPS):
    """`scores` has each game's, which on Atari are human-normalised. None is a diverged run."""
    for game, each in scores.items():
        random, human = RANDOM_AND_HUMAN.get(game, (0, 1))
        for seed, score in enumerate(each):
            run = Result(
                name, "diverged" if score is None else "finished", "", "x", name, game, seed
            )
            run.values, run.protocol = {CODE: NO_FILE, "total_steps": steps}, protocol
            run.scores = {} if score is None else {"evaluation": random + score * (human - random)}
            yield run


def ranked(*groups):
    (section,) = methods.organise([run for group in groups for run in group])
    return rankings.rank(section)


def order(ranking):
    return [
        (x.rank, x.method.name, pytest.approx(x.aggregates["iqm"].value)) for x in ranking.entries
    ]


def test_a_method_that_finished_only_the_easy_game_does_not_win_by_it():
    full = runs("full", {"Pong": [0.9], "Qbert": [0.1], "Alien": [0.2]})
    common, widest = ranked(runs("partial", {"Pong": [0.8], "Qbert": [None]}), full)
    assert (common.games, order(common)) == (["Pong"], [(1, "full", 0.9), (2, "partial", 0.8)])
    assert "has a score there: Alien and Qbert." in " ".join(common.warnings())
    assert order(widest) == [(1, "full", 0.4)]
    assert "some of these games: “partial”." in " ".join(widest.warnings())


def test_one_lagging_method_does_not_head_the_page_with_one_game():
    games = ("Pong", "Qbert", "Alien")
    complete = [runs(name, dict.fromkeys(games, (x,))) for name, x in (("a", 0.1), ("b", 0.2))]
    widest, common = ranked(*complete, runs("c", {"Pong": [1]}))
    assert order(widest) == [(1, "b", 0.2), (2, "a", 0.1)]
    assert [entry.method.name for entry in common.entries] == ["c", "b", "a"]


def test_methods_with_no_game_in_common_are_not_compared():
    (ranking,) = ranked(runs("a", {"Pong": [0], "Alien": [0]}), runs("b", {"Qbert": [1]}))
    assert ranking.verdict() == "Only “a” has these scores, so there is nothing to rank."


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        ([0, 1, 2, 3, 4], "“a” ranks first. It is ahead of “b”, with 95% confidence."),
        ([4, 5, 6, 8, 9], "“a” ranks first. These runs do not show that it is better than “b”."),
        ([0, 1], "“a” ranks first. There are too few runs to say whether it beats “b”."),
        ([0, 7, 7, 7, 8], "“b” and “a” tie for first place."),
    ],
)
def test_the_verdict_says_how_sure_the_order_is(other, verdict):
    (ranking,) = ranked(runs("b", {"Pong": other}), runs("a", {"Pong": [5, 6, 7, 8, 9]}))
    assert ranking.verdict().startswith(verdict)


def test_unequal_lengths_failed_runs_and_few_runs_are_warned_of():
    long, short = runs("a", {"Pong": [1, 2]}, 10**7), runs("b", {"Pong": [1, None]})
    assert list(ranked(long, short)[0].warnings()) == [
        "These methods trained for different lengths: 100k and 10M steps.",
        "The scores leave out 1 run (1 diverged): “b total_steps=100000” on Pong. So they may be "
        "too good.",
        "Too few runs for an interval: a method needs 2 in every game, and 5 in all.",
    ]
    assert not list(ranked(runs("a", {"Pong": range(10)}))[0].warnings())


def test_games_with_no_human_score_are_scaled_by_their_lowest_and_highest_run():
    scores = {"a": (0, 1000, 7), "b": (1, 900, 7), "c": (0.25, 500, 7)}
    groups = (
        runs(k, dict(zip("XYZ", zip(v), strict=True)), protocol={}) for k, v in scores.items()
    )
    (ranking,) = ranked(*groups)
    assert order(ranking) == [(1, "b", 1.8 / 3), (2, "a", 1 / 3), (3, "c", 0.25 / 3)]


@pytest.mark.parametrize("seed", range(5))
def test_the_order_in_which_runs_are_found_changes_no_estimate_of_one_game(seed):
    rng = np.random.default_rng(seed)
    groups = [list(runs(name, {"Pong": rng.normal(size=6)})) for name in "abcd"]
    (first,), (second,) = ranked(*groups), ranked(*groups[::-1])
    for one, other in zip(first.entries, second.entries, strict=True):
        assert (one.method.name, *one[3:]) == (other.method.name, *other[3:])


def test_atari_100ks_aggregates_stand_beside_the_papers():
    (ranking,) = ranked(runs("a", dict.fromkeys(SETS["atari100k"], (0.5,))))
    assert ranking.subject.endswith("on the 26 games of Atari 100k, after 100k steps")
    found = {
        each.baseline.name: [x["mean"].value, x["median"].value] for each, x in ranking.published()
    }
    # As the papers print them. Agarwal et al. (2021) give DrQ(ε)'s and SPR's.
    assert found["DER (van Hasselt et al.)"] == pytest.approx([0.285, 0.161], abs=0.001)
    assert found["DrQ(ε) (Agarwal et al.)"] == pytest.approx([0.465, 0.313], abs=0.001)
    assert found["SPR (Agarwal et al.)"] == pytest.approx([0.616, 0.396], abs=0.001)


@pytest.mark.parametrize(
    ("protocol", "steps", "name", "expected"),
    [
        (STICKY, 500_000, "DQN (Dopamine)", (500_000, -18.36, "")),
        (STICKY, 50_000_000, "DQN (Dopamine, legacy)", (49_750_000, 16.61, "")),
        (STICKY, 3_000_000, "DQN (Dopamine)", (2_000_000, -1.48, "other length")),
        (NO_OPS, 10_000_000, "DQN (Dopamine)", (10_000_000, 18.04, "other protocol")),
        (NO_OPS, 10_000_000, "DQN (CleanRL)", (10_000_000, 20.4, "")),
        (NO_OPS, 100_000, "SPR (Agarwal et al.)", (100_000, -5.41, "")),
        (STICKY, 100_000, "SPR (Agarwal et al.)", (100_000, -5.41, "other protocol")),
    ],
)
def test_a_published_score_is_at_the_runs_length_or_says_how_it_differs(
    protocol, steps, name, expected
):
    (found,) = (
        x for x in published.references(["Pong"], protocol, [steps]) if x.baseline.name == name
    )
    assert (found.steps, found.score("Pong").mean, found.caveat) == expected


def test_all_but_two_of_the_57_games_have_a_published_score_at_any_length():
    for steps in (1000, 100_000, 200_000, 10**9):
        lacking = [
            game
            for game in SETS["atari57"]
            if not any(each.is_featured for each in published.references([game], NO_OPS, [steps]))
        ]
        assert lacking == ["Defender", "Surround"]
