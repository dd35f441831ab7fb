"""The steps after a transition, and returns whose n and γ are chosen when they are drawn."""

import jax
import numpy as np
import pytest

from agents.replay import Replay
from agents.settings import InputError
from agents.types import Decision, TimeStep

KEY = jax.random.key(0)


def filled(replay):
    """Row i shows i, pays 1 and takes action 10 + i. Row 5 ends an episode."""
    state = replay.init(TimeStep.restart(np.int32([0]), 1))
    add = jax.jit(
        lambda state, step, action: replay.record(replay.add(state, step), Decision(action))
    )
    for row in range(12):
        seen = np.int32([row])
        step = TimeStep.transition(seen, np.ones(1), terminated=row == 5)
        state = add(state, TimeStep.restart(seen, 1) if row in (0, 6) else step, seen + 10)
    return state


@pytest.mark.parametrize("exponent", [0, 0.5])
def test_the_future_is_valid_up_to_the_end_of_the_episode(exponent):
    replay = Replay(
        capacity=16, batch_size=200, discount=1, lookahead=3, priority_exponent=exponent
    )
    batch, _ = jax.jit(replay.sample)(filled(replay), KEY)
    rows = np.asarray(batch.observation)[:, None] + np.arange(3)[None]
    assert set(rows[:, 0]) == {0, 1, 2, 3, 4, 6, 7, 8}
    np.testing.assert_array_equal(batch.future_actions, rows + 10)
    np.testing.assert_array_equal(batch.future_observations, rows + 1)
    np.testing.assert_array_equal(batch.future_valid, (rows < 5) | (rows[:, :1] > 5))


def test_each_update_has_the_return_of_its_own_horizon():
    def horizon(update):
        return 3 - update, 0.5 + 0.25 * update

    replay = Replay(capacity=16, batch_size=99, discount=0.9, n_step=3, horizon=horizon)
    state, draw = filled(replay), jax.jit(replay.batch)
    for update, wanted in ((0, [1.75, 0.125, 3]), (1, [1.75, 0.5625, 2]), (2, [1, 1, 1])):
        batch, _ = draw(state, KEY, update, 0)
        at = np.argmin(batch.observation)
        assert [batch.reward[at], batch.discount[at], batch.next_observation[at]] == wanted
    with pytest.raises(InputError, match="1 to 3 steps, not 4"):
        replay.sample(state, KEY, n_step=4)
