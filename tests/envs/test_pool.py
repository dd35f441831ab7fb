import jax
import numpy as np
import pytest

from envs.atari import AtariConfig
from envs.cartpole import CartPoleConfig
from envs.pool import Pool
from envs.seeds import evaluation_seeds, training_seeds


def play(config, actions):
    """One environment's time steps, as arrays over time."""
    pool = Pool(config, [0])
    steps = [pool.reset(), *(pool.step(np.array([action])) for action in actions)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *steps)


@pytest.mark.parametrize(
    ("life_loss", "ended_returns", "resets"),
    [("terminal", 5, 5), ("zero_discount", 5, 1), ("ignore", 1, 1)],
)
def test_a_game_of_breakout_has_five_lives_and_one_end(life_loss, ended_returns, resets):
    steps = play(AtariConfig(life_loss=life_loss), [1] * 300)
    end = steps.game_over.argmax() + 1
    assert steps.life_lost[:end].sum() == 5
    assert (steps.discount[:end] == 0).sum() == ended_returns
    assert steps.first[:end].sum() == resets
    assert np.flatnonzero(steps.new_game)[:2].tolist() == [0, end]
    assert not steps.time_limit.any()


@pytest.mark.parametrize("config", [AtariConfig, CartPoleConfig])
def test_a_time_limit_is_no_game_over_and_keeps_its_discount(config):
    steps = play(config(max_episode_steps=5), [0, 1] * 6)
    assert np.flatnonzero(steps.time_limit).tolist() == [5, 11]
    assert np.flatnonzero(steps.first).tolist() == [0, 6, 12]
    assert steps.discount.all()
    assert not steps.game_over.any()


def test_a_fallen_pole_is_a_game_over():
    steps = play(CartPoleConfig(), [0] * 15)
    end = steps.game_over.argmax()
    assert steps.observation[end - 1, 2] < np.radians(12) < steps.observation[end, 2]
    assert (steps.discount[end], steps.score[end], steps.score[end + 1]) == (0, end, 0)


def test_rewards_are_clipped_and_scores_are_not():
    clipped, raw = (
        play(AtariConfig(env="SpaceInvaders", clip_rewards=clip), [1] * 200)
        for clip in (True, False)
    )
    assert raw.reward.max() >= 5
    assert np.array_equal(clipped.reward, raw.reward > 0)
    assert np.array_equal(clipped.score, raw.reward.cumsum())


def test_no_two_seeds_share_a_game():
    lists = [training_seeds(seed, 64, generation) for seed in range(8) for generation in range(2)]
    lists += [evaluation_seeds(seed, 64) for seed in range(8)]
    assert len(np.unique(lists)) == 24 * 64


def test_a_second_reset_begins_new_games_for_every_seed():
    pool = Pool(CartPoleConfig(), [0, 1])
    start = pool.reset()
    pool.step(np.array([0, 1]))
    pool.keep(np.array([False, True]))
    pool.send(np.array([1]))
    again = pool.reset()
    assert (again.first.tolist(), again.new_game.tolist()) == ([True, True], [True, True])
    assert (again.observation != start.observation).all()
    assert pool.step(np.array([0, 1])).score.tolist() == [1, 1]
