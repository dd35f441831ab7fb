import json

import jax
import numpy as np
import pytest

from agents.settings import InputError
from envs.scavenger import Scavenger
from envs.worlds.scavenger_env import ScavengerEnv
from tests.programs import ROOT

RECORDED = ROOT.parent / "shared/reference/scavenger_episodes.jsonl"
UP, DOWN, LEFT, RIGHT = range(4)


def play(env, start, actions):
    return jax.lax.scan(env.step, start, np.array(actions))[1]


@pytest.mark.skipif(not RECORDED.exists(), reason="../shared is absent")
def test_episodes_of_the_original_replay_exactly():
    episodes = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    assert {episode["rewarder"] for episode in episodes} == {"linear", "balanced", "sequential"}
    for episode in episodes:
        names = ("arena_size", "num_channels", "max_steps", "egocentric", "rewarder", "w")
        env = Scavenger(**{name: episode[name] for name in names})
        state, first = env.from_layout(episode["player"], episode["objects"])
        steps = play(env, state, episode["actions"])
        arenas = np.array([first.observation["arena"], *steps.observation["arena"]])
        assert set(np.unique(arenas)) == {0, 1}
        cells = [np.argwhere(arena).tolist() for arena in arenas]
        assert cells == [episode["first_arena"], *episode["arenas"]]
        assert steps.reward.tolist() == episode["rewards"]
        assert steps.observation["cumulants"].tolist() == episode["cumulants"]
        assert steps.score[-1] == sum(episode["rewards"])
        assert np.flatnonzero(steps.time_limit).tolist() == [episode["max_steps"] - 1]
        assert steps.discount.all()


@pytest.mark.parametrize(
    ("task", "rewards"),
    [
        ({"w": (2, -3, 5)}, [-3, 2, 2, 5, -3]),
        ({}, [1, 1, 1, 1, 1]),
        # The counts before each are 2 2 1, 2 1 1, 1 1 1, 0 1 1 and 0 1 0.
        ({"rewarder": "balanced"}, [1, 1, 1, 1, 1]),
        # The counts after each are 2 1 1, 1 1 1, 0 1 1, 0 1 0 and 0 0 0.
        ({"rewarder": "sequential"}, [-1, 1, 1, -1, 1]),
    ],
)
def test_rewards_for_a_row_of_objects(task, rewards):
    env = Scavenger(num_channels=3, **task)
    state, _ = env.from_layout((1, 1), [(2 + i, 1, kind) for i, kind in enumerate([1, 0, 0, 2, 1])])
    assert play(env, state, [RIGHT] * 5 + [LEFT]).reward.tolist() == [*rewards, 0]


def test_taking_the_scarcer_kind_costs_a_point():
    env = Scavenger(rewarder="balanced")
    state, _ = env.from_layout((1, 1), [(1, 2, 1), (5, 5, 0), (6, 6, 0)])
    assert env.step(state, UP)[1].reward == -1


def test_w_can_be_traced():
    state, fixed = Scavenger().from_layout((1, 1), [(1, 2, 0)])[0], jax.numpy.array([5.0, 0])

    def rewards(weight):
        return [Scavenger(w=w).step(state, UP)[1].reward for w in ((weight, 1), fixed)]

    assert np.array(jax.jit(jax.vmap(rewards))(np.arange(2.0))).tolist() == [[0, 1], [5, 5]]


def test_walls_stop_the_player_on_all_four_sides():
    env = Scavenger(arena_size=3, num_objects=0, egocentric=False)
    actions = [LEFT, DOWN, RIGHT, RIGHT, UP, UP]
    arenas = play(env, env.from_layout((1, 1), [])[0], actions).observation["arena"]
    cells = [np.argwhere(arena[..., 2]).tolist() for arena in arenas]
    assert cells == [[[1, 1]], [[1, 1]], [[2, 1]], [[2, 1]], [[2, 2]], [[2, 2]]]


def test_a_reset_fills_distinct_free_cells_evenly():
    env = Scavenger(arena_size=4, num_objects=5, egocentric=False)
    _, step = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), 4000))
    arenas = np.asarray(step.observation["arena"])
    assert arenas.sum(axis=3).max() == 1
    assert (arenas[..., :2].sum(axis=(1, 2, 3)) == 5).all()
    expected = np.broadcast_to([2.5 / 9, 2.5 / 9, 1 / 9, 0], (3, 3, 4))
    np.testing.assert_allclose(arenas[:, 1:, 1:].mean(axis=0), expected, atol=0.03)
    assert step.first.all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Scavenger(arena_size=4, num_objects=9), "num_objects is 9.* 8 free cells"),
        (lambda: Scavenger(w=(1, 1, 1)), "one weight for each of the 2 kinds"),
        (lambda: Scavenger(rewarder="balanced", w=(1, 1)), "has no w"),
        (lambda: Scavenger(rewarder="balance"), "Did you mean balanced"),
        (lambda: Scavenger().step(None, 4), "no action 4"),
        (lambda: Scavenger().from_layout((0, 3), []), r"\[0, 3\] is no free cell"),
        (lambda: Scavenger().from_layout((1, 1), [(1, 1, 0)]), "a cell of their own"),
        (lambda: Scavenger().from_layout((1, 1), [(2, 2, 2)]), "no kind 2"),
        (lambda: Scavenger().from_layout((1, 1), [(2, 2)]), r"\(x, y, kind\)"),
    ],
)
def test_what_cannot_be_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize("egocentric", [True, False])
def test_the_gymnasium_environment_plays_as_the_pure_one(egocentric):
    rules = {"arena_size": 5, "num_channels": 3, "num_objects": 9, "w": (1, -2, 4)}
    pure, rng = Scavenger(**rules, egocentric=egocentric), np.random.default_rng(0)
    env, from_above = (ScavengerEnv(**rules, egocentric=each) for each in (egocentric, False))
    layouts = set()
    for seed in range(5):
        cells = np.argwhere(from_above.reset(seed=seed)[0]["arena"])
        objects, (player,) = cells[cells[:, 2] < 3], cells[cells[:, 2] == 3, :2]
        assert len(objects) == 9
        layouts.add(cells.tobytes())
        state, first = pure.from_layout(player, objects)
        np.testing.assert_array_equal(env.reset(seed=seed)[0]["arena"], first.observation["arena"])
        actions = rng.integers(4, size=40)
        seen, rewards, *_ = zip(*map(env.step, actions), strict=True)
        expected = play(pure, state, actions)
        assert list(rewards) == expected.reward.tolist()
        for name, values in expected.observation.items():
            np.testing.assert_array_equal([each[name] for each in seen], values)
    assert len(layouts) == 5
