import gymnax
import jax
import numpy as np
import pytest

from agents import actions, specs
from agents.settings import InputError
from envs.catalog import find
from envs.gymnax_config import GymnaxConfig
from tests.device_worlds import LINE

# MNISTBandit downloads its data.
PLAYABLE = [id for id in gymnax.registered_envs if not id.startswith(("MNIST", "Line", "Noisy"))]


def played(config, moves):
    pool = config.make([0])
    steps = [pool.reset(), *(pool.step(np.array([action])) for action in moves)]
    return jax.tree.map(lambda *x: np.concatenate(x).tolist(), *steps)


def test_a_game_shows_its_last_observation_and_then_has_a_reset_step():
    steps = played(GymnaxConfig(env=LINE, env_args="length=2,prize=5"), [1, 1, 1, 1, 0, 0, 0, 1])
    assert steps.observation["cell"] == [0, 1, 2, 0, 1, 1, 1, 1, 0]
    assert steps.reward == steps.score == [0, 0, 5, 0, 0, 0, 0, 0, 0]
    assert steps.discount == [1, 1, 0, 1, 1, 1, 1, 1, 1]
    assert np.flatnonzero(steps.first).tolist() == [0, 3, 8]
    assert (steps.game_over.index(True), steps.time_limit.index(True)) == (2, 7)


def test_a_game_that_is_won_on_its_last_step_is_not_cut_off():
    steps = played(GymnaxConfig(env=LINE, max_episode_steps=3), [1, 1, 1])
    assert (steps.game_over[-1], steps.time_limit[-1], steps.discount[-1]) == (True, False, 0)


@pytest.mark.parametrize("id", PLAYABLE)
def test_each_environment_gives_steps_of_the_form_that_it_declares(id):
    config = find(f"gymnax:{id}")
    env, key = config.pure(), jax.random.key(0)
    state, first = jax.eval_shape(env.reset, key)
    _, second = jax.eval_shape(env.step, state, actions.blank(env.spec().action, 1)[0], key)
    blank = jax.tree.map(lambda x: x[0], config.blank_step(1))
    forms = [jax.tree.map(lambda x: (x.shape, x.dtype), each) for each in (first, second, blank)]
    assert forms[0] == forms[1] == forms[2]


@pytest.mark.parametrize(
    "game",
    ["Breakout", *(pytest.param(id, marks=pytest.mark.slow) for id in PLAYABLE if "MinAtar" in id)],
)
def test_minatar_shows_only_zeros_and_ones(game):
    config = find(f"gymnax:{game}")
    seen = played(config, np.random.default_rng(0).integers(3, size=300)).observation
    assert config.spec().binary
    assert np.unique(seen).tolist() == [0, 1]


def test_a_grid_is_drawn_with_a_colour_for_each_channel():
    pool = find("gymnax:Breakout-MinAtar").make([0], render=True)
    shown = pool.reset().observation[0]
    np.testing.assert_array_equal(pool.render()[::24, ::24].any(axis=2), shown.any(axis=2))


@pytest.mark.parametrize(
    ("typed", "id"),
    [
        (" Gymnax:cartpole ", "CartPole-v1"),
        ("gymnax:MinAtar/Breakout", "Breakout-MinAtar"),
        ("gymnax:space_invaders", "SpaceInvaders-MinAtar"),
        ("gymnax:memorychain-bsuite", "MemoryChain-bsuite"),
    ],
)
def test_a_name_is_found_however_it_is_typed(typed, id):
    assert find(typed).env == f"gymnax:{id}"


def test_the_flag_gives_a_time_limit_to_an_environment_that_declares_none():
    config = GymnaxConfig(env="gymnax:tests.device_worlds:LineWithoutLimit", max_episode_steps=2)
    assert played(config, [0, 0]).time_limit == [False, False, True]


def test_arguments_reach_the_constructor_and_the_parameters():
    config = GymnaxConfig(env="gymnax:MemoryChain-bsuite", env_args="num_bits=3,memory_length=2")
    assert config.spec().observation == specs.Array((5,), "float32")
    assert played(config, [0] * 3).game_over == [False, False, False, True]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"env": "gymnax:CartPol-v1"}, "Did you mean CartPole-v1"),
        ({"env": "gymnax:tests.device_worlds:Lime"}, r"must call gymnax.register\('Lime'"),
        ({"env": "gymnax:nowhere.py:Line-v0"}, "there is no"),
        ({"env": "gymnax:tests.device_worlds:LineWithoutLimit"}, "every game after one step"),
        ({"env": "gymnax:tests.device_worlds:LineWithAnUndeclaredMask"}, "Declare each"),
        ({"env": "gymnax:MemoryChain-bsuite", "env_args": "num_bit=2"}, "Did you mean num_bits"),
        ({"env": "gymnax:MemoryChain-bsuite", "env_args": "memory_length=2.5"}, "a number like 5"),
        ({"env_args": "gravity=[1,2]"}, "must be a number"),
        ({"env_args": "gravty=3"}, "Did you mean gravity"),
        ({"env_args": "gravity=high"}, "must be a number"),
        ({"env_args": "max_steps_in_episode=3"}, "Use --max_episode_steps"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(values, message):
    with pytest.raises(InputError, match=message):
        GymnaxConfig(**values).spec()


@pytest.mark.parametrize(
    ("name", "discount"),
    [("DiscountingChain", 0), ("BernoulliBandit", 0), ("GaussianBandit", 0), ("MountainCar-v0", 1)],
)
def test_a_task_that_shows_the_time_really_ends_when_that_is_up(name, discount):
    pool = GymnaxConfig(env=f"gymnax:{name}", max_episode_steps=3).make([0])
    pool.reset()
    last = [pool.step(np.zeros(1, int)) for _ in range(3)][-1]
    assert (last.discount, last.time_limit, last.game_over) == (discount, discount, not discount)
