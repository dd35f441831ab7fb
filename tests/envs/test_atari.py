import chex
import envpool
import numpy as np
import pytest

from agents.observations import Image
from agents.settings import InputError
from envs.atari import AtariConfig


def test_the_defaults_are_described_as_in_the_release():
    config = AtariConfig(env="Pong")
    assert config.protocol() == {
        "env": "Pong",
        "frame_skip": 4,
        "sticky_actions": 0.0,
        "noop_max": 30,
        "fire_reset": True,
        "reset_after_lost_life": True,
        "max_episode_steps": 27_000,
        "full_action_space": False,
    }
    assert config.metadata() == {
        "env": "Pong",
        "preprocessing": "Repeat each action for 4 frames. Take the maximum of the last two in "
        "grey, 0 to 255, and resize it to 84 x 84 by area. Stack the last 4 results, oldest first.",
        "action_meanings": "NOOP FIRE RIGHT LEFT RIGHTFIRE LEFTFIRE".split(),
        "envpool_arguments": {
            "task_id": "Pong-v5",
            "stack_num": 4,
            "repeat_action_probability": 0.0,
            "noop_max": 30,
            "use_fire_reset": True,
            "episodic_life": True,
            "max_episode_steps": 27_000,
            "full_action_space": False,
        },
    }


@pytest.mark.parametrize("stack", [1, 3])
def test_frames_are_envpools_own_in_any_form(stack):
    values = {"colour": True, "frame_stack": stack, "frame_size": 32, "env_args": "frame_skip=2"}
    config = AtariConfig(**values)
    assert config.spec().observation == Image((3 * stack, 32, 32), channels_first=True)
    assert (config.spec().frame_stack, config.fps) == (stack, 30)
    assert config.protocol().items() >= (values | {"frame_skip": 2}).items()
    options = {"stack_num": stack, "img_height": 32, "img_width": 32, "frame_skip": 2}
    raw = envpool.make("Breakout-v5", env_type="gymnasium", seed=3, gray_scale=False, **options)
    pool, action = config.make([3]), np.array([2])
    np.testing.assert_array_equal(pool.reset().observation, raw.reset()[0])
    for _ in range(10):
        step = pool.step(action)
        np.testing.assert_array_equal(step.observation, raw.step(action)[0])
    chex.assert_trees_all_equal_shapes_and_dtypes(step, config.blank_step(1))


@pytest.fixture(scope="module")
def starts():
    """Of 130 steps of Asterix, those that begin a life and those that begin a game."""
    options = {"episodic_life": True, "noop_max": 1000}
    raw = envpool.make("Asterix-v5", env_type="gymnasium", seed=0, **options)
    raw.reset()
    lives, games, silent, ended, over = [], [], [], False, False
    for time in range(130):
        _, _, terminated, _, info = raw.step(np.array([0]))
        if ended:
            lives.append(time)
            games += [time] if info["lives"][0] == 3 else []
            silent += [time] if info["lives"][0] == 3 and not over else []
        ended, over = terminated[0], info["terminated"][0]
    assert silent
    assert lives != games
    return lives, games


@pytest.mark.parametrize(("colour", "stack"), [(False, 4), (False, 1), (True, 1), (True, 2)])
def test_a_game_that_ends_during_the_no_ops_is_noticed(starts, colour, stack):
    pool = AtariConfig(env="Asterix", noop_max=1000, colour=colour, frame_stack=stack).make([0])
    pool.reset()
    steps = [pool.step(np.array([0])) for _ in range(130)]
    assert np.flatnonzero([step.first for step in steps]).tolist() == starts[0]
    assert np.flatnonzero([step.new_game for step in steps]).tolist() == starts[1]


def test_a_second_reset_in_the_middle_of_a_life_begins_a_game():
    pool = AtariConfig(life_loss="terminal").make([0])
    pool.reset()
    while not pool.step(np.array([1])).life_lost:
        pass
    pool.step(np.array([1])), pool.step(np.array([1]))
    step, lost = pool.reset(), 0
    assert (step.first[0], step.new_game[0], step.score[0]) == (True, True, 0)
    assert (step.observation[0] == step.observation[0, 0]).all()
    while not step.game_over:
        step = pool.step(np.array([1]))
        lost += step.life_lost[0]
    assert lost == 5


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"noop_max": 0}, "always plays one frame"),
        ({"env_args": "stack_num=2"}, "Use --frame_stack"),
        ({"env_args": "reward_clip=true"}, "Use --clip_rewards"),
        ({"env_args": "dificulty=1"}, "Did you mean difficulty"),
        ({"env_args": "frame_skip=0"}, "at least 1"),
        ({"env_args": "mode=77"}, "Invalid game mode"),
    ],
)
def test_what_envpool_cannot_do_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        AtariConfig(**values).make([0])
