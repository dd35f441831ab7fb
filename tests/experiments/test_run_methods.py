"""Evaluating, filming, exporting and plotting a `Run` from Python."""

import json
import shutil

import imageio.v3 as imageio
import numpy as np
import onnxruntime
import pytest

from agents.dqn import DQN, DQNConfig, make_network
from agents.settings import InputError
from experiments import evaluate
from experiments.runs import Experiment, load_run, plot, train
from tests.programs import ROOT, TINY_KEYBOARD, metrics, summary

TINY = {"total_steps": 64, "hidden_size": 4, "eval_episodes": 0, "replay_capacity": 640}
SEEN = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported_values(run):
    assert run.export("a.onnx", overwrite=True) < 1e-4
    return onnxruntime.InferenceSession("a.onnx").run(None, {"input": SEEN})[0]


def test_a_run_plays_as_the_command_does_and_repeats_its_own_evaluation(cartpole_run, capsys):
    run = load_run(cartpole_run, "latest")
    assert run.evaluate(episodes=2, seed=0)["returns"] == summary(cartpole_run)["eval_returns"]
    evaluate.main([f"--run={cartpole_run}", "--checkpoint=latest", "--max_episode_steps=5"])
    played = run.evaluate(max_episode_steps=5)
    assert played == json.loads(capsys.readouterr().out)
    assert played["returns"] == [5] * 30


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_video_has_a_frame_for_each_step(cartpole_run, tmp_path):
    load_run(cartpole_run).evaluate(episodes=1, max_episode_steps=6, video=tmp_path / "a.mp4")
    assert len(imageio.imread("a.mp4", plugin="FFMPEG")) == 6


@pytest.mark.slow
def test_an_export_is_of_the_runs_own_seed_though_its_experiment_has_no_file():
    experiment = Experiment(
        "cell", config=DQNConfig(), make_agent=lambda c, env: DQN(c, make_network(c, env))
    )
    first = train(experiment, env="gymnax:CartPole-v1", num_seeds=2, workdir="run", **TINY)
    second = load_run("run", experiment=experiment, seed_index=1)
    values = [run.q_values(run.params, SEEN) for run in (first, second)]
    assert not np.allclose(*values, atol=1e-3)
    for run, wanted in zip((first, second), values, strict=True):
        np.testing.assert_allclose(exported_values(run), wanted, atol=1e-5)
    with pytest.raises(InputError, match=r"a\.onnx exists"):
        first.export("a.onnx")


def test_a_study_that_train_returns_exports_the_seed_that_is_asked_for(keyboard_run):
    flags = dict(flag[2:].split("=") for flag in TINY_KEYBOARD)
    study = train("option_keyboard", workdir=keyboard_run, **flags)
    study.export("a.onnx", seed_index=1)
    about = onnxruntime.InferenceSession("a.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(about["metadata.json"])["seed_index"] == 1


def test_an_environments_module_is_imported_only_if_the_caller_has_named_it():
    shutil.copy(ROOT / "examples/maze.py", ".")
    maze, short = "gymnasium:maze.py:Maze-v0", {"episodes": 1, "max_episode_steps": 1}
    assert train("dqn", env=maze, workdir="run", **TINY).evaluate(**short)["lengths"] == [1]
    with pytest.raises(InputError, match="imports no code"):
        load_run("run").evaluate(**short)
    assert load_run("run").evaluate(env=maze, **short)["lengths"] == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.evaluate(episode=1), "no episode for this run. Did you mean episodes"),
        (lambda run: run.evaluate(episodes=0), "--episodes must be at least 1"),
        (lambda run: run.evaluate(checkpoint="latest"), "Give it to load_run"),
        (lambda run: run.export("a.onnx", seed_index=1), "Give it to load_run"),
        (lambda run: run.export("a.onnx", "tflite"), "does not fit the name"),
        (lambda run: plot(run, against="hours"), "minutes, steps"),
        (lambda run: plot(), "Name one or more"),
    ],
)
def test_a_mistake_is_named(cartpole_run, call, message):
    with pytest.raises(InputError, match=message):
        call(load_run(cartpole_run))


def test_a_plot_has_the_logged_scores_and_gives_a_notebook_its_picture(cartpole_run):
    figure = plot(load_run(cartpole_run), against="steps", score="evaluation")
    logged = [[x["step"], x["eval_return"]] for x in metrics(cartpole_run) if "eval_return" in x]
    assert figure.axes[0].lines[0].get_xydata().tolist() == logged
    assert imageio.imread(figure._repr_png_()).shape[1] == figure.get_figwidth() * figure.dpi
