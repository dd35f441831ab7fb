"""Run folders as releases wrote them. Never write one again: add another for a new format.

Each archive holds a finished run, and `expected.npz`: observations, and the Q-values or successor
features that the release gave them.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from experiments import dqn_atari, dqn_cartpole, option_keyboard
from experiments.keyboards import load_keyboard
from experiments.runs import load_run
from tests.programs import metrics, summary

PROGRAMS = {"format1_dqn_cartpole": dqn_cartpole, "format1_pqn_pong": dqn_atari}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_stored_run_plays_as_it_did_and_goes_on(name, tmp_path, caplog):
    shutil.unpack_archive(Path(__file__).with_name(f"{name}.zip"), tmp_path)
    run, expected = load_run(tmp_path, "latest"), np.load(tmp_path / "expected.npz")
    q_values = run.q_values(run.params, expected["observations"])
    np.testing.assert_allclose(q_values, expected["q_values"], atol=1e-4)

    lines, updates = metrics(tmp_path), summary(tmp_path)["updates"]
    flags = [f"--config={tmp_path}/config.yaml", f"--workdir={tmp_path}"]
    PROGRAMS[name].main([*flags, f"--total_steps={run.step + 40}"])
    assert "damaged" not in caplog.text
    assert metrics(tmp_path)[:-1] == lines
    assert summary(tmp_path)["steps"] == run.step + 40
    assert summary(tmp_path)["updates"] > updates


def test_a_stored_study_gives_the_features_that_it_did_and_resumes(tmp_path, caplog):
    shutil.unpack_archive(Path(__file__).with_name("format1_keyboard.zip"), tmp_path)
    expected, before = np.load(tmp_path / "expected.npz"), summary(tmp_path)
    features = load_keyboard(tmp_path, seed_index=1).features(expected["observations"])
    np.testing.assert_allclose(features, expected["features"], atol=1e-5)

    (tmp_path / "summary.json").unlink()
    option_keyboard.main([f"--config={tmp_path}/config.yaml", f"--workdir={tmp_path}"])
    assert "damaged" not in caplog.text
    assert summary(tmp_path)["params_sha256"] == before["params_sha256"]
