"""Run folders as releases wrote them. Never write one again: add another for a new format.

Each archive holds a finished run, and `expected.npz`: observations, and the Q-values, successor
features or logits that the release gave them.
"""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from experiments import dqn_atari, dqn_cartpole, option_keyboard, sequence_policy
from experiments.keyboards import load_keyboard
from experiments.policies import load_policy
from experiments.recipes.sequence.policy import Actor
from experiments.runs import load_run, train
from launch import sweep
from tests.programs import ROOT, contents, launch, metrics, summary

pytestmark = pytest.mark.long

PROGRAMS = {"format1_dqn_cartpole": dqn_cartpole, "format1_pqn_pong": dqn_atari}


def unpack(name, folder):
    shutil.unpack_archive(Path(__file__).with_name(f"{name}.zip"), folder)
    return np.load(folder / "expected.npz")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_stored_run_plays_as_it_did_and_goes_on(name, tmp_path, caplog):
    expected, run = unpack(name, tmp_path), load_run(tmp_path, "latest")
    q_values = run.q_values(run.params, expected["observations"])
    np.testing.assert_allclose(q_values, expected["q_values"], atol=1e-4)

    lines, updates = metrics(tmp_path), summary(tmp_path)["updates"]
    flags = [f"--config={tmp_path}/config.yaml", f"--workdir={tmp_path}"]
    PROGRAMS[name].main([*flags, f"--total_steps={run.step + 40}"])
    assert "damaged" not in caplog.text
    assert metrics(tmp_path)[:-1] == lines
    assert summary(tmp_path)["steps"] == run.step + 40
    assert summary(tmp_path)["updates"] > updates
    assert summary(tmp_path)["inexact_resumes"] == []


def test_a_stored_study_gives_the_features_that_it_did_and_resumes(tmp_path, caplog):
    expected, before = unpack("format1_keyboard", tmp_path), summary(tmp_path)
    features = load_keyboard(tmp_path, seed_index=1).features(expected["observations"])
    np.testing.assert_allclose(features, expected["features"], atol=1e-5)

    (tmp_path / "summary.json").unlink()
    option_keyboard.main([f"--config={tmp_path}/config.yaml", f"--workdir={tmp_path}"])
    assert "damaged" not in caplog.text
    assert summary(tmp_path)["params_sha256"] == before["params_sha256"]


def test_a_stored_sweep_has_its_status_and_its_sequence_policy_its_logits(tmp_path, capsys):
    expected, policy = (
        unpack("format1_sweep_of_a_clone", tmp_path),
        load_policy(tmp_path / "seed=1"),
    )
    logits = jax.jit(policy.agent.logits)(policy.params, {"image": expected["observations"]})
    np.testing.assert_allclose(logits, expected["logits"], atol=1e-4)

    sweep.main([f"--workdir={tmp_path}", "--status"])
    assert capsys.readouterr().out.split()[:2] == ["seed=1", "finished"]


def test_a_stored_sequence_policy_goes_on_with_its_recordings(tmp_path, monkeypatch, caplog):
    unpack("format1_sweep_of_a_clone", tmp_path)
    unpack("format1_pqn_pong", tmp_path / "teacher")
    monkeypatch.chdir(tmp_path)
    run = tmp_path / "seed=1"
    lines, recordings = metrics(run), contents(run / "episodes")
    sequence_policy.main([f"--config={run}/config.yaml", f"--workdir={run}", "--total_steps=144"])
    assert "damaged" not in caplog.text
    assert metrics(run)[:-1] == lines
    assert contents(run / "episodes") == recordings
    assert summary(run)["updates"] == 12


def test_a_stored_policy_of_two_processes_loads_in_one(tmp_path):
    expected, run = unpack("format1_two_processes", tmp_path), load_run(tmp_path)
    q_values = run.q_values(run.params, expected["observations"])
    np.testing.assert_allclose(q_values, expected["q_values"], atol=1e-4)


def test_a_stored_run_of_two_processes_goes_on(tmp_path):
    unpack("format1_two_processes", tmp_path)
    lines = metrics(tmp_path)
    flags = [f"--config={tmp_path}/config.yaml", f"--workdir={tmp_path}", "--total_steps=440"]
    with launch("processes", "--num_processes=2", "--", "dqn_cartpole", *flags) as process:
        said = process.communicate()[1]
    assert process.returncode == 0, said
    assert "damaged" not in said
    assert metrics(tmp_path)[:-1] == lines
    assert summary(tmp_path)["steps"] == 440


def test_a_stored_rlds_run_keeps_its_keys_its_bounds_and_its_datas_order(tmp_path, monkeypatch):
    """Its data have outliers, an embedding of zeros and two encodings, and fill three pools."""
    expected = unpack("format1_rlds", tmp_path)
    monkeypatch.chdir(tmp_path)
    policy = load_policy("run")
    seen = {name: expected[name] for name in ("image", "natural_language_embedding")}
    for name, action in Actor(policy, 3)(seen, first=True).items():
        np.testing.assert_allclose(action, expected[name], rtol=1e-5)

    sequence_policy.main(["--config=run/config.yaml", "--workdir=run", "--total_steps=240"])
    assert load_policy("run").interface == policy.interface
    losses = [line["loss"] for line in metrics(tmp_path / "run")]
    np.testing.assert_allclose(losses, expected["losses"], rtol=1e-4)


FORMAT_2 = {
    "dqn_cartpole": "dqn_cartpole",
    "r2d2": "dqn",
    "gymnax_seeds": "dqn",
    "gymnax_pqn": "dqn",
    "own_ppo": ROOT / "examples/ppo.py",
    "keyboard_atari": "option_keyboard",
}


@pytest.mark.parametrize(("name", "experiment"), FORMAT_2.items())
def test_a_run_of_format_2_acts_as_it_did_and_goes_on(name, experiment, tmp_path, caplog):
    """`extended` has the parameters that the release reached 40 steps later."""
    expected = unpack(f"format2_{name}", tmp_path)
    run, lines = load_run(tmp_path, "latest", experiment=experiment), metrics(tmp_path)
    for output, function in (("actions", run.policy), ("q_values", run.q_values)):
        if output in expected:
            got = function(run.params, expected["observations"])
            np.testing.assert_allclose(got, expected[output], atol=1e-4)

    train(experiment, config=tmp_path / "config.yaml", workdir=tmp_path, total_steps=280)
    assert "damaged" not in caplog.text
    assert metrics(tmp_path)[: len(lines)] == lines
    assert "actions" not in metrics(tmp_path)[-1]
    assert (summary(tmp_path)["steps"], summary(tmp_path)["inexact_resumes"]) == (280, [])
    later = jax.tree.leaves(load_run(tmp_path, "latest", experiment=experiment).params)
    # On the device, later episodes begin from other random numbers than in format 2.
    if name == "own_ppo":
        got = np.concatenate([np.ravel(x) for x in later])
        np.testing.assert_allclose(got, expected["extended"], atol=1e-4)


def test_an_interrupted_run_of_format_2_keeps_the_algorithm_that_its_length_chose(tmp_path):
    expected, run = unpack("format2_fast_pong", tmp_path), load_run(tmp_path, "latest")
    q_values = run.q_values(run.params, expected["observations"])
    np.testing.assert_allclose(q_values, expected["q_values"], atol=1e-4)
    run = train("dqn_atari", config=tmp_path / "config.yaml", workdir=tmp_path, total_steps=280)
    assert (run.step, run.config["munchausen"], run.summary["inexact_resumes"]) == (280, 0.9, [])
