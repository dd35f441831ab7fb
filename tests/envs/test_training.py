import types
import zlib

import gymnasium
import numpy as np
import pytest

from envs import training
from envs.atari import AtariConfig
from envs.cartpole import CartPoleConfig
from envs.envpool_config import EnvPoolConfig
from envs.seeds import training_seeds
from envs.training import TrainingEnvs
from experiments.storage.migrations import upgraded_state

ACTIONS = np.random.default_rng(0).integers(4, size=(420, 3))
# Random play loses its five lives after 130 to 300 steps, so some games reach this limit.
BREAKOUT, PERIOD = AtariConfig(sticky_actions=0.25, max_episode_steps=180), 20


def make(seed=0):
    return TrainingEnvs(BREAKOUT, seed, 3, period=PERIOD)


def play(games, actions, states=None):
    games.start()
    steps = []
    for action in actions:
        steps.append(games.receive())
        games.send(action)
        if states is not None:
            states.append(games.state())
    return steps


@pytest.fixture(scope="module")
def unbroken():
    """The steps, and the state after each."""
    states = []
    return play(make(), ACTIONS, states), states


def test_each_game_is_played_whole_with_the_seed_that_was_newest_when_it_began(unbroken):
    steps, endings = unbroken[0], set()
    for slot in range(3):
        count = 0
        while count < len(steps):
            alone = BREAKOUT.make([training_seeds(0, 3, count // PERIOD)[slot]])
            step = alone.reset()
            while count < len(steps):
                np.testing.assert_equal([x[slot] for x in steps[count]], [x[0] for x in step])
                count += 1
                if step.game_over[0] or step.time_limit[0]:
                    endings.add(bool(step.game_over[0]))
                    break
                step = alone.step(ACTIONS[count - 1, slot, None])
    assert endings == {True, False}


def test_the_log_goes_back_only_to_the_start_of_the_oldest_game(unbroken):
    began = np.zeros(3, int)
    for count, (step, state) in enumerate(zip(*unbroken, strict=True)):
        began[step.new_game] = count
        np.testing.assert_equal(state["actions"], ACTIONS[began.min() : count + 1])
    assert began.min() > 0


def test_restored_games_go_on_exactly(unbroken, caplog):
    steps, states = unbroken
    end = next(i for i, step in enumerate(steps) if (step.game_over | step.time_limit).any())
    mixed = [i for i, state in enumerate(states[:-60]) if len(set(state["slots"][0])) > 1]
    # Also at a game's last step, and at the first one of a slot that has moved.
    for last in [0, end, end + 1, np.random.default_rng(0).choice(mixed)]:
        games, later = make(), []
        games.restore(states[last])
        rest = slice(last + 1, last + 61)
        np.testing.assert_equal(play(games, ACTIONS[rest], later), steps[rest])
        np.testing.assert_equal(later, states[rest])
    assert not caplog.text


def restore_format_1(games, actions, counters):
    old = {"actions": actions, "scores": np.zeros(32, np.float32), "counters": counters}
    old, wanted = (
        {f"games.{name}": x for name, x in each.items()} for each in (old, games.state())
    )
    new = upgraded_state(old, wanted, step=0)
    games.restore({name.removeprefix("games."): x for name, x in new.items()})


def test_a_state_of_format_1_is_restored(unbroken, caplog):
    steps, log = unbroken[0], np.zeros((30_000, 3), np.uint8)
    log[:15] = ACTIONS[:15]
    counters = np.array([0, 15, zlib.crc32(steps[14].observation[:, -1].tobytes()), 0])
    games = make()
    restore_format_1(games, log, counters)
    np.testing.assert_equal(play(games, ACTIONS[15:30]), steps[15:30])
    assert not caplog.text


def test_an_emulator_that_plays_differently_is_noticed(unbroken, caplog):
    games = make(1)
    games.restore(unbroken[1][19])
    assert "differently" in games.start()
    assert play(games, ACTIONS[:1])[0].new_game.all()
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
            self.steps = getattr(self, "steps", 0) + 1
            assert action != 1 or self.steps < 3
            return 0, self.np_random.random(), False, False, {}

    before = TrainingEnvs(registered(Dice), 0, 2)
    play(before, np.ones((5, 2), int))
    after = TrainingEnvs(registered(Strict, env_args="seeded=false"), 0, 2)
    after.restore(before.state())
    assert play(after, np.zeros((2, 2), int))[0].new_game.all()
    assert "not deterministic" in caplog.text


def test_other_environments_all_begin_a_generation_at_once():
    steps = play(TrainingEnvs(CartPoleConfig(), 0, 3, period=5), ACTIONS[:6] % 2)
    np.testing.assert_equal(steps[5], CartPoleConfig().make(training_seeds(0, 3, 1)).reset())


@pytest.fixture
def clock(monkeypatch):
    """A made-up one, whose `now` moves only when a test moves it."""
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(training, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.mark.parametrize(("seconds", "spent"), [(0, 50), (51, 50), (49, 49.5), (8, 8.5)])
def test_a_log_that_takes_too_long_is_given_up(registered, clock, caplog, seconds, spent):
    class Slow(Dice):
        def step(self, action):
            clock.now += 0.25
            return 0, action * self.np_random.random(), False, False, {}

    before, after = (TrainingEnvs(registered(Slow), 0, 2) for _ in range(2))
    play(before, np.ones((101, 2), int))
    after.restore(before.state())
    clock.now, shown = 0.0, []
    cause = after.start(seconds, lambda *counts: shown.append(counts))
    assert clock.now == spent
    if spent == 50:
        assert (cause, shown[-1]) == ("", (200, 200))
        np.testing.assert_equal(after.receive(), before.receive())
    else:
        assert f"takes more than --resume_seconds={seconds}" in cause
        assert "will differ from an uninterrupted run" in caplog.text
        assert after.receive().new_game.all()
