"""The learners, on a ring of states that is solved exactly."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents.keyboard import (
    Chords,
    Keyboard,
    KeyboardConfig,
    LearnedCumulants,
    PhiConfig,
    PhiLearner,
    Regression,
    RewardAsCumulant,
    all_chords,
    gpe,
    gpi_action,
    learn_episode,
    play,
)
from agents.replay import Transition
from agents.settings import InputError
from tests.agents.keyboard.ring import (
    CUMULANTS,
    EXACT,
    GAMMA,
    NEXT,
    STATES,
    WEIGHTS,
    Ring,
    exact_features,
    optimal_features,
)

KEY = jax.random.key(0)


def table(*shape):
    return lambda key, seen: jnp.zeros((STATES, *shape)), lambda p, seen: jnp.tensordot(seen, p, 1)


def learned(agent, world, episodes=1500):
    state, keys = agent.init(KEY, np.eye(STATES)), jax.random.split(KEY, episodes)
    return jax.lax.scan(functools.partial(learn_episode, agent, world), state, keys)[0]


def tabular(weights, actions=2):
    config = KeyboardConfig(discount=GAMMA, epsilon=0.7)
    network = table(len(weights), actions, len(weights[0]))
    return Keyboard(config, network, weights, optax.sgd(0.1))


@pytest.fixture(scope="module")
def psi():
    # 25 steps are no multiple of the batch, so each episode's last batch is partly empty.
    return np.asarray(learned(tabular(WEIGHTS), Ring()).params)


def test_learned_successor_features_are_the_exact_ones(psi):
    np.testing.assert_allclose(psi, EXACT, atol=1e-3)


def test_gpi_is_no_worse_than_any_base_policy_on_any_task(psi):
    gains = []
    for w in np.random.default_rng(0).normal(size=(50, 2)):
        policy = np.asarray(tabular(WEIGHTS).act(psi, np.eye(STATES), w))
        gains.append(exact_features(policy) @ w - (EXACT @ w).max(axis=1))
    assert np.min(gains) > -1e-3
    assert np.max(gains) > 0.1


def test_the_reward_as_the_cumulant_gives_q_learning():
    q = learned(tabular([[1.0]]), RewardAsCumulant(Ring())).params[:, 0, :, 0]
    np.testing.assert_allclose(q, optimal_features(Ring.w) @ Ring.w, atol=1e-3)


def test_an_update_moves_only_the_followed_policy_towards_its_own_greedy_action():
    agent, seen = tabular([[1, 0], [0, 1]]), np.eye(STATES)
    params = jnp.zeros((STATES, 2, 2, 2)).at[1, 1].set(jnp.array([[9.0, 1.0], [3.0, 2.0]]))
    state = agent.init(KEY, seen)._replace(params=params)
    batch = Transition(seen[:1], np.array([1]), np.array([[1.0, 0.0]]), np.array([0.5]), seen[1:2])
    for target_params, scale in ((None, 1), (2 * params, 2)):
        after, report = agent.update(state, batch, np.array([1]), target_params)
        target = np.array([1 + 0.5 * 3 * scale, 0.5 * 2 * scale])
        np.testing.assert_allclose(after.params, params.at[0, 1, 1].set(0.1 * target), rtol=1e-6)
        assert report.metrics["loss"] == pytest.approx(0.5 * target @ target)


def test_gpe_and_gpi_of_worked_values():
    features = jnp.array([[[1.0, 0.0], [0.0, 0.0]], [[0.0, 0.0], [0.5, 2.0]]])
    assert gpe(features, (2, -1)).tolist() == [[2, 0], [0, -1]]
    assert [gpi_action(features, w) for w in ((1, 1), (2, -1))] == [1, 0]
    with pytest.raises(InputError, match="each of the 2 cumulants"):
        gpi_action(features, (1, 1, 1))
    with pytest.raises(InputError, match="does not fit policy weights"):
        Keyboard(KeyboardConfig(), table(2, 2, 2), np.eye(3)).init(KEY, np.eye(STATES))


def exact(arena):
    return jnp.tensordot(arena, EXACT, 1)


def test_regression_finds_the_tasks_weights():
    learner, keys = Regression(), jax.random.split(KEY, 300)
    learn = functools.partial(learner.learn_episode, exact, Ring())
    np.testing.assert_allclose(jax.lax.scan(learn, learner.init(KEY, 2), keys)[0].w, Ring.w, 1e-2)


def test_there_are_eight_chords_of_two_cumulants():
    assert len(set(map(tuple, all_chords(2).tolist())) - {(0, 0)}) == len(all_chords(2)) == 8


@pytest.mark.parametrize(
    ("chord", "held", "limit", "at", "reward", "discount"),
    [
        ((1, 0), False, 25, 2, -1.2, 1),
        # From 3 it passes 2, which costs 1.2, and 1, to the first cumulant at 0.
        ((1, 0), True, 25, 0, -1.2 + GAMMA**2, GAMMA**2),
        ((1, 0), True, 2, 1, -1.2, GAMMA),
        # The last step's reward counts, also when it ends the episode.
        ((1, 0), True, 3, 0, -1.2 + GAMMA**2, GAMMA**2),
        # No weight is positive. The policy at 2 meets less of the second cumulant than that at 4.
        ((0, -1), True, 25, 2, -1.2, 1),
    ],
)
def test_a_chord_lasts_one_step_or_until_it_gets_what_it_wants(
    chord, held, limit, at, reward, discount
):
    world = Chords(Ring(max_steps=limit, start=3), exact, np.array([chord], float), GAMMA, held)
    step = world.step(world.reset(KEY)[0], 0)[1]
    assert step.observation["arena"].argmax() == at
    assert (step.reward, step.discount) == pytest.approx((reward, discount))


def test_held_chords_score_only_the_steps_of_the_episode():
    world = Chords(Ring(max_steps=6, start=3), exact, np.array([[1.0, 0]]), GAMMA, True)
    # It meets 2 and 0, and then 0 once more on the fifth step.
    assert jax.jit(lambda key: play(world, lambda arenas: [0], key, 2))(
        KEY
    ).tolist() == pytest.approx([0.8, 0.8])


def test_a_player_by_call_and_return_learns_the_values_of_whole_chords():
    world = Chords(Ring(w=(1, 0), max_steps=24), exact, np.array([[1.0, 0]]), GAMMA, True)
    q = learned(tabular([[1.0]], actions=1), RewardAsCumulant(world), 3000).params[:, 0, 0, 0]
    # The first cumulant comes after `steps`, and then every second step.
    steps = np.array([2, 1, 2, 3, 3, 2, 1])
    np.testing.assert_allclose(q, GAMMA ** (steps - 1) / (1 - GAMMA**2), atol=1e-2)


def test_learned_cumulants_predict_a_task_that_they_never_saw():
    _, apply = table(2, 2)
    network = (
        lambda key, seen: np.random.default_rng(0).normal(size=(STATES, 2, 2)).astype(np.float32),
        lambda params, seen: jax.nn.sigmoid(apply(params, seen)),
    )
    learner = PhiLearner(PhiConfig(phi_learning_rate=0.03), network)
    tasks = np.array([[1, 0], [0, 3], [1, 1], [-1, 1]])
    state, _ = jax.lax.scan(
        lambda state, key: learner.learn_round(Ring(), tasks, state, key, 20),
        learner.init(KEY, np.eye(STATES), len(tasks)),
        jax.random.split(KEY, 100),
    )
    np.testing.assert_allclose(np.linalg.norm(state.task_weights, axis=0), 1, rtol=1e-5)
    phi = np.asarray(network[1](state.params, np.eye(STATES)))
    rewards = (CUMULANTS[NEXT] @ Ring.w).ravel()
    w = np.linalg.lstsq(phi.reshape(-1, 2), rewards)[0]
    np.testing.assert_allclose(phi.reshape(-1, 2) @ w, rewards, atol=0.1)

    world = LearnedCumulants(Ring(start=1), lambda arena: jnp.tensordot(arena, phi, 1))
    step = world.step(world.reset(KEY)[0], 0)[1]
    np.testing.assert_allclose(step.observation["cumulants"], phi[1, 0])
