import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from agents.actor_critic import PPO, PPOConfig, ppo
from agents.observations import EnvSpec
from agents.replay import Target
from agents.specs import Array, Bounded, MultiDiscrete
from agents.types import TimeStep


def test_a_gaussian_is_in_units_of_its_bounds_and_its_draws_are_not_clipped():
    spec = Bounded((2,), [0, -3e38], [10, 3e38])
    mean, deviation = np.tile([0.8, 2.0], (4000, 1)), np.tile([0.5, 3.0], (4000, 1))
    pi = ppo.Gaussian(spec, jnp.array(mean), jnp.log(deviation))
    drawn = pi.sample(jax.random.key(0))
    np.testing.assert_allclose([drawn.mean(0), drawn.std(0)], [[9, 2], [2.5, 3]], atol=0.15)
    wanted = stats.norm([0.8, 2], [0.5, 3])
    assert pi.log_probability(np.array([[5.0, -1.0]]))[0] == pytest.approx(
        wanted.logpdf([0, -1]).sum()
    )
    assert pi.entropy()[0] == pytest.approx(wanted.entropy().sum())
    assert pi._replace(mean=pi.mean * 2).mode()[0].tolist() == [10, 4]


def test_the_parts_of_an_action_are_independent_and_an_illegal_one_is_never_drawn():
    first, second = [0.2, 0.8], [0.5, 0.0, 0.3, 0.2]
    logits = jnp.tile(jnp.maximum(jnp.log(jnp.array([*first, *second])) + 3, -1e9), (4000, 1))
    pi = ppo.Categoricals(MultiDiscrete((2, 4)), logits)
    drawn = np.asarray(pi.sample(jax.random.key(0)))
    counts = np.histogram2d(*drawn.T, bins=[range(3), range(5)])[0]
    np.testing.assert_allclose(counts / 4000, np.outer(first, second), atol=0.02)
    assert not counts[:, 1].any()
    assert pi.log_probability(jnp.tile(jnp.array([1, 2]), (4000, 1)))[0] == pytest.approx(
        np.log(0.24)
    )
    assert pi.entropy()[0] == pytest.approx(special.entr([*first, *second]).sum())
    assert pi.mode()[0].tolist() == [1, 0]


class Table:
    """The observation is two logits and a value."""

    def apply(self, params, observation):
        return observation[:, :2], observation[:, 2]


@pytest.mark.parametrize(("clip_value", "error"), [(False, (1 + 4) / 2), (True, (1.8**2 + 4) / 2)])
def test_the_loss(clip_value, error):
    config = PPOConfig(entropy_weight=0.1, value_weight=0.25, clip_value=clip_value)
    agent = PPO(config, EnvSpec(observation=Array((3,)), num_actions=2))
    agent.network = Table()
    seen = jnp.array([[np.log(3), 0, 1], [np.log(3), 0, 0], [0, 0, 99]])
    # The advantages 2 and −1 are standardised to ±1. The third step is a reset, and does not count.
    targets = Target(seen, None, jnp.array([2, -2, 50]), jnp.array([1, 1, 0]))
    old = ppo.Choice(jnp.array([0, 1, 0]), jnp.array([0, -1, 0]), jnp.log(jnp.array([0.5, 0.5, 0])))
    old = old._replace(log_probability=jnp.maximum(old.log_probability, -200))
    # The ratios are 1.5 and 0.5, and are clipped to 1.2 and 0.8.
    wanted = 0.25 * error - (1.2 - 0.8) / 2 - 0.1 * stats.entropy([0.75, 0.25])
    assert agent.loss({"network": None}, targets, old)[0] == pytest.approx(wanted)


@pytest.mark.parametrize(("ending", "after"), [("truncated", 0.5 * 8), ("terminated", 0)])
def test_advantages_bootstrap_at_a_time_limit_and_stop_at_a_termination(ending, after):
    env = EnvSpec(observation=Array(()), num_actions=2)
    config = PPOConfig(rollout_length=4, batch_size=4, epochs=1, discount=0.5, gae_lambda=0.5)
    memory, values = PPO(config, env).memory(), [1.0, 2.0, 8.0, 3.0, 4.0]
    steps = [
        TimeStep.restart(jnp.array([0.0]), 1),
        TimeStep.transition(jnp.array([1.0]), jnp.array([10])),
        TimeStep.transition(jnp.array([2.0]), jnp.array([20]), **{ending: True}),
        TimeStep.restart(jnp.array([3.0]), 1),
        TimeStep.transition(jnp.array([4.0]), jnp.array([30])),
    ]
    choices = [ppo.Choice(jnp.zeros(1, int), jnp.array([x]), jnp.zeros(1)) for x in values]
    state = memory.init(steps[0], choices[0])
    for step, choice in zip(steps, choices, strict=True):
        state = memory.record(memory.add(state, step), choice)
    targets, old = memory.sample(state, jax.random.key(0), 0)
    order = targets.observation.argsort()
    errors = 10 + 0.5 * 2 - 1, 20 + after - 2, 30 + 0.5 * 4 - 3
    wanted = [errors[0] + 0.25 * errors[1], errors[1], 0, errors[2]]
    assert (targets.value - old.value)[order].tolist() == wanted
    assert targets.weight[order].tolist() == [1, 1, 0, 1]
