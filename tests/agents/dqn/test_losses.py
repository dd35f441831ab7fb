import math

import jax.numpy as jnp
import numpy as np
import pytest

from agents.dqn import losses


@pytest.mark.parametrize(
    ("error", "huber", "loss"), [(3, False, 9), (-3, True, 2.5), (0.5, True, 0.125)]
)
def test_td_loss(error, huber, loss):
    assert losses.td_loss(jnp.float32(error), huber) == loss


def test_projection_shares_mass_between_neighbours_and_clips_at_the_ends():
    atoms, masses = jnp.array([-5.0, 0.0, 0.25]), jnp.array([0.1, 0.5, 0.4])
    projected = losses.categorical_projection(jnp.array([-1.0, 0.0, 1.0]), atoms, masses)
    np.testing.assert_allclose(projected, [0.1, 0.8, 0.1], atol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_projection_matches_a_loop_over_neighbours(seed):
    rng = np.random.default_rng(seed)
    support, atoms, masses = np.linspace(-10, 10, 51), rng.normal(0, 8, 20), rng.random(20)
    atoms[:3] = support[[0, 17, 50]]
    expected = np.zeros(52)
    for atom, mass in zip(atoms, masses, strict=True):
        below, fraction = divmod((min(max(atom, -10), 10) + 10) / 0.4, 1)
        expected[int(below)] += mass * (1 - fraction)
        expected[int(below) + 1] += mass * fraction
    projected = losses.categorical_projection(*map(jnp.array, (support, atoms, masses)))
    np.testing.assert_allclose(projected, expected[:51], atol=2e-5)


def test_categorical_loss_is_the_cross_entropy():
    logits, support = jnp.log(jnp.array([1.0, 3.0])), jnp.array([0.0, 1.0])
    loss = losses.categorical_loss(logits, support, jnp.array([0.2]), jnp.ones(1))
    assert loss == pytest.approx(-0.8 * math.log(1 / 4) - 0.2 * math.log(3 / 4))


def test_quantile_loss_weighs_each_side_by_its_level():
    # Level ¼ at 0 is 0.5 and 3 under the atoms. Level ¾ at 1 is 0.5 over one and 2 under the other.
    first, second = 0.25 * 0.125 + 0.25 * 2.5, 0.25 * 0.125 + 0.75 * 1.5
    loss = losses.quantile_loss(jnp.array([0.0, 1.0]), jnp.array([0.5, 3.0]), jnp.full(2, 0.5))
    assert loss == pytest.approx((first + second) / 2)


def test_munchausen_bonus_is_the_scaled_log_policy_down_to_a_floor():
    q = jnp.array([0.0, 0.5 * math.log(3), -50])
    assert losses.munchausen_bonus(q, 0, 0.9, 0.5) == pytest.approx(0.9 * 0.5 * math.log(1 / 4))
    assert losses.munchausen_bonus(q, 2, 0.9, 0.5) == pytest.approx(-0.9)


def test_rescaling_follows_its_formula_and_is_undone_to_the_last_digits():
    assert losses.rescale(jnp.array([-8.0, 0, 99])).tolist() == pytest.approx([-2.008, 0, 9.099])
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], 200) * 10 ** rng.uniform(-6, 7, 200)
    h = np.sign(x) * (np.sqrt(np.abs(x) + 1) - 1) + 0.001 * x
    np.testing.assert_allclose(losses.rescale(jnp.array(x)), h, rtol=1e-6)
    np.testing.assert_allclose(losses.unscale(jnp.array(h)), x, rtol=1e-6)
