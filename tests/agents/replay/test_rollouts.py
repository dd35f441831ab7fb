import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents.replay import Rollouts
from agents.replay.rollouts import _shuffled, q_lambda_returns
from agents.types import Decision, TimeStep


def mixed_n_step_returns(r, discount, first, v, lambda_, t):
    """The forward view: (1 − λ) λⁿ⁻¹ of each n-step return, and the rest of the longest."""
    returns, total, scale = [], 0.0, 1.0
    for k in range(t, len(r)):
        if first[k]:
            break
        total, scale = total + scale * r[k], scale * discount[k]
        returns.append(total + scale * v[k + 1])
    weights = [(1 - lambda_) * lambda_**n for n in range(len(returns) - 1)]
    return np.dot([*weights, 1 - sum(weights)], returns)


@pytest.mark.parametrize(("discount", "last"), [(0.0, 2), (0.5, 2 + 0.5 * 30)])
def test_a_game_over_ends_the_return_and_a_time_limit_bootstraps(discount, last):
    returns = q_lambda_returns(
        r_t=jnp.array([1.0, 2, 0, 100]),
        discount_t=jnp.array([0.5, discount, 0.5, 0.5]),
        first_t=jnp.array([False, False, True, False]),
        v=jnp.array([10.0, 20, 30, 40, 50]),
        lambda_=0.25,
    )
    assert returns[jnp.array([0, 1, 3])].tolist() == [1 + 0.5 * (15 + 0.25 * last), last, 125]


@pytest.mark.parametrize("seed", range(5))
def test_each_epoch_serves_every_step_of_its_rollout_once_with_its_return(seed):
    rng, length, envs, rows = np.random.default_rng(seed), 6, 2, 25
    rollouts = Rollouts(length=length, epochs=2, batch_size=4, discount=0.9, lambda_=rng.random())
    r, v = rng.normal(size=(2, rows, envs)).astype(np.float32)
    alive, first = rng.random((rows, envs)) > 0.2, rng.random((rows, envs)) < 0.2
    name = np.arange(rows * envs, dtype=np.int32).reshape(rows, envs)
    add, record, sample = map(jax.jit, (rollouts.add, rollouts.record, rollouts.sample))
    steps = [TimeStep(name[t], r[t], alive[t] * 1.0, *[first[t]] * 5, r[t]) for t in range(rows)]
    state = rollouts.init(steps[0])
    # Rollout 2 is rows 12 to 17. This is the last moment at which it can be sampled.
    for t in range(rows - 1):
        state = record(add(state, steps[t]), Decision(name[t] % 3, v[t]))

    orders = []
    for updates in (range(12, 15), range(15, 18)):
        batches = [sample(state, jax.random.key(0), update) for update in updates]
        served = jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
        orders.append(served.observation.tolist())
        for seen, action, value, weight in zip(*served, strict=True):
            t, env = divmod(seen, envs)
            assert (action, weight) == (seen % 3, not first[t + 1, env])
            if weight:
                after = (x[13:19, env] for x in (r, 0.9 * alive, first))
                expected = mixed_n_step_returns(*after, v[12:19, env], rollouts.lambda_, t - 12)
                assert value == pytest.approx(expected, abs=1e-5)
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(24, 36))
    assert orders[0] != orders[1]


@pytest.mark.parametrize("size", [1, 5, 8, 9])
def test_every_step_is_as_likely_as_any_other_at_every_place_of_an_epoch(size):
    keys = jax.random.split(jax.random.key(size), 4000)
    orders = np.asarray(jax.jit(jax.vmap(lambda key: _shuffled(key, size)))(keys))
    assert (np.sort(orders) == np.arange(size)).all()
    np.testing.assert_allclose(np.eye(size)[orders].mean(axis=0), 1 / size, atol=0.025)


@pytest.mark.parametrize("seed", range(3))
def test_prepared_rollouts_give_the_same_batches(seed):
    rng, key = np.random.default_rng(seed), jax.random.key(seed)
    memory = Rollouts(length=3, epochs=2, batch_size=2, discount=0.9, lambda_=0.5)

    def random_step():
        numbers, flags = rng.random((4, 2), np.float32), rng.random((5, 2)) < 0.3
        return TimeStep(*numbers[:3], *flags, numbers[3])

    state = memory.init(random_step())
    for _ in range(7):
        decision = Decision(rng.integers(5, size=2), rng.random(2))
        state = jax.jit(memory.record)(jax.jit(memory.add)(state, random_step()), decision)
    prepared, sample = memory.prepare(state, key, 6), jax.jit(memory.sample)
    for update in range(6, 12):
        np.testing.assert_allclose(sample(prepared, key, update), sample(state, key, update), 1e-6)
