import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents import offline, specs
from agents.dqn import make_network
from agents.observations import EnvSpec
from agents.offline import cql, imitation, iql
from agents.offline_training import OfflineTraining
from agents.replay import Transition, Window, Windows
from agents.types import Context, Decision, TimeStep
from tests.programs import IN_CI

pytestmark = pytest.mark.long

KEY = jax.random.key(0)
ACTIONS = {
    "discrete": specs.Discrete(3),
    "continuous": specs.Bounded((1,), 0, 2),
    "parts": specs.MultiDiscrete((3, 2)),
}


def spec(kind):
    return EnvSpec(observation=specs.Array((1,)), action=ACTIONS[kind])


def test_the_losses_have_their_papers_values():
    assert cql.conservative_gap(jnp.log(jnp.float32([1, 2, 5])), math.log(2)) == pytest.approx(
        math.log(4)
    )
    np.testing.assert_allclose(iql.expectile_loss(jnp.float32([2, -2]), 0.7), [2.8, 1.2], 1e-6)
    np.testing.assert_allclose(iql.cloning_weight(jnp.float32([-1, 9]), 3), [math.exp(-3), 100])
    logits = jnp.log(jnp.float32([[1, 2, 5, 1, 3]]))
    loss = imitation.loss(ACTIONS["parts"], logits, np.int32([[1, 1]]))
    assert loss[0] == pytest.approx(-math.log(2 / 8) - math.log(3 / 4))
    loss = imitation.loss(ACTIONS["continuous"], jnp.zeros((1, 1)), np.float32([[1.5]]))
    assert loss[0] == pytest.approx(0.25)


def test_continuous_cql_estimates_the_integral_over_actions():
    config = offline.ContinuousCQLConfig(hidden_size=4, conservative_weight=2, sampled_actions=1000)
    agent, seen = offline.ContinuousCQL(config, spec("continuous")), jnp.zeros((4, 1))
    params = agent.init(KEY, seen).params
    agent.critic_values = lambda _, x: (jnp.stack([x[:, 1], 0 * x[:, 1]]), None)
    penalty = agent.critic_penalty(params, KEY, seen, seen, jnp.full((2, 4), 0.25))
    # Over [−1, 1], exp(a) has the integral e − 1/e, and 1 has 2.
    wanted = math.log(math.e - 1 / math.e) + math.log(2) - 2 * 0.25
    assert penalty == pytest.approx(2 * wanted, abs=0.1)


def bandit(kind, rng):
    """Episodes of one step. The action 0 is the most common, and 1 pays most. 2 is never taken."""
    taken = (rng.random(400) < 0.25).astype(int).repeat(2)
    last = np.arange(800) % 2 == 1
    steps = TimeStep.transition(np.ones((800, 1), "f"), taken * last, last)._replace(first=~last)
    actions = {"discrete": taken, "parts": np.stack([taken, taken], axis=1)}
    return steps, actions.get(kind, np.float32(taken[:, None] + 0.5))


def trained(agent, env, data, updates):
    training = OfflineTraining(agent, env, capacity=len(data[1]))

    def run(key):
        state = training.store(training.init(key), *data)
        return jax.lax.scan(lambda x, _: training.step(x), state, length=updates)[0]

    return jax.jit(run)(KEY).agent


@pytest.mark.parametrize("kind", ["discrete", "continuous", pytest.param("parts", marks=IN_CI)])
def test_bc_copies_the_usual_action_and_iql_the_better_one(kind):
    values = {"network": "mlp", "hidden_size": 16, "learning_rate": 0.01, "batch_size": 64}
    env, data = spec(kind), bandit(kind, np.random.default_rng(0))
    copier = offline.BC(offline.BCConfig(**values), env)
    improver = offline.IQL(offline.IQLConfig(**values, polyak=0.1, advantage_weight=10), env)
    states = [trained(agent, env, data, 300) for agent in (copier, improver)]
    found = [
        x.policy(y.params, np.ones((1, 1))) for x, y in zip((copier, improver), states, strict=True)
    ]
    wanted = (0.75, 1.5) if kind == "continuous" else (0, 1)
    for action, value in zip(found, wanted, strict=True):
        np.testing.assert_allclose(action, value, atol=0.1)
    # The expectile 0.7 of a reward that is 1 in a quarter of the cases.
    value = improver.value(states[1].value.params, np.ones((1, 1)))
    assert value[0, 0] == pytest.approx(0.7 * 0.25 / (0.7 * 0.25 + 0.3 * 0.75), abs=0.1)


def test_cql_lowers_the_value_of_an_action_that_the_data_lack():
    env, data = spec("discrete"), bandit("discrete", np.random.default_rng(0))
    values = {"network": "mlp", "hidden_size": 16, "learning_rate": 0.01, "batch_size": 64}
    config = offline.CQLConfig(**values, conservative_weight=0.1)
    agent = offline.CQL(config, make_network(config, env))
    q = agent.q_values(trained(agent, env, data, 300).params, np.ones((1, 1)))[0]
    np.testing.assert_allclose(q[:2], [0, 1], atol=0.15)
    assert q[2] < -2


@pytest.mark.parametrize("seed", range(3))
def test_a_window_has_the_return_still_to_come_and_never_leaves_its_episode(seed):
    rng, memory = np.random.default_rng(seed), Windows(capacity=40, batch_size=200, length=4)
    first, reward = rng.random((50, 2)) < 0.25, rng.integers(-3, 4, (50, 2)).astype("f")
    first[0] = True
    seen = np.float32(np.arange(100).reshape(50, 2, 1))
    steps = TimeStep.transition(seen, reward)._replace(first=first, new_game=first)

    def add(state, step):
        return memory.record(
            memory.add(state, step), Decision(jnp.int32(step.observation[:, 0]))
        ), 0

    empty = memory.init(jax.tree.map(lambda x: x[0], steps))
    batch = jax.device_get(memory.sample(jax.lax.scan(add, empty, steps)[0], KEY)[0])
    assert batch.mask.sum() > 100
    for window in zip(*batch, strict=True):
        row, env = divmod(int(window[0][0, 0]), 2)
        begins = np.flatnonzero(first[:, env])
        start, ends = begins[begins <= row][-1], begins[begins > row]
        steps_left = ends[0] - 1 - row if len(ends) else 0
        assert window[4].tolist() == [at < steps_left for at in range(4)]
        for at in range(min(4, steps_left)):
            assert window[1][at] == seen[row + at, env, 0]
            assert window[2][at] == reward[row + at + 1 : ends[0], env].sum()
            assert window[3][at] == row + at - start


def test_the_transformer_acts_as_it_was_trained_also_after_its_window_has_moved():
    config = offline.DecisionTransformerConfig(window=3, width=8, layers=1, time_scale=5)
    agent, rng = offline.DecisionTransformer(config, spec("continuous")), np.random.default_rng(0)
    seen, taken, rewards = rng.random((3, 5, 1), "f") * 2
    params = jax.jit(agent.init)(KEY, seen).params
    carry, policy, chosen = agent.initial_carry(1), jax.jit(agent.policy), []
    for time in range(5):
        past = taken[time - 1][None] * (time > 0), rewards[time - 1] * (time > 0)
        context = Context(carry, np.array([time == 0]), *past)
        action, carry = policy(params, seen[time][None], context, np.float32([7]))
        chosen.append(action[0, 0])

    to_go = 7 - np.append(0, rewards.cumsum()[:-1])
    whole = Window(seen, taken, to_go, np.arange(5), np.ones(5, bool))
    batch = jax.tree.map(lambda x: np.stack([x[at : at + 3] for at in range(3)]), whole)
    outputs = jax.jit(agent._network.apply)(params, batch).reshape(3, 3)
    np.testing.assert_allclose(chosen, 1 + np.tanh([*outputs[0], *outputs[1:, 2]]), atol=1e-5)


def test_a_time_limit_bootstraps_and_a_termination_does_not():
    config, env = offline.CQLConfig(network="mlp", hidden_size=4), spec("discrete")
    training = OfflineTraining(offline.CQL(config, make_network(config, env)), env, capacity=5)
    first = np.array([True, False, True, False, True])
    steps = TimeStep.transition(
        np.float32([[0], [1], [2], [3], [0]]), np.ones(5), np.arange(5) == 1
    )
    state = training.store(training.init(KEY), steps._replace(first=first), np.zeros(5, int))
    batch: Transition = training.memory.sample(state.memory, KEY)[0]
    moves = np.stack([batch.observation[:, 0], batch.next_observation[:, 0], batch.discount], 1)
    np.testing.assert_allclose(np.unique(moves, axis=0), [[0, 1, 0], [2, 3, 0.99]])
