"""The examples that extend DQN get all that a built-in agent has."""

import runpy
import shutil

import jax
import numpy as np
import pytest

from experiments.runs import train
from tests.programs import ROOT, outcome

FLAGS = {"total_steps": 160, "num_envs": 4, "learning_starts": 40, "batch_size": 8}
FLAGS |= {"hidden_size": 4, "replay_capacity": 100, "eval_episodes": 1, "checkpoint_every": 80}


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(("name", "moving"), [("rnd", "statistics"), ("batch_norm", "batch_stats")])
def test_it_resumes_exactly_starts_from_another_run_and_exports(name, moving, tmp_path):
    import onnxruntime

    file = ROOT / f"examples/{name}.py"
    assert len(file.read_text().splitlines()) < 70
    run = train(file, workdir=tmp_path / "whole", **FLAGS)
    assert all(x.any() and (x != 1).all() for x in jax.tree.leaves(run.params[moving]))

    shutil.copytree(run.path, tmp_path / "cut")
    shutil.rmtree(tmp_path / "cut/checkpoints/160")
    (tmp_path / "cut/summary.json").unlink()
    assert outcome(train(file, workdir=tmp_path / "cut", **FLAGS).path) == outcome(run.path)

    later = train(
        file, workdir=tmp_path / "later", init_from=run.path, seed=1, **FLAGS | {"total_steps": 4}
    )
    np.testing.assert_equal(later.params["params"], run.params["params"])
    assert name != "rnd" or later.params["statistics"]["count"] == 160 + 4

    run.export(tmp_path / "a.onnx")
    seen = np.random.default_rng(0).normal(0, 0.1, (1, 4)).astype(np.float32)
    exported = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"input": seen})[0]
    np.testing.assert_allclose(exported, run.q_values(run.params, seen), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rnd", "batch_norm"])
def test_it_learns_cartpole(name, tmp_path):
    run = train(
        ROOT / f"examples/{name}.py", total_steps=60_000, eval_every=10_000, workdir=tmp_path
    )
    # Random play scores about 22.
    assert run.summary["best_eval_return"] > 150


@pytest.mark.slow
@pytest.mark.ci
def test_pqn_learns_jumanjis_snake():
    pytest.importorskip("jumanji")
    with jax.numpy_rank_promotion("allow"):
        example = runpy.run_path(str(ROOT / "examples/jumanji_snake.py"), run_name="__main__")
    scores = example["metrics"]["train_return"]
    assert scores[-1] > 2 * scores[300]
