import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents.dqn import DQN, PQN, DQNConfig, PQNConfig, make_network
from agents.replay import Target, Transition

KEY = jax.random.key(0)
# From state 0, action 1 gave reward 1 and led to state 1.
MOVE = Transition(*map(np.array, ([0], [1], [1.0], [0.5], [1])))


def tabular(config, online, target=None, kind=DQN):
    """An agent whose network is a table [states, actions] or [states, actions, atoms]."""
    agent = kind(config, (lambda *_: jnp.array(online, float), lambda table, state: table[state]))
    state = agent.init(KEY, None)
    if target is not None:
        state = state._replace(target_params=jnp.array(target, float))
    return agent, state


def loss(config, online, target, batch=MOVE):
    agent, state = tabular(config, online, target)
    return float(agent.update(state, KEY, batch)[1].metrics["loss"])


@pytest.mark.parametrize(("double", "bootstrap"), [(False, 8), (True, 4)])
def test_double_values_the_online_choice_with_the_target_network(double, bootstrap):
    result = loss(DQNConfig(double=double), [[0, 2], [9, 1]], [[0, 0], [4, 8]])
    assert result == pytest.approx((1 + 0.5 * bootstrap - 2) ** 2)


def test_a_weight_scales_the_loss():
    batch = MOVE._replace(weight=np.array([0.25]))
    assert loss(DQNConfig(), [[0, 2], [0, 0]], [[0, 0], [4, 8]], batch) == pytest.approx(9 / 4)


def test_munchausen_target():
    config = DQNConfig(munchausen=0.9, munchausen_temperature=0.5)
    log_policy = 0.5 * math.log(math.e**2 / (1 + math.e**2))
    soft_value = 0.5 * math.log(math.e**4 + math.e**6)
    expected = (1 + 0.9 * log_policy + 0.5 * soft_value - 2) ** 2
    assert loss(config, [[0, 2], [0, 0]], [[0, 1], [2, 3]]) == pytest.approx(expected, rel=1e-5)


def test_c51_target_is_the_shifted_distribution_of_the_best_action():
    config = DQNConfig(c51=3, min_value=0, max_value=2)
    online = np.log([[[1, 1, 1], [0.2, 0.3, 0.5]], [[1, 1, 1], [1, 1, 1]]])
    target = np.log([[[1, 1, 1], [1, 1, 1]], [[0.1, 0.4, 0.5], [0.8, 0.1, 0.1]]])
    # Atoms 0, 1, 2 move to 1, 1.5, 2.
    expected = -(0.1 + 0.2) * math.log(0.3) - (0.2 + 0.5) * math.log(0.5)
    assert loss(config, online, target) == pytest.approx(expected, rel=1e-5)


def test_quantile_target_is_the_shifted_quantiles_of_the_best_action():
    online, target = [[[0, 0], [0, 1]], [[0, 0], [0, 0]]], [[[0, 0], [0, 0]], [[-1, 4], [1, 1]]]
    # The target's atoms are 0.5 and 3.
    expected = (0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 0.125 + 0.75 * 1.5) / 2
    assert loss(DQNConfig(quantile=2), online, target) == pytest.approx(expected)


def test_adams_first_step_moves_only_the_value_of_the_action_taken():
    agent, state = tabular(DQNConfig(learning_rate=0.1), [[0, 2], [4, 8]])
    state, report = agent.update(state, KEY, MOVE)
    np.testing.assert_allclose(state.params, [[0, 2.1], [4, 8]], rtol=1e-6)
    assert report.errors.tolist() == [3]


def test_pqn_regresses_on_its_targets_and_reports_greedy_values():
    agent, state = tabular(PQNConfig(), [[0, 2], [7, 3]], kind=PQN)
    batch = Target(*map(np.array, ([0, 1], [1, 1], [5.0, 9.0], [1.0, 0.0])))
    assert agent.update(state, KEY, batch)[1].metrics["loss"] == 9 / 2
    assert agent.act(state, KEY, np.array([0, 1]), 0).value.tolist() == [2, 7]


def test_the_target_network_is_copied_once_in_each_period_of_steps():
    agent, state = tabular(DQNConfig(update_period=4, target_period=10), [[0, 2], [4, 8]])
    update, copied = jax.jit(agent.update), []
    for step in range(4, 44, 4):
        state, _ = update(state, KEY, MOVE)
        copied += [step] * np.array_equal(state.params, state.target_params)
    assert copied == [12, 20, 32, 40]


@pytest.mark.parametrize(("stride", "expected"), [(1, [20, 40]), (16, [32, 48])])
def test_that_period_is_in_steps_however_often_a_loop_updates(stride, expected):
    agent, state = tabular(DQNConfig(update_period=4, target_period=20), [[0, 2], [4, 8]])
    update, copied = jax.jit(agent.update), []
    for step in range(0, 50, stride):
        state, _ = update(state, KEY, MOVE, step)
        copied += [step] * np.array_equal(state.params, state.target_params)
    assert copied == expected


def test_an_optimiser_moves_no_statistics():
    def apply(variables, state):
        return variables["params"]["table"][state] - variables["batch_stats"]["mean"]

    variables = {"params": {"table": jnp.ones((2, 2))}, "batch_stats": {"mean": jnp.ones(())}}
    agent = DQN(DQNConfig(), (lambda *_: variables, apply), optimizer=optax.adamw(0.1))
    params = agent.update(agent.init(KEY, None), KEY, MOVE)[0].params
    assert params["batch_stats"]["mean"] == 1 != params["params"]["table"][0, 1]


@pytest.mark.parametrize(("kind", "config"), [(DQN, DQNConfig), (PQN, PQNConfig)])
@pytest.mark.parametrize(("step", "epsilon"), [(50, 1), (150, 0.6), (900, 0.2)])
def test_exploration_follows_its_schedule(kind, config, step, epsilon):
    config = config(epsilon_hold=100, epsilon_steps=100, epsilon_end=0.2)
    agent, state = tabular(config, [[0, 0, 1, 0]], kind=kind)
    shares = np.bincount(agent.act(state, KEY, np.zeros(20_000, int), step).action) / 20_000
    np.testing.assert_allclose(shares, epsilon / 4 + (1 - epsilon) * np.eye(4)[2], atol=0.015)


@pytest.mark.parametrize(("kind", "config"), [(DQN, DQNConfig), (PQN, PQNConfig)])
def test_each_environment_can_have_its_own_epsilon(kind, config):
    config = config(epsilon_start=0.5, epsilon_end=0.5, epsilon_spread=2)
    agent, state = tabular(config, [[1, 0]], kind=kind)
    act = jax.vmap(lambda key: agent.act(state, key, np.zeros(3, int), 0).action)
    shares = jax.jit(act)(jax.random.split(KEY, 20_000)).mean(axis=0)
    np.testing.assert_allclose(shares, np.array([1 / 2, 1 / 4, 1 / 8]) / 2, atol=0.01)


def test_the_learning_rate_warms_up_by_updates_and_anneals_by_steps():
    config = DQNConfig(learning_rate=1, learning_rate_end=0.2, anneal_steps=100, warmup_updates=3)
    agent, state = tabular(config, [[0, 2], [4, 8]])
    for step, updates, rate in ((0, 0, 0.25), (50, 9, 0.6), (500, 9, 0.2)):
        later = state._replace(updates=updates)
        assert agent.metrics(later, step)["learning_rate"] == pytest.approx(rate)
        # Adam's first step has the size of the rate.
        moved = agent.update(later, KEY, MOVE, step)[0].params[0, 1] - 2
        assert moved == pytest.approx(rate, rel=1e-4)


SCALAR, C51, QUANTILE = {}, {"c51": 21, "min_value": -2, "max_value": 2}, {"quantile": 8}
RAINBOW = {"double": True, "dueling": True, "noisy": 0.1}
MUNCHAUSEN = {"munchausen": 0.9, "double": True}


@pytest.mark.parametrize(
    ("head", "parts"),
    [
        (SCALAR, MUNCHAUSEN),
        (C51, RAINBOW),
        (QUANTILE, MUNCHAUSEN),
        pytest.param(SCALAR, RAINBOW, marks=pytest.mark.slow),
        pytest.param(C51, MUNCHAUSEN, marks=pytest.mark.slow),
        pytest.param(QUANTILE, RAINBOW, marks=pytest.mark.slow),
    ],
)
def test_parts_combine_and_find_the_better_action(head, parts):
    config = DQNConfig(network="mlp", hidden_size=16, learning_rate=0.01, **head, **parts)
    agent, seen = DQN(config, make_network(config, 2)), np.eye(2, dtype=np.float32)[[0, 0, 1, 1]]
    batch = Transition(seen, np.array([0, 1, 0, 1]), np.array([1.0, 0, 0, 1]), np.zeros(4), seen)

    def learn(key):
        keys = jax.random.split(key, 300)
        state, _ = jax.lax.scan(lambda s, k: agent.update(s, k, batch), agent.init(key, seen), keys)
        return agent.q_values(state.params, seen[1:3])

    q = jax.jit(learn)(KEY)
    assert min(q[0, 0] - q[0, 1], q[1, 1] - q[1, 0]) > 0.7


def test_each_seed_under_vmap_learns_as_it_would_alone():
    config = DQNConfig(network="mlp", hidden_size=8)
    agent, seen = DQN(config, make_network(config, 2)), np.eye(2, dtype=np.float32)
    batch = Transition(seen, np.array([0, 1]), np.ones(2), np.ones(2), seen)

    @jax.jit
    def learn(key):
        return agent.q_values(agent.update(agent.init(key, seen), key, batch)[0].params, seen)

    keys = jax.random.split(KEY, 2)
    np.testing.assert_allclose(jax.vmap(learn)(keys), [learn(key) for key in keys], atol=1e-6)
