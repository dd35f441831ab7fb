import chex
import numpy as np
import pytest

from envs.atari import AtariConfig
from envs.training import TrainingEnvs

ACTIONS = np.random.default_rng(0).integers(4, size=(130, 2))


def make(seed=0):
    return TrainingEnvs(AtariConfig(sticky_actions=0.25, max_episode_steps=40), seed, 2, period=50)


def play(games, actions):
    games.start()
    steps = []
    for action in actions:
        steps.append(games.receive())
        games.send(action)
    return steps


@pytest.fixture(scope="module")
def unbroken():
    games = make()
    return play(games, ACTIONS), games


@pytest.mark.parametrize("saved_at", [1, 50, 77])
def test_restored_games_go_on_exactly(unbroken, saved_at):
    before, after = make(), make()
    play(before, ACTIONS[:saved_at])
    after.restore(before.state())
    chex.assert_trees_all_equal(play(after, ACTIONS[saved_at:]), unbroken[0][saved_at:])
    assert after.finished == unbroken[1].finished == 4


def test_a_rebuild_is_a_reset_step_in_every_game(unbroken):
    assert unbroken[0][50].first.all()
    assert unbroken[0][50].new_game.all()


def test_an_emulator_that_plays_differently_is_noticed(caplog):
    before, after = make(0), make(1)
    play(before, ACTIONS[:20])
    after.restore(before.state())
    assert play(after, ACTIONS[:1])[0].new_game.all()
    assert "differently" in caplog.text
