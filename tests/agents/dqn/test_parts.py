"""Implicit quantiles, value rescaling, Polyak targets and exploration, against NumPy."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax

from agents.dqn import DQN, PQN, DQNConfig, PQNConfig, make_network
from agents.networks.layers import QuantileEmbedding
from agents.replay import Target, Transition
from agents.settings import InputError
from agents.types import Decision, TimeStep
from tests.agents.dqn.test_agent import KEY, MOVE, loss, tabular


def h(x):
    return np.sign(x) * (np.sqrt(np.abs(x) + 1) - 1) + 0.001 * x


def lines(config, online, target):
    """An IQN whose quantiles are a + bτ, from a table [states, actions, (a, b)].

    Also returns a list, to which each pass adds its levels.
    """
    drawn = []

    def apply(table, state, levels):
        jax.debug.callback(lambda x: drawn.append(np.asarray(x, float)), levels, ordered=True)
        return table[state, :, :1] + table[state, :, 1:] * levels[:, None]

    agent = DQN(config, (lambda *_, levels: jnp.array(online), apply))
    return agent, agent.init(KEY, MOVE.observation)._replace(target_params=jnp.array(target)), drawn


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "parts",
    [{}, {"double": True}, {"munchausen": 0.9}, {"munchausen": 0.9, "munchausen_online": True}],
)
def test_the_implicit_quantile_loss_matches_a_loop_over_its_draws(parts, seed):
    online, target = np.random.default_rng(seed).normal(size=(2, 2, 3, 2))
    config = DQNConfig(implicit_quantile=4, policy_quantiles=3, munchausen_temperature=0.5, **parts)
    agent, state, drawn = lines(config, online, target)
    report = jax.block_until_ready(jax.jit(agent.update)(state, jax.random.key(seed), MOVE))[1]

    draws = np.concatenate(drawn, axis=1)[0]
    assert len(set(draws)) == len(draws) == (14 if config.munchausen else 11)
    for_target, for_choice, for_bonus, for_loss = np.split(draws, [4, 7, -4])

    def z(table, state, levels):
        return table[state, :, :1] + table[state, :, 1:] * levels

    q_next = z(online if config.double else target, 1, for_choice).mean(axis=1)
    returns = 1 + 0.5 * z(target, 1, for_target)[q_next.argmax()]
    if config.munchausen:
        q = z(online if config.munchausen_online else target, 0, for_bonus).mean(axis=1)
        bonus = 0.9 * np.clip(0.5 * log_softmax(q / 0.5)[1], -1, 0)
        log_pi = log_softmax(q_next / 0.5)
        soft = np.exp(log_pi) @ (z(target, 1, for_target) - 0.5 * log_pi[:, None])
        returns = 1 + bonus + 0.5 * soft
    total, errors = 0, []
    for level, estimate in zip(for_loss, z(online, 0, for_loss)[1], strict=True):
        for error in returns - estimate:
            huber = error**2 / 2 if abs(error) < 1 else abs(error) - 0.5
            total += (1 - level if error < 0 else level) * huber / 4
            errors.append(abs(error))
    assert report.metrics["loss"] == pytest.approx(total, rel=1e-5)
    assert report.errors[0] == pytest.approx(np.mean(errors), rel=1e-5)


def test_an_implicit_policy_uses_even_levels_and_acting_draws_them_for_each_environment():
    table = [[[0.0, 2], [3, -1]]]
    agent, state, drawn = lines(DQNConfig(implicit_quantile=8, policy_quantiles=2), table, table)
    assert agent.policy(state.params, np.zeros(1, int))["q_values"].tolist() == [[1, 2.5]]
    agent.act(state, KEY, np.zeros(5_000, int), 0)
    assert drawn[0].tolist() == [[0.25, 0.75]]
    counts, _ = np.histogram(drawn[1], 4, (0, 1))
    np.testing.assert_allclose(counts, 2_500, rtol=0.06)


class OwnIQN(nn.Module):
    @nn.compact
    def __call__(self, observation, levels):
        x = QuantileEmbedding()(nn.Dense(16)(observation), levels)
        return nn.Dense(2)(x).transpose(0, 2, 1)


def test_an_own_implicit_network_learns_the_quantiles_of_a_gamble():
    network, seen = OwnIQN(), np.ones((4, 1), np.float32)
    agent = DQN(DQNConfig(implicit_quantile=16, learning_rate=0.03), network)
    # Action 0 pays 4, and action 1 pays 0 or 20.
    batch = Transition(seen, np.array([0, 0, 1, 1]), np.array([4.0, 4, 0, 20]), np.zeros(4), seen)

    @jax.jit
    def learn(key):
        keys = jax.random.split(key, 600)
        state, _ = jax.lax.scan(lambda s, k: agent.update(s, k, batch), agent.init(key, seen), keys)
        return network.apply(state.params, seen[:1], np.array([[0.15, 0.85]]))[0]

    np.testing.assert_allclose(learn(KEY), [[4, 4], [0, 20]], atol=2)


def test_a_network_without_levels_cannot_be_implicit():
    with pytest.raises(InputError, match="the network must take levels"):
        DQN(DQNConfig(implicit_quantile=8), nn.Dense(2)).init(KEY, np.ones((1, 3)))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"c51": True}, "`c51` and `implicit_quantile` are two"),
        ({"quantile": True}, "`quantile` and `implicit_quantile` are two"),
        ({"huber": True}, "`implicit_quantile` has a loss of its own"),
    ],
)
def test_implicit_quantiles_refuse_another_head_or_loss(values, message):
    with pytest.raises(InputError, match=message):
        DQNConfig(implicit_quantile=True, **values)


def test_a_rescaled_network_learns_h_of_the_return_and_reports_the_return():
    config, online, target = DQNConfig(rescale_values=True), [[0, 2], [0, 0]], [[0, 0], [3, 80]]
    assert loss(config, online, h(np.array(target))) == pytest.approx((h(41) - 2) ** 2, rel=1e-5)
    agent, state = tabular(config, h(np.array(target)))
    np.testing.assert_allclose(agent.q_values(state.params, np.arange(2)), target, rtol=1e-5)


def test_rescaling_takes_the_soft_value_first_and_each_quantile_by_itself():
    config = DQNConfig(rescale_values=True, munchausen=0.9, munchausen_temperature=20)
    returned = 1 - 0.9 + 0.5 * 20 * math.log(math.exp(1) + math.exp(2))
    result = loss(config, [[0, 2], [0, 0]], h(np.array([[0, 0], [20, 40]])))
    assert result == pytest.approx((h(returned) - 2) ** 2, rel=1e-5)

    target = h(np.array([[[0, 0], [0, 0]], [[14, 46], [1, 1]]]))
    result = loss(DQNConfig(rescale_values=True, quantile=2), np.zeros((2, 2, 2)), target)
    # Both errors are beyond 1, and the two levels sum to 1.
    assert result == pytest.approx((h(8) + h(24)) / 2 - 0.5, rel=1e-5)


def test_pqn_rescales_its_targets_and_not_the_values_that_they_are_made_from():
    agent, state = tabular(PQNConfig(rescale_values=True), [[0, h(8)]], kind=PQN)
    assert agent.act(state, KEY, np.zeros(1, int), 0).value == pytest.approx(8)
    report = agent.update(state, KEY, Target(*map(np.array, ([0], [1], [99.0], [1.0]))))[1]
    assert report.metrics["loss"] == pytest.approx((9.099 - 2.008) ** 2)


def test_a_polyak_target_moves_a_fraction_of_the_way_after_each_update():
    config = DQNConfig(polyak=0.25, learning_rate=0.4)
    agent, state = tabular(config, [[0, 2], [4, 8]], [[4, 0], [4, 4]])
    target = agent.update(state, KEY, MOVE)[0].target_params
    np.testing.assert_allclose(target, [[3, 2.4 / 4], [4, 5]], rtol=1e-5)


def test_double_is_unchanged_by_its_short_cut_for_a_target_that_is_always_fresh():
    config = DQNConfig(network="mlp", hidden_size=8, double=True, target_period=4)
    seen, network = np.eye(3, dtype=np.float32), make_network(config, 3)
    batch = Transition(seen, np.arange(3), np.ones(3), np.ones(3), seen[::-1])

    def learn(network):
        agent = DQN(config, network)
        step = lambda state, _: agent.update(state, KEY, batch)  # noqa: E731
        return jax.lax.scan(step, agent.init(KEY, seen), length=3)[1].errors

    # As a plain pair, it is not known to be free of noise, and takes both passes.
    np.testing.assert_allclose(learn(network), learn((network.init, network.apply)), rtol=1e-5)


def test_an_exponential_epsilon_falls_by_e_and_can_be_cut_off():
    config = DQNConfig(epsilon_decay="exponential", epsilon_steps=100, epsilon_until=300)
    agent, _ = tabular(config, [[0, 0]])
    expected = [1, 0.01 + 0.99 / math.e, 0.01 + 0.99 * math.exp(-2.99), 0]
    assert [agent.epsilon(step) for step in (0, 100, 299, 300)] == pytest.approx(expected)


@pytest.mark.parametrize(("anneals", "weight"), [(True, 1 / 4), (False, 1 / 2)])
def test_the_importance_exponent_can_stay_where_it_began(anneals, weight):
    values = {"prioritized": 1, "importance_exponent": 0.5, "anneal_steps": 10}
    config = DQNConfig(**values, anneal_importance=anneals, replay_capacity=64, batch_size=64)
    memory, one, no = tabular(config, [[0]])[0].memory(), np.ones(1), np.zeros(1, bool)
    step = TimeStep(np.zeros(1, np.int32), one, one, no, no, no, no, no, one)

    @jax.jit
    def weights():
        state = memory.init(step)
        for _ in range(3):
            state = memory.record(memory.add(state, step), Decision(np.zeros(1, np.int32)))
        state = memory.reprioritize(state, jnp.arange(2), jnp.array([1.0, 4]))
        return memory.batch(state, KEY, 0, 10)[0].weight

    assert np.unique(weights()).tolist() == pytest.approx([weight, 1])


@pytest.mark.parametrize(
    "parts",
    [
        {"implicit_quantile": 8, "munchausen": 0.9, "noisy": 0.1, "spectral_norm": True},
        {"implicit_quantile": 8, "double": True, "share_hidden": True, "rescale_values": True},
        {"c51": 21, "min_value": -1, "max_value": 1, "rescale_values": True, "polyak": 0.1},
    ],
)
def test_parts_combine_and_find_the_better_action(parts):
    config = DQNConfig(network="mlp", hidden_size=16, dueling=True, **parts)
    agent = DQN(config, make_network(config, 2), optimizer=optax.adam(0.01))
    seen = np.eye(2, dtype=np.float32)[[0, 0, 1, 1]]
    batch = Transition(seen, np.array([0, 1, 0, 1]), np.array([1.0, 0, 0, 1]), np.zeros(4), seen)

    @jax.jit
    def learn(key):
        keys = jax.random.split(key, 300)
        state, _ = jax.lax.scan(lambda s, k: agent.update(s, k, batch), agent.init(key, seen), keys)
        return agent.q_values(state.params, seen[1:3])

    q = learn(KEY)
    assert min(q[0, 0] - q[0, 1], q[1, 1] - q[1, 0]) > 0.7
