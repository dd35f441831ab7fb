from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents.agent import Agent
from agents.normalized import normalized
from agents.observations import EnvSpec, Integers
from agents.replay import Replay, Target, Transition
from agents.settings import InputError
from agents.specs import Array
from agents.types import Decision, Report, TimeStep

ENV = EnvSpec(observation={"x": Array((2,)), "cell": Integers(5)}, num_actions=2, num_envs=3)


class State(NamedTuple):
    params: float


class Mirror(Agent):
    """It gives back what it is shown."""

    def init(self, key, observation):
        return State(0.0)

    def memory(self):
        return Replay(capacity=10, batch_size=2, discount=0.9)

    def act(self, state, key, observation, step):
        return Decision(observation, jnp.ones(3))

    def policy(self, params, observation):
        return observation

    def update(self, state, key, batch, step):
        return state, Report(batch)


def played(seed, rewards=None):
    """The agent after 40 steps, and its observations and discounted sums in float64."""
    rng, agent = np.random.default_rng(seed), normalized(Mirror(), ENV, discount=0.9)
    state, observe = agent.init(None, ENV.blank()), jax.jit(agent.observe)
    seen, sums, running = rng.normal([1000, 0], [2, 1e-2], (40, 3, 2)), [], np.zeros(3)
    for x in seen:
        first, reward = rng.random(3) < 0.2, rng.normal(3, 1, 3) if rewards is None else rewards
        running = np.where(first, 0, 0.9 * running + reward)
        sums += running[~first].tolist()
        step = TimeStep.transition({"x": np.float32(x), "cell": np.arange(3)}, reward)
        state = observe(state, step._replace(first=first))
    return agent, state, seen.reshape(-1, 2), np.array(sums)


def moments(x):
    """As if they began with a ten-thousandth of an example, of mean 0 and variance 1."""
    count = len(x) + 1e-4
    mean = x.sum(0) / count
    return mean, np.sqrt((((x - mean) ** 2).sum(0) + 1e-4 * (1 + mean**2)) / count + 1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_everything_that_the_agent_sees_is_scaled_by_the_moments_so_far(seed):
    agent, state, seen, sums = played(seed)
    (mean, deviation), scale = moments(seen), moments(sums)[1]
    raw = {"x": np.float32([[1003, 0.02], [0, 0], [1000, 5]]), "cell": np.arange(3)}
    wanted = np.clip((raw["x"] - mean) / deviation, -10, 10)
    decision = agent.act(state, None, raw, 0)
    batch = agent.update(state, None, Transition(raw, 0, np.ones(3), 0.9, raw), 0)[1].metrics
    pair = Target(raw, 0, np.ones(3)), decision
    target, old = agent.update(state, None, pair, 0)[1].metrics
    shown = agent.policy(state.params, raw), decision.action, batch.observation, target.observation
    for each in (*shown, batch.next_observation):
        np.testing.assert_allclose(each["x"], wanted, atol=1e-3)
        assert each["cell"].tolist() == [0, 1, 2]
    np.testing.assert_allclose([batch.reward, target.value], 1 / scale, rtol=1e-4)
    np.testing.assert_allclose([decision.value / scale, old.value], 1, rtol=1e-4)


def test_a_constant_reward_is_scaled_to_no_more_than_ten():
    agent = normalized(Mirror(), ENV, observations=False, discount=0)
    state = agent.init(None, ENV.blank())
    state = agent.observe(state, TimeStep.transition(ENV.blank(3), np.full(3, 7)))
    assert agent.metrics(state, 0)["reward_scale"] == pytest.approx(0.7)


def test_a_setting_with_nothing_to_scale_is_refused():
    with pytest.raises(InputError, match="has no floats"):
        normalized(Mirror(), EnvSpec(observation=Integers(3), num_actions=2))
