"""Agents that are written against the public protocol alone."""

import dataclasses
import json
import shutil
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from agents.agent import Agent, RecurrentAgent
from agents.replay import Memory, Replay, Rollouts, Trajectories
from agents.settings import Config, InputError
from agents.types import Context, Decision, Report
from experiments import formats
from experiments.runs import Experiment, train
from experiments.settings.commands import Evaluation, Opening
from tests.programs import outcome
from tests.worlds import CORRIDOR, CUE

SMALL = {"num_envs": 4, "total_steps": 400, "log_every": 100, "checkpoint_every": 200}
SMALL |= {"eval_episodes": 8}


class State(NamedTuple):
    params: Any


class Noted(NamedTuple):
    action: Any
    cell: Any


def experiment_of(agent, **defaults):
    return Experiment(
        "own", config=Config(), make_agent=lambda *_: agent, defaults=SMALL | defaults
    )


def resumed(experiment, run, folder):
    """A copy of `run` that has lost its end, and has been trained again from step 200."""
    shutil.copytree(run.path, folder)
    shutil.rmtree(folder / "checkpoints/400")
    (folder / "summary.json").unlink()
    return train(experiment, workdir=folder)


class Remembering(RecurrentAgent):
    """Its carry is the sum of what it has seen, and its table has the reward for each such sum."""

    def initial_carry(self, batch_size):
        return {"sum": jnp.zeros(batch_size, jnp.int32)}

    def init(self, key, observation):
        return State({"table": jnp.zeros((12, 2))})

    def memory(self):
        return Trajectories(length=7, epochs=1, batch_size=4)

    def act(self, state, key, observation, step, context):
        action = jax.random.randint(key, observation.shape, 0, 2)
        return Noted(action, context.action), {"sum": context.carry["sum"] + observation}

    def policy(self, params, observation, context):
        total = context.carry["sum"] + observation
        return params["table"][total].argmax(axis=1), {"sum": total}

    def update(self, state, key, batch, step):
        def unroll(total, inputs):
            total = jnp.where(inputs[0], 0, total) + inputs[1]
            return total, total

        sums = jax.lax.scan(unroll, batch.carry["sum"], (batch.first.T, batch.observation.T))[1].T
        taken = sums[:, :-1], batch.decision.action[:, :-1]
        table = state.params["table"].at[taken].max(batch.reward[:, 1:])
        agree = (batch.previous_action == batch.decision.cell).all()
        return State({"table": table}), Report({"actions_agree": agree.astype(float)})


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    experiment = experiment_of(Remembering(), env=CUE)
    return experiment, train(experiment, workdir=tmp_path_factory.mktemp("recurrent"))


def test_a_recurrent_agent_carries_a_cue_through_each_episode_and_no_further(recurrent):
    _, run = recurrent
    # At the last step the sum is the cue and three 2s. Only the cue's own action has been paid.
    expected = np.zeros((12, 2))
    expected[6, 0] = expected[7, 1] = 1
    np.testing.assert_array_equal(run.params["table"], expected)
    assert run.summary["eval_returns"] == [1] * 8
    assert run.metrics[-1]["actions_agree"] == 1
    context = Context({"sum": np.array([4, 5])}, *np.zeros((3, 2), int))
    action, carry = run.policy(run.params, np.array([2, 2]), context)
    assert (action.tolist(), carry["sum"].tolist()) == ([0, 1], [6, 7])


def test_a_recurrent_agent_resumes_exactly_in_mid_episode(recurrent, tmp_path):
    experiment = experiment_of(Remembering(), env=CUE, checkpoint_every=204)
    run = train(experiment, workdir=tmp_path / "whole")
    assert outcome(resumed(experiment, run, tmp_path / "run").path) == outcome(run.path)


def test_a_recurrent_policy_is_exported_with_its_carry(recurrent, tmp_path):
    import onnxruntime

    experiment, run = recurrent
    formats.export(experiment.model(Opening(run=run.path), "onnx", {}), "onnx", tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    inputs = {"observation": np.int32([2, 1]), "carry_0": np.int32([5, 5]), "first": [False, True]}
    inputs |= {"previous_action": np.int32([0, 0]), "previous_reward": np.float32([0, 0])}
    action, carry = session.run(["action", "next_carry_0"], inputs)
    assert (action.tolist(), carry.tolist()) == ([1, 0], [7, 1])


class Walker(Agent):
    """Always moves on. Its parameters count its updates."""

    def init(self, key, observation):
        return State([jnp.zeros(())])

    def memory(self):
        return Replay(capacity=50, batch_size=4, discount=1.0, update_period=4, extras=True)

    def act(self, state, key, observation, step):
        return Noted(jnp.ones_like(observation["cell"]), observation["cell"])

    def policy(self, params, observation):
        return jnp.ones_like(observation["cell"])

    def reward(self, observation, action, step):
        return 10.0 * observation["cell"] + step.observation["cell"]

    def update(self, state, key, batch, step):
        moves, decisions = batch
        cell = moves.observation["cell"]
        right = (decisions.cell == cell) & (moves.reward == 10 * cell + cell + 1)
        return State([state.params[0] + 1]), Report({"right": right.mean()})


def test_extras_and_an_own_reward_belong_to_their_transitions_and_scores_stay_raw(tmp_path):
    run = train(experiment_of(Walker(), env=CORRIDOR), workdir=tmp_path)
    assert run.params == [run.summary["updates"]] == [100]
    assert [line["right"] for line in run.metrics] == [1] * 4
    assert run.metrics[-1]["train_return"] == run.summary["eval_return"] == 1
    with pytest.raises(InputError, match="gives no q_values"):
        run.q_values(run.params, {"cell": [0], "action_mask": [[1, 1, 0]]})


class Priced(Walker):
    """A step costs its task's price, times the number of the cell that it reaches."""

    def tasks(self):
        return {"cheap": {"price": 1.0}, "dear": {"price": 3.0}}

    def policy(self, params, observation, price):
        return super().policy(params, observation)

    def task_reward(self, observation, action, step, price):
        return -price * step.observation["cell"]


def test_tasks_with_rewards_of_their_own_are_scored_by_those(tmp_path):
    experiment = experiment_of(Priced(), env=CORRIDOR)
    run = train(experiment, workdir=tmp_path / "run")
    assert run.summary["results"] == {"cheap": -6, "dear": -18}
    assert (run.summary["eval_return"], run.metrics[-1]["train_return"]) == (-12, 1)
    scores = experiment.score(Evaluation(run=run.path, episodes=2), {"w": "2"})
    assert scores["returns"] == [-12, -12]
    assert "task_reward" in scores["protocol"]["reward"]
    agent = Priced()
    agent.task_reward = lambda *_, price: price.sum()
    with pytest.raises(InputError, match=r"task_reward must be \[envs\], not \[\]"):
        train(experiment_of(agent, env=CORRIDOR), workdir=tmp_path / "other")


class Totals(Memory):
    """Keeps each environment's total reward."""

    def init(self, step, decision=None, carry=None):
        return jnp.zeros_like(step.reward)

    def add(self, state, step):
        return state + step.reward

    def record(self, state, decision, carry=None):
        return state

    def updates_due(self, rows, num_envs):
        return rows

    def batch(self, state, key, update, step):
        return (state, jax.random.uniform(key, state.shape)), None


class Counter(Walker):
    reward, memory = Agent.reward, Totals

    def update(self, state, key, batch, step):
        return State([batch[0].sum()]), Report({"noise": batch[1].mean()})


def test_a_memory_of_ones_own_gets_fresh_keys_and_is_saved(tmp_path):
    experiment = experiment_of(Counter(), env=CORRIDOR)
    run = train(experiment, workdir=tmp_path / "whole")
    # A game is a reset and three moves, so each of 4 environments has won 25.
    assert run.params == [100]
    assert run.metrics[-1]["noise"] == pytest.approx(0.5, abs=0.04)
    assert outcome(resumed(experiment, run, tmp_path / "run").path) == outcome(run.path)
    scores = experiment.score(Evaluation(run=run.path, episodes=2), {"max_episode_steps": "2"})
    assert json.loads(json.dumps(scores))["timeouts"] == 2


ROLLOUTS = Rollouts(length=4, epochs=1, batch_size=4, discount=1, lambda_=1)


@pytest.mark.parametrize(
    ("method", "function", "message"),
    [
        ("init", lambda *_: {"params": 0.0}, "NamedTuple with the field params"),
        ("memory", lambda: [], "must return one from agents.replay"),
        ("memory", lambda: ROLLOUTS, "Have `act` return a `value`"),
        ("memory", lambda: dataclasses.replace(ROLLOUTS, batch_size=5), "must divide the 16"),
        ("act", lambda *_: jnp.zeros(4, int), "NamedTuple with the field action"),
        ("act", lambda *_: Decision(jnp.zeros(4)), r"integer actions \[4\] .* float32 \[4\]"),
        ("act", lambda *_: Noted(jnp.zeros(4, int), 0.0), "batch axis first"),
        ("act", lambda *_: Noted(*jnp.full((2, 4), 3)), "chose action 3, .* has 0 to 2"),
        ("policy", lambda *_: jnp.zeros((3, 1), int), r"policy must give integer actions \[3\]"),
        ("update", lambda state, *_: (state, {}), r"must return \(state, Report"),
        ("update", lambda *_: (State([jnp.zeros(2)]), Report({})), r"state.params\[0\] goes from"),
        ("update", lambda s, *_: (s, Report({"x": jnp.zeros(2)})), "'x' must be one number"),
        ("update", lambda s, *_: (s, Report({"step": 1.0})), "logs 'step' itself"),
    ],
)
def test_a_mistake_in_an_agent_is_named(method, function, message, tmp_path):
    agent = Walker()
    setattr(agent, method, function)
    with pytest.raises(InputError, match=message):
        train(experiment_of(agent, env=CORRIDOR), workdir=tmp_path)


def test_something_that_is_no_agent_is_refused(tmp_path):
    with pytest.raises(InputError, match="make_agent must return an agent"):
        train(experiment_of(optax.adam(1)), workdir=tmp_path)
    assert not list(tmp_path.iterdir())
