"""The examples that a researcher copies, each run from a folder outside the repository."""

import json
import shutil

import numpy as np
import pytest

from agents.settings import InputError
from experiments import evaluate, export
from experiments.runs import load_run, train
from tests.programs import ROOT

MAZE = "gymnasium:maze.py:Maze-v0"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def scored(capsys, *flags):
    capsys.readouterr()
    evaluate.main(["--run=run", "--episodes=5", *flags])
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(("name", "limit"), [("penalised", 50), ("ppo", 150), ("maze", 100)])
def test_an_example_is_short(name, limit):
    assert len((ROOT / f"examples/{name}.py").read_text().splitlines()) < limit


@pytest.mark.slow
@pytest.mark.ci
def test_the_penalty_pulls_values_down():
    flags = {"total_steps": 4000, "hidden_size": 16, "learning_starts": 200, "eval_episodes": 0}
    free, held = (
        train("penalised.py", penalty=x, workdir=f"run{x}", **flags).metrics[-1] for x in (0, 10)
    )
    assert held["mean_square_q"] < free["mean_square_q"] / 10


@pytest.mark.parametrize(
    ("steps", "score"), [(20_000, 150), pytest.param(None, 475, marks=pytest.mark.slow)]
)
def test_ppo_learns_cartpole_and_exports_its_own_policy(steps, score, capsys):
    from ai_edge_litert.interpreter import Interpreter

    run = train("ppo.py", total_steps=steps, workdir="run")
    # Random play scores about 22.
    assert scored(capsys, "--experiment=ppo.py")["mean_return"] > score
    export.main(["--run=run", "--experiment=ppo.py", "--output=ppo.tflite"])
    seen = np.random.default_rng(0).normal(0, 0.1, (50, 4)).astype(np.float32)
    action = Interpreter("ppo.tflite").get_signature_runner()(observation=seen)["action"]
    np.testing.assert_array_equal(action, run.policy(run.params, seen))
    assert set(action) == {0, 1}


@pytest.mark.slow
def test_the_stock_dqn_solves_the_maze_and_no_command_imports_it_unasked(capsys):
    import onnxruntime

    flags = {"total_steps": 6000, "epsilon_steps": 2000, "learning_starts": 500, "hidden_size": 32}
    run = train(
        "dqn",
        env=MAZE,
        env_args="size=3",
        workdir="run",
        target_period=200,
        learning_rate=3e-3,
        **flags,
    )
    assert run.config["env_args"] == "size=3"
    # From row 0, 1 or 2 the key is 2, 3 or 4 steps away, and the door 2 more.
    assert set(np.round(run.summary["eval_returns"], 2)) == {0.96, 0.95, 0.94}

    shutil.move("maze.py", "away.py")
    seen = {"position": [[0, 0]], "has_key": [0], "action_mask": [[0, 1, 1, 0]]}
    (q,) = load_run("run").q_values(run.params, seen)
    assert (q.argmax(), q[0], q[3]) == (1, -1e9, -1e9)
    for command, more in ((evaluate, []), (export, ["--output=a.onnx"])):
        with pytest.raises(InputError, match=f"imports no code.*--env={MAZE}"):
            command.main(["--run=run", *more])

    shutil.move("away.py", "maze.py")
    assert scored(capsys, f"--env={MAZE}", "--video=a.gif")["mean_return"] > 0.93
    with pytest.raises(InputError, match=r"The policy is for Discrete\(count=4"):
        scored(capsys, f"--env={MAZE}", "--env_args=size=5")
    export.main(["--run=run", f"--env={MAZE}", "--output=a.onnx"])
    inputs = {k: np.array(v, np.int8 if k == "action_mask" else np.int32) for k, v in seen.items()}
    exported, action = onnxruntime.InferenceSession("a.onnx").run(["q_values", "action"], inputs)
    np.testing.assert_allclose(exported[0], q, atol=1e-4)
    assert action.tolist() == [1]
