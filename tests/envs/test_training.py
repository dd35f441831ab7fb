import zlib

import chex
import gymnasium
import numpy as np
import pytest

from envs.atari import AtariConfig
from envs.cartpole import CartPoleConfig
from envs.envpool_config import EnvPoolConfig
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


class Dice(gymnasium.Env):
    """Pays a random reward times the action, and always looks the same."""

    action_space, observation_space = gymnasium.spaces.Discrete(300), gymnasium.spaces.Discrete(1)

    def __init__(self, seeded=True):
        self.seeded = seeded

    def reset(self, seed=None, options=None):
        super().reset(seed=seed if self.seeded else None)
        return 0, {}

    def step(self, action):
        return 0, action * self.np_random.random(), self.np_random.random() < 0.2, False, {}


def resumed(config, actions, saved_at):
    before, after = (TrainingEnvs(config, 0, 2, period=25) for _ in range(2))
    play(before, actions[:saved_at])
    before.close()
    after.restore(before.state())
    return play(after, actions[saved_at:])


@pytest.mark.parametrize("env", ["Own", "MiniGrid-Empty-Random-5x5", "CliffWalkingSlippery"])
def test_any_deterministic_environment_goes_on_exactly(registered, caplog, env):
    config = registered(Dice) if env == "Own" else EnvPoolConfig(env=env, max_episode_steps=6)
    rng = np.random.default_rng(0)
    actions = rng.integers(config.spec().num_actions, size=(60, 2))
    unbroken = play(TrainingEnvs(config, 0, 2, period=25), actions)
    for saved_at in [1, 25, 26, *rng.integers(1, 55, size=3)]:
        np.testing.assert_equal(resumed(config, actions, saved_at), unbroken[saved_at:])
    assert not caplog.text


def test_an_environment_that_ignores_its_seed_is_noticed(registered, caplog):
    steps = resumed(registered(Dice, env_args="seeded=false"), np.ones((11, 2), int), 10)
    assert steps[0].new_game.all()
    assert "not deterministic" in caplog.text


def test_a_saved_action_that_is_illegal_in_the_new_game_does_not_stop_a_resume(registered, caplog):
    class Strict(Dice):
        def step(self, action):
            assert action != 1
            return super().step(action)

    before = TrainingEnvs(registered(Dice), 0, 2)
    play(before, np.ones((5, 2), int))
    after = TrainingEnvs(registered(Strict), 0, 2)
    after.restore(before.state())
    assert play(after, np.zeros((2, 2), int))[0].new_game.all()
    assert "not deterministic" in caplog.text


def test_the_state_of_a_released_config_keeps_its_form():
    games = TrainingEnvs(CartPoleConfig(), 0, 2)
    last = play(games, ACTIONS[:3] % 2)[-1]
    state = games.state()
    assert (state["actions"].shape, state["actions"].dtype) == ((30_000, 2), np.uint8)
    assert state["counters"].tolist() == [0, 3, zlib.crc32(last.observation[:, -1].tobytes()), 0]
