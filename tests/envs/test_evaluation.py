import numpy as np

from envs.atari import AtariConfig
from envs.cartpole import CartPoleConfig
from envs.evaluation import Remembers, evaluate
from envs.gymnasium_config import GymnasiumConfig
from envs.pool import Pool
from envs.seeds import evaluation_seeds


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


def test_another_reward_is_summed_over_each_games_own_steps():
    def two_a_step(seen, action, step):
        assert len(seen) == len(action) == len(step.first)
        return np.full(len(action), 2.0)

    plain, doubled = (evaluate(CartPoleConfig(), lean, 9, reward=r) for r in (None, two_a_step))
    assert len(set(plain.returns)) > 1
    assert doubled.returns == [2 * each for each in plain.returns]


def test_more_games_extend_the_same_list():
    few, many = (evaluate(CartPoleConfig(), lean, games, epsilon=0.5) for games in (3, 9))
    assert few.returns == many.returns[:3] != evaluate(CartPoleConfig(), lean, 3).returns


def test_random_actions_without_a_mask_come_from_the_games_own_seed():
    (seed,) = evaluation_seeds(0, 1)
    rng = np.random.default_rng(seed)

    def explore(seen):
        return [rng.integers(2)] if rng.random() < 0.5 else lean(seen)

    expected = alone(CartPoleConfig(), explore, seed)[0]
    assert evaluate(CartPoleConfig(), lean, 1, epsilon=0.5).returns == [expected]


def test_random_actions_are_legal():
    # A legal step of the taxi costs 1, and picking up or dropping off where it cannot costs 10.
    config = GymnasiumConfig(env="Taxi", max_episode_steps=20)
    scores = evaluate(config, lambda seen: np.full(len(seen["observation"]), 4), 4, epsilon=1)
    assert scores.returns == [-20] * 4


def test_a_policy_can_observe_the_steps_of_the_games_that_it_still_plays():
    class Counting(Remembers):
        def __init__(self):
            self.steps = []

        def observe(self, step, action):
            if self.steps:
                playing = ~(self.steps[-1].game_over | self.steps[-1].time_limit)
                assert len(action) == len(step.first) <= playing.sum()
                # A push to the right raises the cart's velocity. No game has ended by step 5.
                if len(self.steps) < 5:
                    faster = step.observation[:, 1] > self.steps[-1].observation[:, 1]
                    np.testing.assert_array_equal(action, faster)
            self.steps.append(step)

        def __call__(self, seen):
            np.testing.assert_array_equal(self.steps[-1].observation, seen)
            return lean(seen)

    policy = Counting()
    lengths = np.array(evaluate(CartPoleConfig(), policy, 5).lengths)
    assert len(policy.steps) == lengths.max() > lengths.min()
    for time, step in enumerate(policy.steps):
        assert step.first.tolist() == [time == 0] * (lengths > time).sum()
        assert step.reward.tolist() == [time > 0] * (lengths > time).sum()


def test_a_gymnasium_game_does_not_depend_on_the_others():
    config = GymnasiumConfig(env="CartPole-v1")
    few, many = (evaluate(config, lean, games, epsilon=0.3).returns for games in (2, 6))
    assert few == many[:2]
    assert len(set(many)) > 3
