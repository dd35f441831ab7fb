import shutil

import numpy as np
import pytest

from agents.settings import InputError
from experiments import option_keyboard
from experiments.formats import figures
from experiments.keyboards import load_keyboard
from tests.programs import TINY_ARENA, TINY_KEYBOARD, contents, metrics, outcome, summary

# A free area of 3 × 3 holds two objects of each kind on average, and ten steps reach them all.
TASK = [*TINY_ARENA, "--max_episode_steps=10", "--eval_episodes=200", "--num_seeds=2"]


def study(name, folder, *flags):
    option_keyboard.main([f"--study={name}", *flags, f"--workdir={folder}"])
    assert (folder / "figure.png").read_bytes().startswith(b"\x89PNG")
    return summary(folder)


def test_each_base_policy_takes_what_it_wants(keyboard_run):
    curves = summary(keyboard_run)["figure"]["curves"]
    assert curves["kind_0"]["x"] == ["1: 1,0", "2: 0,1", "3: 1,-1", "4: -1,1", "5: 1,1"]
    first, second = (np.array(curves[f"kind_{kind}"]["mean"]) for kind in (0, 1))
    assert min(first[[0, 2, 4]].min(), second[[1, 3, 4]].min()) > 1.3
    assert max(first[3], second[2]) < 0.5
    # The seeds differ.
    assert max(curves["kind_0"]["half_width"]) > 0


def test_a_study_goes_on_from_a_checkpoint_as_if_left_alone(keyboard_run, tmp_path):
    run = shutil.copytree(keyboard_run, tmp_path / "run")
    shutil.rmtree(run / f"checkpoints/{summary(run)['steps']}")
    (run / "summary.json").unlink()
    with pytest.raises(InputError, match="has not finished"):
        study("basis", tmp_path / "other", *TASK, f"--keyboard={run}")
    option_keyboard.main([*TINY_KEYBOARD, f"--workdir={run}"])
    assert outcome(run) == outcome(keyboard_run)
    assert summary(run)["figure"] == summary(keyboard_run)["figure"]


def test_a_saved_keyboard_solves_a_new_task_at_once(keyboard_run, tmp_path):
    flags = [f"--keyboard={keyboard_run}", "--w=(-2, 1)", "--episodes=600", "--learning_rate=3e-3"]
    found = study("transfer", tmp_path, *TASK, *flags, "--regression_episodes=300")
    assert found["results"].keys() == {"gpi_true_w", "regressed_w", "q_learning"}
    assert min(found["results"].values()) > 0.8
    curve = found["figure"]["curves"]["q_learning"]
    assert curve["x"] == [1, 2, 3, 5, 7, 10, 20, 30, 50, 70, 100, 200, 300, 500, 600]
    assert curve["mean"][0] < 0
    assert found["updates"] == 300 + 600
    np.testing.assert_allclose(found["regressed_w"]["regressed_w"], [[-2, 1]] * 2, atol=0.3)
    assert "q_learning_return" in metrics(tmp_path)[-1]


@pytest.mark.slow
def test_a_larger_basis_does_better(keyboard_run, tmp_path):
    results = study("basis", tmp_path, *TASK, f"--keyboard={keyboard_run}")["results"]
    assert list(results) == [f"policies_{name}" for name in (4, 42, 425, 4251, 42513)]
    assert results["policies_42513"] > results["policies_4"] + 0.3


def test_coverage_scores_each_direction_by_its_own_rewards(keyboard_run, tmp_path):
    source = shutil.copytree(keyboard_run, tmp_path / "source")
    found = study("coverage", tmp_path / "run", *TASK, f"--keyboard={source}")
    curve = found["figure"]["curves"]["policies_5"]
    at = dict(zip(curve["x"], curve["mean"], strict=True))
    # At 45° each of the four objects is worth a half.
    assert 1.7 < at[45] <= 2
    assert at[-75] < at[0]
    assert found["results"]["policies_5"] == at[135]

    shutil.rmtree(source)
    load_keyboard(keyboard_run).save(source)
    with pytest.raises(InputError, match="source has changed since the run"):
        study("coverage", tmp_path / "run", *TASK, f"--keyboard={source}")


@pytest.mark.slow
def test_a_player_learns_the_balanced_task(keyboard_run, tmp_path):
    flags = [f"--keyboard={keyboard_run}", "--episodes=1500", "--learning_rate=3e-3"]
    found = study("player", tmp_path, *TASK, *flags, "--call_and_return")
    assert found["results"].keys() == {"keyboard", "q_learning"}
    assert found["results"]["keyboard"] > found["figure"]["curves"]["fixed_w"]["mean"][0] + 0.2


@pytest.mark.slow
def test_a_learned_phi_is_saved_and_serves_as_the_true_one_does(keyboard_run, tmp_path):
    flags = [*TINY_ARENA, "--phi_updates=3010", "--phi_steps=10"]
    errors = study("phi", tmp_path / "phi", *flags)["figure"]["curves"]["phi"]["mean"]
    assert errors[-1] < errors[0] / 20
    assert summary(tmp_path / "phi")["updates"] == 3010
    flags = [f"--phi={tmp_path}/phi", f"--keyboard={keyboard_run}", "--keyboard_episodes=1500"]
    flags += ["--keyboard_steps=10", "--learning_rate=3e-3"]
    results = study("learned_phi", tmp_path / "both", *TASK, *flags)["results"]
    assert results.keys() == {"true_phi", "learned_phi_2"}
    assert min(results.values()) > 0.8


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--study=transfr", "--study cannot be 'transfr'. Did you mean transfer"),
        ("--study=transfer --w=1,0,1 --show_config", "each of the 2 cumulants"),
        ("--study=basis --w=1", "each of the 2 cumulants"),
        ("--policy_weights=1,0,0", "policy_weights needs a weight for each of the 2"),
        ("--study=phi --num_channels=3", "phi_tasks needs a weight for each of the 3"),
        ("--study=phi --phi_width=2,3", "Give one --phi_width"),
        ("--study=transfer --episodes=1e9", "fewer episodes"),
        ("--study=transfer --keyboard=nowhere", "--keyboard: nowhere is no run folder"),
        ("--num_objects=100", "99 free cells"),
        ("--study=phi --w=1,1", "--w has no meaning for --study=phi"),
        ("--study=transfer --keyboard=RUN", "another arena: arena_size is 4 there and 11 here"),
        ("--study=basis --keyboard=RUN ARENA --noegocentric", "egocentric is True there"),
        ("--study=basis --keyboard=RUN ARENA --num_seeds=3", "has 2 seeds"),
        ("--phi=RUN ARENA", "holds no phi. It has keyboard"),
        ("--arena_size=64 --hidden_sizes=4096 --num_seeds=1000", "GB is free"),
        ("--study=atari --tasks=1,-1", "each of the 3 cumulants"),
        ("--study=atari --num_envs=2", "leaves a base policy without an environment"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(keyboard_run, tmp_path, flags, message):
    flags = flags.replace("ARENA", " ".join(TINY_ARENA)).replace("RUN", str(keyboard_run))
    with pytest.raises(InputError, match=message):
        option_keyboard.main([*flags.split(), f"--workdir={tmp_path}"])
    assert not contents(tmp_path)


def test_a_file_names_its_study_and_writes_weights_as_lists(tmp_path, capsys):
    (tmp_path / "a.yaml").write_text("study: Transfer\nw: [2, -1]\nhidden_sizes: 8")
    option_keyboard.main([f"--config={tmp_path}/a.yaml", "--show_config"])
    shown = capsys.readouterr().out
    assert {"preset: transfer", "w: 2,-1", "hidden_sizes: '8'"} <= set(shown.splitlines())
    (tmp_path / "a.yaml").write_text(shown)
    option_keyboard.main([f"--config={tmp_path}/a.yaml", "--study=transfer", "--show_config"])
    assert capsys.readouterr().out == shown


def test_a_band_is_students_interval():
    curve = figures.curve([1], np.array([[1.0], [2.0], [6.0]]))
    # The standard deviation is √7, and t is 4.303 with two degrees of freedom.
    assert curve["mean"] == [3]
    assert curve["half_width"] == pytest.approx([4.303 * (7 / 3) ** 0.5], rel=1e-3)
