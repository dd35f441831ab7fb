"""A whole training as a pure function."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents import specs
from agents.agent import Agent
from agents.dqn import DQN, PQN, DQNConfig, PQNConfig, make_network
from agents.observations import EnvSpec, Integers
from agents.replay import Replay
from agents.settings import InputError
from agents.training import Training
from agents.types import Decision, Report, TimeStep
from agents.update_schedule import UpdateRule, UpdateSchedule
from envs.catalog import find
from envs.scavenger import Scavenger
from experiments.runs import load_run, train

KEY = jax.random.key(0)
TABLE = lambda *_: jnp.zeros((4, 2)), lambda q, cell: q[cell]
QUICK = {"batch_size": 16, "discount": 0.5, "epsilon_end": 1, "learning_starts": 8}


class Line:
    """Action 1 moves on. The third move pays 1 and ends, and the fourth step is cut off."""

    def spec(self):
        return EnvSpec(observation=Integers(4), num_actions=2, name="Line")

    def reset(self, key):
        return (0, 0), TimeStep.restart(0)

    def step(self, state, action, key):
        cell, time = state[0] + action, state[1] + 1
        return (cell, time), TimeStep.transition(cell, cell == 3, cell == 3, time == 4)


def run(training, key=KEY, rows=400):
    return jax.lax.scan(lambda state, _: training.step(state), training.init(key), length=rows)


def test_a_table_learns_the_optimal_values_of_a_users_environment():
    config = DQNConfig(**QUICK, update_period=2, target_period=40, replay_capacity=500)
    training = Training(DQN(config, TABLE, optimizer=optax.sgd(1)), Line(), num_envs=4)
    state, metrics = jax.jit(lambda: run(training))()
    np.testing.assert_allclose(
        state.agent.params[:3], 0.5 ** np.arange(3, -1, -1)[[[0, 1], [1, 2], [2, 3]]], atol=0.01
    )
    assert (state.step, state.updates, state.agent.updates) == (1600, 796, 796)
    # Three of at most four random actions move on 5 times in 16.
    assert np.isnan(metrics["train_return"][0])
    assert np.mean(metrics["train_return"][100:]) == pytest.approx(5 / 16, abs=0.06)


@pytest.mark.long
def test_seeds_under_vmap_learn_what_the_command_does(tmp_path):
    flags = {"hidden_size": 8, "batch_size": 8, "learning_starts": 40, "replay_capacity": 100}
    name = "gymnax:CartPole-v1"
    train(
        "dqn",
        env=name,
        seed=3,
        num_envs=4,
        total_steps=160,
        workdir=tmp_path,
        eval_episodes=0,
        **flags,
    )
    stored, env = load_run(tmp_path), find(name).pure()
    config = stored.agent.config
    training = Training(DQN(config, make_network(config, env.spec())), env, num_envs=4)
    keys = jax.vmap(jax.random.key)(np.array([3, 4]))
    params = jax.jit(jax.vmap(lambda key: run(training, key, 40)[0].agent.params))(keys)
    for ours, theirs in zip(jax.tree.leaves(params), jax.tree.leaves(stored.params), strict=True):
        np.testing.assert_allclose(ours[0], theirs, atol=1e-4)
    assert any(np.abs(x[0] - x[1]).max() > 0.01 for x in jax.tree.leaves(params))


def test_act_and_learn_take_environments_that_the_caller_steps():
    env, config = (
        find("CartPole-v1"),
        DQNConfig(network="mlp", hidden_size=4, replay_ratio=2.5, **QUICK, replay_capacity=64),
    )
    training = Training(DQN(config, make_network(config, 2)), env.spec(), num_envs=2)
    act, learn, envs = jax.jit(training.act), jax.jit(training.learn), env.make([0, 1])
    state, time_step, made = jax.jit(training.init)(KEY), envs.reset(), []
    for _ in range(7):
        state, action = act(state, time_step)
        time_step, (state, metrics) = envs.step(np.asarray(action)), learn(state)
        made.append(int(state.agent.updates))
    assert made == [0, 0, 0, 0, 5, 10, 15]
    assert metrics.keys() == {"epsilon", "learning_rate", "loss", "q"}
    with pytest.raises(InputError, match="step needs a DeviceEnv"):
        training.step(state)
    with pytest.raises(InputError, match="runs on the host"):
        env.pure()


def test_scavenger_is_a_device_environment():
    env = Scavenger(arena_size=3, num_objects=3, max_steps=20)
    config = PQNConfig(network="mlp", hidden_size=4, rollout_length=4, batch_size=8)
    training = Training(PQN(config, make_network(config, env.spec())), env, num_envs=2)
    state, metrics = jax.jit(lambda: run(training, rows=43))()
    # Each episode is a reset step and 20 actions, which on four cells find nearly every object.
    assert (state.env.finished, state.env.actions_played) == (4, 80)
    assert 2 < metrics["train_return"][-1] <= 3


class State(NamedTuple):
    params: Any
    seen: Any


class Dial:
    """One step, which pays the sum of the action. Its observation is 1 at first."""

    def __init__(self, action):
        self.action = action

    def spec(self):
        return EnvSpec(observation=specs.Array(()), action=self.action, name="Dial")

    def reset(self, key):
        return (), TimeStep.restart(1.0)

    def step(self, state, action, key):
        return (), TimeStep.transition(0.0, action.sum(), terminated=True)


class Fixed(Agent):
    """Its parameters become the action and the reward of its batch."""

    def __init__(self, action):
        self.action = jnp.asarray(action)

    def init(self, key, observation):
        return State((jnp.zeros_like(self.action), jnp.zeros(())), jnp.zeros(()))

    def memory(self):
        return Replay(capacity=8, batch_size=1, discount=1)

    def observe(self, state, time_step):
        return state._replace(seen=state.seen + time_step.observation.sum())

    def act(self, state, key, observation, step):
        return Decision(self.policy(None, observation))

    def policy(self, params, observation):
        return jnp.tile(self.action, (len(observation), 1))

    def update(self, state, key, batch, step):
        return state._replace(params=(batch.action[0], batch.reward[0])), Report({})


@pytest.mark.parametrize(
    ("spec", "action", "reward"),
    [(specs.Bounded((2,), -1, 1), [0.7, -1.6], -0.3), (specs.MultiDiscrete((2, 5)), [1, 4], 5)],
)
def test_an_action_is_stored_as_it_was_chosen_and_sent_within_its_bounds(spec, action, reward):
    state, _ = jax.jit(lambda: run(Training(Fixed(action), Dial(spec), num_envs=3), rows=4))()
    np.testing.assert_allclose(state.agent.params[0], action)
    assert (state.agent.params[1], state.agent.seen) == (pytest.approx(reward), 6)
    state.env.faults.check(Dial(spec).spec())


@pytest.mark.parametrize(
    ("spec", "action", "message"),
    [
        (specs.Bounded((2,), -1, 1), [0, np.nan], "is not finite"),
        (specs.MultiDiscrete((2, 5)), [2, 4], r"action \[2 4\], .* from 0 to \[1 4\]"),
        (specs.Bounded((3,), -1, 1), [0.0, 0.0], r"float actions \[3, 3\]"),
    ],
)
def test_an_action_that_its_spec_does_not_allow_is_named(spec, action, message):
    with pytest.raises(InputError, match=message):
        run(Training(Fixed(action), Dial(spec)), rows=1)[0].env.faults.check(Dial(spec).spec())


def test_a_time_step_that_is_not_as_the_spec_says_is_named():
    env = Dial(specs.Bounded((1,), -1, 1))
    env.reset = lambda key: ((), TimeStep.restart(jnp.ones(2)))
    with pytest.raises(InputError, match=r"observation=\(\).* They give .*observation=\(2,\)"):
        Training(Fixed([0.0]), env).init(KEY)


@pytest.mark.parametrize("seed", range(5))
def test_a_schedule_counts_the_same_in_int32_and_each_update_has_the_step_that_made_it_due(seed):
    rng = np.random.default_rng(seed)
    updates, steps, start = rng.integers(1, [40, 5000, 100]).tolist()
    schedule = UpdateSchedule(updates=updates, steps=steps + updates, start=start)
    at = rng.integers(2**31 - 2**20, size=50)
    due = np.array([max(step - start, 0) * updates // (steps + updates) for step in at.tolist()])
    np.testing.assert_array_equal(jax.jit(schedule.due)(np.int32(at)), due)
    first = np.asarray(jax.jit(schedule.step_of)(np.int32(due - 1), 0)).tolist()
    assert [
        (schedule.due(x - 1) < n <= schedule.due(x)) for x, n in zip(first, due, strict=True)
    ] == [True] * 50


def test_a_rule_in_plain_python_runs_under_jit():
    rule = UpdateRule(rule=lambda rows, envs: max(0, rows - 3) if envs == 2 else -1, num_envs=2)
    assert [rule.due(10), jax.jit(rule.due)(10), jax.jit(rule.due)(2)] == [2, 2, 0]


@pytest.mark.parametrize("count", [0, np.int32(0), 5, np.int32(5)])
def test_a_fresh_state_can_be_donated_and_learn_makes_as_many_updates_as_it_is_told(count):
    config = DQNConfig(**QUICK | {"learning_starts": 99}, prioritized=True, replay_capacity=64)
    training = Training(DQN(config, TABLE), Line(), num_envs=4)
    state, step = training.init(KEY), jax.jit(training.step, donate_argnums=0)
    for _ in range(3):
        state, _ = step(state)
    after, _ = training.learn(state, count)
    assert after.updates == after.agent.updates == count
    assert np.array_equal(after.memory.priorities[0], state.memory.priorities[0]) == (count == 0)
