import contextlib
import json
import re

import chex
import envpool
import jax
import numpy as np
import pytest

from agents.actions import at_random, width
from agents.observations import Integers
from agents.settings import InputError
from agents.specs import Array
from envs import envpool_specs, names
from envs.envpool_config import EnvPoolConfig

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


def play(config, actions, seed=0):
    """One environment's time steps, as arrays over time."""
    pool = config.make([seed])
    steps = [pool.reset(), *(pool.step(np.array([action])) for action in actions)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *steps)


@pytest.mark.parametrize(
    "env",
    "Acrobot LunarLander Blackjack-v1 Taxi Catch MiniGrid-Empty-6x6 BabyAI-GoToObjS4 Maze TSP "
    "Game2048 Play2048 Merge".split(),
)
def test_a_blank_step_is_like_a_real_one(env):
    config = EnvPoolConfig(env=env, max_episode_steps=2)
    pool = config.make([1, 2, 3])
    steps = [pool.reset(), *(pool.step(np.ones(3, int)) for _ in range(4))]
    chex.assert_trees_all_equal_shapes_and_dtypes(config.blank_step(3), *steps)
    json.dumps([config.metadata(), config.protocol()])


@pytest.mark.parametrize("env", ["FrozenLake-v1", "LunarLander-v3"])
def test_steps_are_those_of_envpool_stepped_by_hand(env):
    config = EnvPoolConfig(env=env, max_episode_steps=9)
    actions = np.random.default_rng(0).integers(4, size=60)
    steps = play(config, actions, seed=5)
    raw = envpool.make(env, env_type="gymnasium", seed=5, max_episode_steps=9)
    np.testing.assert_array_equal(steps.observation[0], raw.reset()[0][0])
    ours = steps.observation, steps.reward, steps.game_over, steps.time_limit
    for time, action in enumerate(actions, 1):
        for mine, theirs in zip(ours, raw.step(np.array([action])), strict=False):
            np.testing.assert_array_equal(mine[time], theirs[0])


def test_minigrid_is_codes_without_its_mission():
    config = EnvPoolConfig(env="MiniGrid-Empty-6x6-v0")
    image = Integers(11, (7, 7, 3), dtype="uint8")
    assert config.spec().observation == {"direction": Integers(4), "image": image}
    assert "observation['mission'] is left out" in config.preprocessing
    # Three cells east, a right turn, three cells south.
    steps = play(config, [2, 2, 2, 1, 2, 2, 2])
    assert steps.observation["direction"].tolist() == [0] * 4 + [1] * 4
    assert (steps.game_over[-1], steps.score[-1]) == (True, pytest.approx(1 - 0.9 * 7 / 144))


def test_a_mission_that_gives_the_goal_is_kept():
    config = EnvPoolConfig(env="MiniGrid-GoToDoor-5x5-v0")
    assert config.spec().observation["mission"] == Integers(128, (96,), dtype="uint8")
    assert play(config, []).observation["mission"].tobytes().startswith(b"go to the ")


@pytest.mark.parametrize(
    ("env", "key"), [("Play2048-v1", "legal_action_mask"), ("Taxi-v3", "action_mask")]
)
def test_a_mask_in_the_info_joins_the_observation(env, key):
    config = EnvPoolConfig(env=env)
    info = envpool.make(env, env_type="gymnasium", num_envs=20, seed=0).reset()[1]
    if (env, envpool.__version__) == ("Taxi-v3", "1.2.5"):
        assert key not in info
        return
    assert config.spec().observation["action_mask"] == Array(info[key].shape[1:], "bool")
    mask = config.make(list(range(20))).reset().observation["action_mask"]
    assert not mask.all()
    np.testing.assert_array_equal(mask, info[key])


def depends_on_its_seed(config, seeds):
    with contextlib.closing(config.make(list(range(seeds)))) as pool:
        step, rng = pool.reset(), np.random.default_rng(0)
        for _ in range(60):
            if any((x != x[0]).any() for x in jax.tree.leaves(step)):
                return True
            action = at_random(spec := config.spec().action, rng.random((1, width(spec))))
            step = pool.step(action.repeat(seeds, axis=0))
    return False


FIXED_BY_DESIGN = r"MiniGrid-(Empty-\d|DistShift)|(tabular/)?CliffWalking-"
# The WFC levels are slow to start and share their code. SynthS5R2 never starts with some seeds.
LEFT_OUT = r"MiniGrid-WFC-(?!MazeSimple)|BabyAI-SynthS5R2"
UNSEEDED = {
    "highway": {"Exit-v0", "Intersection-v0", "Roundabout-v0", "TwoWay-v0", "UTurn-v0"}
    | {
        "Intersection-v1",
        "LaneKeeping-v0",
        "Racetrack-v0",
        "RacetrackLarge-v0",
        "RacetrackOval-v0",
    },
    "jumanji": {"CVRP-v1", "PacMan-v1", "SearchAndRescue-v0", "Sokoban-v0"},
}
# Their emulators take a second to start.
SLOW = ("gfootball", "vizdoom")
TASKS = sorted({names.envpool_id(id) for id in envpool.list_all_envs()} - {None})
FAMILIES = sorted(set(map(envpool_specs.family, TASKS)) - {"mujoco", "procgen"})


@pytest.mark.parametrize(
    "family", [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW)) for x in FAMILIES]
)
def test_episodes_depend_on_the_seed_or_the_task_is_refused(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    same, refused = set(), set()
    for task in TASKS:
        if envpool_specs.family(task) != family or re.match(LEFT_OUT, task):
            continue
        try:
            if not depends_on_its_seed(EnvPoolConfig(env=task), 2 if family in SLOW else 6):
                same.add(task)
        except InputError as error:
            refused |= {task} if "ignores its seed" in str(error) else set()
    assert {task for task in same if not re.match(FIXED_BY_DESIGN, task)} == set()
    assert refused == (UNSEEDED.get(family, set()) if envpool.__version__ == "1.2.5" else set())


def test_a_reset_step_of_dm_control_has_no_reward():
    steps = play(EnvPoolConfig(env="WalkerStand-v1", max_episode_steps=2), np.zeros((3, 6)))
    assert (steps.reward > 0).tolist() == [False, True, True, False]
    assert steps.score[2] == pytest.approx(steps.reward.sum())


def test_a_task_that_ignores_envpools_limit_is_cut_off():
    # Each step up leaves the start, cell 36 of a grid 12 wide, further behind.
    steps = play(EnvPoolConfig(env="CliffWalking-v1", max_episode_steps=2), [0] * 6)
    assert steps.observation.tolist() == [36, 24, 12, 36, 24, 12, 36]
    assert steps.time_limit.tolist() == [0, 0, 1, 0, 0, 1, 0]
    assert steps.first.tolist() == steps.new_game.tolist() == [1, 0, 0, 1, 0, 0, 1]
    assert steps.score.tolist() == [0, -1, -2, 0, -1, -2, 0]
    assert steps.discount.all()


def test_games_that_are_cut_off_do_not_disturb_the_others():
    config = EnvPoolConfig(env="Play2048-v1", max_episode_steps=4)
    actions = np.random.default_rng(0).integers(4, size=(40, 3))
    pool = config.make([0, 1, 2])
    steps = [pool.reset(), *map(pool.step, actions)]
    together = jax.tree.map(lambda *parts: np.stack(parts, axis=1), *steps)
    assert (together.time_limit.any(axis=0) & ~together.time_limit.all(axis=0)).any()
    for seed in range(3):
        own = jax.tree.map(lambda x, seed=seed: x[seed], together)
        # What was sent for a reset step makes no difference.
        sent = np.where(own.first[1:], 3, actions[:, seed])
        chex.assert_trees_all_equal(own, play(config, sent, seed))


@pytest.mark.parametrize(
    ("env", "env_args", "limit"),
    [("Acrobot", "", 500), ("CliffWalking", "", 10_000), ("Highway", "duration=80", 80)],
)
def test_the_default_limit_is_the_tasks_own(env, env_args, limit):
    assert EnvPoolConfig(env=env, env_args=env_args).time_limit() == limit


def test_a_level_that_sets_its_own_limit_keeps_it():
    assert play(EnvPoolConfig(env="BabyAI-GoToObjS4"), [6] * 16).time_limit.argmax() == 16


def test_arguments_reach_the_task():
    steps = play(EnvPoolConfig(env="Catch", env_args="height=4,width=7"), [1] * 3)
    assert steps.observation.shape == (4, 4, 7)
    assert steps.game_over.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"env": "Catch", "env_args": "widht=3"}, "Did you mean width"),
        ({"env": "Acrobot", "env_args": "size=3"}, "It takes none"),
        ({"env": "Catch", "env_args": "width=true"}, "must be a whole number"),
        ({"env": "Catch", "env_args": "max_episode_steps=3"}, "Use --max_episode_steps"),
        ({"env": "Catch", "env_args": "batch_size=1"}, "no argument of Catch-v0"),
        ({"env": "MiniGrid-Empty-6x6", "env_args": "agent_start_pos=[1]"}, "does not fit"),
        ({"env": "FrozenLake", "env_args": "size=5"}, "4 and 8 only"),
        ({"env": "Maze", "max_episode_steps": 101}, "after 100 steps"),
        ({"env": "Pong"}, "Atari game"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        EnvPoolConfig(**values)


def test_only_a_task_that_draws_can_be_filmed():
    EnvPoolConfig(env="Acrobot").check_render()
    with pytest.raises(InputError, match="Leave out --video"):
        EnvPoolConfig(env="NChain").check_render()
