import json
import shutil

import jax
import numpy as np
import pytest

from agents.recurrent import RecurrentPQN
from agents.settings import InputError
from agents.training import Training
from experiments import dqn, dqn_atari, evaluate, export
from experiments.recipes.dqn import presets
from experiments.recipes.dqn.programs import make_agent
from experiments.runs import train
from tests.programs import ROOT, outcome
from tests.worlds import CUE

HIDDEN = f"gymnax:{ROOT}/examples/hidden_velocity.py:HiddenVelocity-v0"
TINY = {"num_envs": 4, "total_steps": 400, "log_every": 100, "checkpoint_every": 204}
TINY |= {"eval_episodes": 4, "hidden_size": 4}
R2D2 = {"preset": "r2d2", "sequence_length": 8, "burn_in": 2, "batch_size": 4, "update_period": 16}
R2D2 |= {"replay_capacity": 80, "learning_starts": 40, "target_period": 64, "n_step": 3}
PQN = {"preset": "pqn_vectors", "recurrent": True, "rollout_length": 8, "batch_size": 16}
# One on the host, and one on the device. Both are stopped within an episode and a sequence.
RUNS = {"r2d2": R2D2 | {"env": CUE}, "pqn": PQN | {"env": HIDDEN}}


@pytest.fixture(scope="module", params=RUNS)
def trained(request, tmp_path_factory):
    flags = TINY | RUNS[request.param]
    return flags, train("dqn", **flags, workdir=tmp_path_factory.mktemp(request.param))


def test_a_run_resumes_exactly(trained, tmp_path):
    flags, run = trained
    shutil.copytree(run.path, copy := tmp_path / "run")
    shutil.rmtree(copy / "checkpoints/400")
    (copy / "summary.json").unlink()
    assert outcome(train("dqn", **flags, workdir=copy).path) == outcome(run.path)


def test_evaluate_repeats_the_runs_own_score(trained, capsys):
    flags, run = trained
    evaluate.main([f"--run={run.path}", f"--env={flags['env']}", "--episodes=4", "--seed=0"])
    assert json.loads(capsys.readouterr().out)["returns"] == run.summary["eval_returns"]


def test_an_exported_policy_carries_its_state_from_call_to_call(trained, tmp_path):
    import onnxruntime

    flags, run = trained
    export.main([f"--run={run.path}", f"--env={flags['env']}", f"--output={tmp_path}/a.onnx"])
    session, policy = onnxruntime.InferenceSession(tmp_path / "a.onnx"), jax.jit(run.q_values)
    seen = np.int32([2]) if flags["env"] == CUE else np.float32([[0.5, -0.1]])
    carry, action, reward = run.agent.initial_carry(1), np.int32([1]), np.float32([0.5])
    names = ["q_values", *(f"next_carry_{index}" for index in range(len(carry)))]
    state, results = [np.float32(x + 9) for x in carry], []
    for first in np.array([[True], [False], [False], [True]]):
        inputs = {f"carry_{index}": x for index, x in enumerate(state)}
        inputs |= {"first": first, "previous_action": action, "previous_reward": reward}
        q, *state = session.run(names, inputs | {"observation": seen})
        wanted, carry = policy(run.params, seen, run.agent.context(carry, first, action, reward))
        np.testing.assert_allclose(q, wanted, atol=1e-5)
        results.append(q.tolist())
    assert results[3] == results[0] != results[1] != results[2]


@pytest.mark.parametrize(
    ("preset", "env"),
    [("pqn", "Pong"), ("pqn_minatar", "gymnax:Breakout-MinAtar"), ("pqn_vectors", "Acrobot-v1")],
)
def test_each_pqn_preset_can_be_recurrent(preset, env):
    flags = f"--preset={preset}", f"--env={env}", "--recurrent", "--subtract_background"
    settings = dqn.PROGRAM.parse_flags(flags).settings
    agent, spec = make_agent(settings.agent_config(), settings.spec()), settings.spec()
    batch = Training(agent, spec).shapes.batch
    assert isinstance(agent, RecurrentPQN)
    assert batch.reward.shape == (128 // 32, 32 + 1)


def test_r2d2_is_acmes_on_atari_and_small_elsewhere():
    def values(program, *flags):
        return program.PROGRAM.parse_flags(flags).settings

    assert values(dqn, "--preset=r2d2").flat() == values(dqn_atari, "--preset=r2d2").flat()
    small = (values(dqn, f"--preset={x}", "--env=Acrobot-v1") for x in ("r2d2", "r2d2_vectors"))
    assert next(small).flat() == next(small).flat()
    settings = presets.ATARI["r2d2"]
    replay = make_agent(settings.agent_config(), settings.spec()).memory()
    assert (replay.length, replay.period, replay.anneal_steps) == (8 + 40, 20, 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("r2d2 --replay_capacity=3000", "--sequence_length=48 is longer than the replay"),
        ("r2d2 --burn_in=48", "--burn_in=48 leaves nothing to learn from in --sequence_length=48"),
        ("r2d2 --sequence_period=41", "--sequence_period=41 is more than the 40 steps"),
        ("r2d2 --n_step=41", "--n_step=41 is more than the 40 steps"),
        ("r2d2 --noisy", "--noisy does not combine with R2D2"),
        ("r2d2 --c51", "--c51 has no meaning for --preset=r2d2"),
        ("pqn --recurrent --augment", "--augment does not combine with --recurrent"),
        ("pqn --recurrent --batch_size=16", "--batch_size=16 a multiple of --rollout_length=32"),
        ("dqn --recurrent", "--recurrent has no meaning for --preset=dqn.* one of pqn, r2d2"),
    ],
)
def test_settings_that_cannot_combine_are_refused_before_any_work(flags, message):
    with pytest.raises(InputError, match=message):
        dqn_atari.PROGRAM.parse_flags(f"--preset={flags}".split())


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["r2d2", "pqn_recurrent"])
@pytest.mark.parametrize(
    ("task", "success"),
    [
        ({"env": "gymnax:MemoryChain", "env_args": "memory_length=20", "total_steps": 1e5}, 0.9),
        ({"env": HIDDEN}, 400),
    ],
)
def test_a_task_that_needs_memory_is_solved_with_it_alone(preset, task, success, tmp_path):
    def successes(recurrent):
        flags = {"preset": preset, "recurrent": recurrent, "num_seeds": 5, **task}
        run = train("dqn", **flags, workdir=tmp_path / str(recurrent))
        return sum(score >= success for score in run.summary["seed_returns"])

    assert successes(True) >= 4
    assert successes(False) == 0
