import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents.replay import Replay, sum_tree
from agents.types import Decision, TimeStep
from envs.atari import AtariConfig
from envs.pool import Pool

KEY = jax.random.key(0)


def numbered(count, **options):
    """A replay of one endless game whose observation is the step's number."""
    replay = Replay(discount=1, **options)
    no, one = np.zeros(1, bool), np.ones(1, np.float32)
    step = TimeStep(one, one, one, no, no, no, no, no, one)
    state, add = replay.init(step), jax.jit(replay.add)
    for number in range(count):
        state = add(state, step._replace(observation=number * one))
    return replay, state


@pytest.mark.parametrize(
    ("life_loss", "n_step"),
    [
        ("terminal", 5),
        ("ignore", 3),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [("terminal", 1), ("zero_discount", 3)]
        ),
    ],
)
def test_samples_equal_what_envpool_gave_bit_for_bit(life_loss, n_step):
    envs, length, capacity = 2, 900, 1400
    pool = Pool(AtariConfig(life_loss=life_loss, max_episode_steps=170, frame_size=32), [1, 2])
    # A discount of ½ makes every return exact in float32.
    replay = Replay(capacity=capacity, batch_size=512, discount=0.5, n_step=n_step, frame_stack=4)
    add, record = (jax.jit(f, donate_argnums=0) for f in (replay.add, replay.record))
    actions, steps = np.random.default_rng(0).integers(4, size=(length, envs)), [pool.reset()]
    state = replay.init(steps[0])
    for action in actions:
        state = record(add(state, steps[-1]), Decision(action))
        steps.append(pool.step(action))

    rows, sample, met, checked = state.ring.rows, jax.jit(replay.sample), set(), set()
    for key in jax.random.split(KEY, 30):
        batch, indices = jax.device_get(sample(state, key))
        for i, index in enumerate(indices.tolist()):
            row, env = divmod(index, envs)
            t = max(range(row, length, rows))
            if (t, env) in checked:
                continue
            checked.add((t, env))
            reward, discount, end = 0.0, 1.0, t
            while end < t + n_step and not steps[end + 1].first[env]:
                end += 1
                reward += discount * steps[end].reward[env]
                discount *= 0.5 * steps[end].discount[env]
                events = ("life_lost", "game_over", "time_limit", "reward")
                met |= {event for event in events if getattr(steps[end], event)[env]}
            expected = (actions[t, env], reward, discount)
            assert (batch.action[i], batch.reward[i], batch.discount[i]) == expected
            assert np.array_equal(batch.observation[i], steps[t].observation[env])
            assert np.array_equal(batch.next_observation[i], steps[end].observation[env])

    assert met == {"life_lost", "game_over", "time_limit", "reward"}
    held = range(length - n_step - capacity // envs, length - n_step)
    assert checked == {(t, e) for t in held for e in range(envs) if not steps[t + 1].first[e]}


def test_a_million_atari_steps_take_about_seven_gigabytes():
    replay = Replay(capacity=1_000_000, batch_size=32, discount=0.99, frame_stack=4)
    shapes = jax.tree.leaves(jax.eval_shape(replay.init, AtariConfig().blank_step(8)))
    assert 84 * 84e6 < sum(x.size * x.dtype.itemsize for x in shapes) < 7.1e9


def test_frequencies_and_weights_follow_the_priorities():
    replay, state = numbered(5, capacity=4, batch_size=40_000, priority_exponent=0.5)
    state = replay.reprioritize(state, jnp.arange(4), jnp.array([1.0, -4.0, 9.0, 16.0]))
    batch, _ = replay.sample(state, KEY, importance_exponent=0.5)
    number = np.asarray(batch.observation, int)
    np.testing.assert_allclose(np.bincount(number) / 40_000, [0.1, 0.2, 0.3, 0.4], atol=0.01)
    np.testing.assert_allclose(batch.weight, (1 / (number + 1)) ** 0.5, rtol=1e-5)


def test_a_new_transition_gets_the_highest_priority_so_far():
    replay, state = numbered(3, capacity=9, batch_size=1, priority_exponent=1)
    state = replay.reprioritize(state, jnp.arange(2), jnp.array([7.0, 2.0]))
    no, one = np.zeros(1, bool), np.ones(1, np.float32)
    state = replay.add(state, TimeStep(one, one, one, no, no, no, no, no, one))
    assert sum_tree.get(state.priorities, jnp.arange(4)).tolist() == [7, 2, 7, 0]


def test_priorities_stay_finite_and_positive_whatever_the_loss_does():
    replay, state = numbered(6, capacity=5, batch_size=64, priority_exponent=1)
    errors = jnp.array([0, np.nan, np.inf, -np.inf, 3e38])
    state = replay.reprioritize(state, jnp.arange(5), errors)
    assert (sum_tree.get(state.priorities, jnp.arange(5)) > 0).all()
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((state, replay.sample(state, KEY))))


def test_an_empty_replay_teaches_nothing():
    replay, state = numbered(1, capacity=5, batch_size=4)
    assert replay.sample(state, KEY)[0].weight.tolist() == [0] * 4


@pytest.mark.parametrize("size", [1, 32, 33, 1500, 40_000])
def test_a_sum_tree_of_any_depth_draws_in_proportion(size):
    rng = np.random.default_rng(size)
    index = rng.choice(size, min(size, 6), replace=False)
    weight = rng.uniform(1, 5, len(index))
    tree = sum_tree.put(sum_tree.empty(size), jnp.arange(size), jnp.full(size, 1e6))
    tree = sum_tree.put(tree, jnp.arange(size), jnp.zeros(size).at[index].set(weight))
    counts = np.bincount(sum_tree.sample(tree, KEY, 20_000), minlength=size)
    assert counts[index].sum() == 20_000
    np.testing.assert_allclose(counts[index] / 20_000, weight / weight.sum(), atol=0.015)


@pytest.mark.parametrize("reset_every", [2, 7])
def test_a_uniform_replay_draws_each_transition_alike_and_none_that_ends_in_a_reset(reset_every):
    replay = Replay(capacity=20, batch_size=20_000, discount=1)
    no, one = np.zeros(1, bool), np.ones(1, np.float32)
    step = TimeStep(one, one, one, no, no, no, no, no, one)
    state, add = replay.init(step), jax.jit(replay.add)
    for t in range(50):
        state = add(state, step._replace(observation=t * one, first=no | (t % reset_every == 0)))
    batch, _ = jax.jit(replay.sample)(state, KEY)
    numbers, counts = np.unique(batch.observation, return_counts=True)
    assert numbers.tolist() == [t for t in range(29, 49) if (t + 1) % reset_every]
    np.testing.assert_allclose(counts / 20_000, 1 / len(numbers), atol=0.01)
    assert (batch.weight == 1).all()
