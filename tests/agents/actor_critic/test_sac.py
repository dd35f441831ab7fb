import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from agents.actor_critic import SAC, SACConfig, sac
from agents.actor_critic.networks import BatchRenorm
from agents.observations import EnvSpec
from agents.replay import Transition
from agents.specs import Array, Bounded

ENV = EnvSpec(observation=Array((3,)), action=Bounded((2,), [-2, 10], [2, 30]))


@pytest.mark.parametrize("seed", range(3))
def test_the_squashed_density_is_the_derivative_of_its_distribution_function(seed):
    mean, log_deviation, noise = np.random.default_rng(seed).normal(0, 0.5, (3, 4))
    action, log_pi = sac.squashed_sample(mean, log_deviation, noise)

    def below(a):
        return stats.norm.cdf(np.arctanh(a), mean, np.exp(log_deviation))

    a = np.float64(action)
    assert log_pi == pytest.approx(
        np.log((below(a + 1e-6) - below(a - 1e-6)) / 2e-6).sum(), abs=1e-4
    )


def test_the_squashed_density_sums_to_one():
    noise = np.linspace(-6, 6, 2001)[:, None]
    action, log_pi = sac.squashed_sample(np.full((1, 1), 0.3), np.full((1, 1), -0.7), noise)
    assert integrate.trapezoid(np.exp(log_pi), action[:, 0]) == pytest.approx(1, abs=1e-4)


def test_a_saturated_action_has_its_exact_density_and_gradient():
    # 1 − tanh² 30 is 4 exp(−60), and 0 in float32.
    def log_pi(mean):
        return sac.squashed_sample(mean, jnp.zeros(1), jnp.zeros(1))[1]

    value, gradient = jax.value_and_grad(log_pi)(jnp.array([30.0]))
    assert (value, gradient[0]) == pytest.approx((stats.norm.logpdf(0) + 60 - np.log(4), 2))


def test_the_three_losses():
    batch = Transition(None, None, np.array([1, 2]), np.array([0.5, 0]), None)
    q_tm1, q_t = np.array([[3.0, 1.0], [5.0, 2.0]]), np.array([[8.0, 9.0], [6.0, 7.0]])
    log_pi = np.array([-4.0, 2.0])
    # The targets are 1 + 0.5 (6 + 0.5 × 4) = 5, and 2. The errors are (−2, 0) and (−1, 0).
    assert sac.critic_loss(q_tm1, q_t, log_pi, batch, 0.5) == (4 + 1) / 2 / 2
    assert not jax.grad(sac.critic_loss, 1)(q_tm1, q_t, log_pi, batch, 0.5).any()
    assert sac.actor_loss(q_t, log_pi, 0.5) == ((-2 - 6) + (1 - 7)) / 2
    # The entropy is 1. With a target of 3, descent raises the temperature.
    assert jax.grad(sac.temperature_loss)(0.0, log_pi, 3.0) == -2


def batch_of(rng, size=16):
    seen = rng.normal(size=(2, size, 3)).astype(np.float32)
    action = rng.uniform([-2, 10], [2, 30], (size, 2)).astype(np.float32)
    return Transition(seen[0], action, np.ones(size), np.full(size, 0.9), seen[1])


def test_an_update_moves_the_targets_by_polyak_and_the_actor_when_it_is_due():
    agent = SAC(SACConfig(hidden_size=8, critic_size=8, polyak=0.25, actor_period=2), ENV)
    batch, key, update = (
        batch_of(np.random.default_rng(0)),
        jax.random.key(0),
        jax.jit(agent.update),
    )
    states = [agent.init(key, ENV.blank())]
    for _ in range(3):
        states.append(update(states[-1], key, batch, 0)[0])
    temperatures = [float(state.params["log_temperature"]) for state in states]
    # The first policy is wider than the target asks, and Adam's first step is the learning rate.
    assert temperatures[:3] == pytest.approx([0, -1e-3, -1e-3], abs=1e-6)
    assert temperatures[3] < temperatures[2]
    trees = states[1].target_critics, states[0].params["critics"], states[1].params["critics"]
    for target, old, new in zip(*map(jax.tree.leaves, trees), strict=True):
        np.testing.assert_allclose(target, 0.75 * old + 0.25 * new, atol=1e-7)


def test_actions_are_uniform_within_the_bounds_until_learning_starts():
    agent, key = SAC(SACConfig(hidden_size=8, critic_size=8), ENV), jax.random.key(0)
    action = agent.act(agent.init(key, ENV.blank()), key, ENV.blank(2000), 4999).action
    for column, (low, span) in zip(action.T, [(-2, 4), (10, 20)], strict=True):
        assert stats.kstest(column, stats.uniform(low, span).cdf).pvalue > 0.01


def test_crossq_normalises_both_halves_of_a_transition_as_one_batch():
    agent = SAC(SACConfig(hidden_size=8, critic_size=8, crossq=True), ENV)
    batch, key = batch_of(np.random.default_rng(1)), jax.random.key(0)
    batch = batch._replace(next_observation=batch.next_observation + 10)
    state = jax.jit(agent.update)(agent.init(key, ENV.blank()), key, batch, 0)[0]
    assert state.target_critics is None
    both = np.concatenate([batch.observation, batch.next_observation])
    critic, actor = state.params["critics"]["a"], state.params["actor"]
    seen = [x["batch_stats"]["hidden0_norm"]["mean"][0, :3] for x in (critic, actor)]
    np.testing.assert_allclose(seen, [0.01 * both.mean(0), 0.01 * both[:16].mean(0)], atol=1e-6)


def test_batch_renormalisation_begins_as_batch_norm_and_then_follows_the_running_statistics():
    x, layer = np.random.default_rng(0).normal(1, 2, (64, 3)).astype(np.float32), BatchRenorm()
    variables = layer.init(jax.random.key(0), x, False)

    def train():
        return layer.apply(variables, x, True, mutable=["batch_stats"])[0]

    np.testing.assert_allclose(train(), (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-3), atol=1e-5)
    variables["batch_stats"]["count"] = 100_000
    np.testing.assert_allclose(train(), x / np.sqrt(1 + 1e-3), atol=1e-5)
