import jax
import numpy as np
import pytest

from agents.observations import EnvSpec, Image
from agents.replay import Sequences
from agents.settings import InputError
from agents.types import Decision, TimeStep

ENVS = 2


def play(replay, rows, seed=0):
    """After each row, the state and all that has happened. A frame and a carry name their step."""
    rng, add, record = np.random.default_rng(seed), jax.jit(replay.add), jax.jit(replay.record)
    state, history, stack = None, [], np.zeros((ENVS, replay.frame_stack), np.int32)
    for row in range(rows):
        name, first = row * ENVS + np.arange(ENVS), (rng.random(ENVS) < 0.2) | (row == 0)
        stack = np.where(first[:, None], name[:, None], np.c_[stack[:, 1:], name]).astype(np.int32)
        reward, discount = rng.random(ENVS, np.float32), np.float32(rng.random(ENVS) < 0.8)
        step = TimeStep(stack, reward, discount, first, first, *np.zeros((4, ENVS)))
        decision = Decision(rng.integers(9, size=ENVS, dtype=np.int32))
        carry = {"made_at": np.float32(name)}
        state = state or replay.init(step, decision, carry)
        state = record(add(state, step), decision, carry)
        history.append((stack, reward, discount, first, decision.action))
        yield state, [np.array(field) for field in zip(*history, strict=True)]


@pytest.mark.parametrize(
    ("length", "period", "steps", "frames"), [(4, 2, 11, 1), (5, 5, 5, 4), (1, 1, 3, 2)]
)
def test_a_sequence_is_what_was_played_with_the_carry_of_its_start(length, period, steps, frames):
    replay = Sequences(
        capacity=steps * ENVS, batch_size=256, length=length, period=period, frame_stack=frames
    )
    sample = jax.jit(replay.sample)
    for rows, (state, (seen, reward, discount, first, action)) in enumerate(play(replay, 40), 1):
        assert (replay.updates_due(rows, ENVS) > 0) == (rows > length)
        if rows <= length:
            continue
        batch, _ = jax.device_get(sample(state, jax.random.key(rows)))
        start, env = np.divmod(batch.carry["made_at"].astype(int), ENVS)
        time, env = start[:, None] + np.arange(length + 1), env[:, None]
        np.testing.assert_array_equal(batch.observation, seen[time, env])
        np.testing.assert_array_equal(batch.reward, reward[time, env])
        np.testing.assert_array_equal(batch.discount, discount[time, env])
        np.testing.assert_array_equal(batch.first, first[time, env])
        np.testing.assert_array_equal(batch.decision.action, action[time, env])
        previous = np.where(first[time, env], 0, action[time - 1, env])
        np.testing.assert_array_equal(batch.previous_action, previous)
        assert (batch.weight == 1).all()
        # Every whole sequence within the capacity is there, and none that begins out of turn.
        starts = range(0, rows - length, period)
        assert {each for each in starts if each >= rows - steps} <= {*start} <= {*starts}


def test_sequences_are_drawn_by_priority_and_weighted_against_it():
    exponents = {"priority_exponent": 0.5, "importance_exponent": 0.5}
    replay = Sequences(capacity=40, batch_size=4000, length=4, period=4, **exponents)
    *_, (state, _) = play(replay, 5)
    state = replay.reprioritize(state, np.array([0, 1]), np.array([1.0, 16.0]))
    batch, index = jax.device_get(jax.jit(replay.batch)(state, jax.random.key(0), 0, 0))
    # The priorities are 1 and 4.
    assert index.mean() == pytest.approx(0.8, abs=0.02)
    np.testing.assert_allclose(batch.weight, np.where(index, 0.5, 1), rtol=1e-6)


def test_a_replay_holds_each_frame_once_and_a_carry_for_each_sequence():
    env = EnvSpec(observation=Image((4, 84, 84), True), num_actions=2, num_envs=50, frame_stack=4)
    replay = Sequences(capacity=1_000_000, batch_size=32, length=48, period=20).for_env(env)
    step = TimeStep(env.blank(50), *np.zeros((8, 50), np.float32))
    carry = np.zeros((50, 1024), np.float32)
    state = jax.eval_shape(replay.init, step, Decision(np.zeros(50, np.int32)), carry)
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))
    assert size == pytest.approx(1e6 * (84 * 84 + 4096 / 20), rel=0.005)


def test_a_sequence_longer_than_an_environments_share_is_refused():
    env = EnvSpec(observation=None, num_actions=2, num_envs=4)
    with pytest.raises(InputError, match=r"`sequence_length=26` .* 25 steps for each .* to 104"):
        Sequences(capacity=100, batch_size=2, length=26, period=5).for_env(env)
