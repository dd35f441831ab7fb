import numpy as np

from envs.atari import AtariConfig
from envs.cartpole import CartPoleConfig
from envs.evaluation import evaluate
from envs.pool import Pool, evaluation_seeds


def lean(seen):
    """Keeps a pole up for some tens of steps."""
    return (seen[:, 2] > 0).astype(int)


def alone(config, policy, seed):
    pool = Pool(config, [seed])
    step = pool.reset()
    while not (step.game_over or step.time_limit):
        step = pool.step(policy(step.observation))
    return step.score[0], step.time_limit[0]


def test_every_game_counts_however_long_it_is():
    config = CartPoleConfig(max_episode_steps=45)
    scores = evaluate(config, lean, games=70, seed=3)
    expected = [alone(config, lean, seed) for seed in evaluation_seeds(3, 70)]
    assert list(zip(scores.returns, scores.timed_out, strict=True)) == expected
    assert scores.lengths == scores.returns
    assert 0 < sum(scores.timed_out) < 70


def test_a_score_is_raw_and_spans_all_lives():
    def fire(seen):
        return np.ones(len(seen), int)

    scores = evaluate(AtariConfig(env="SpaceInvaders"), fire, games=1)
    raw = AtariConfig(env="SpaceInvaders", clip_rewards=False)
    assert scores.returns == [alone(raw, fire, evaluation_seeds(0, 1)[0])[0]]
    assert scores.returns[0] > 100


def test_more_games_extend_the_same_list():
    few, many = (evaluate(CartPoleConfig(), lean, games, epsilon=0.5) for games in (3, 9))
    assert few.returns == many.returns[:3] != evaluate(CartPoleConfig(), lean, 3).returns
