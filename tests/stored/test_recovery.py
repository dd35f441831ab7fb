"""Folders of format 1 that are damaged, or that the release wrote under awkward paths.

`format1_awkward_paths.zip` has one run in `old [2024]/lr[1]` and the same in `back\\slash`, whose
arrays went to `back/slash`. The release could open neither.
"""

import contextlib
import shutil
from pathlib import Path

import pytest

from agents.settings import InputError
from experiments import dqn_cartpole
from experiments.storage import arrays
from experiments.storage.checked_files import Damaged
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.metrics import read_metrics
from experiments.storage.run_folder import RunFolder
from tests.programs import TINY_CARTPOLE, contents, metrics, summary

BRACKETS, BACKSLASH = "old [2024]/lr[1]", "back\\slash"


def unpack(name, folder):
    (archive,) = Path(__file__).parent.rglob(f"format1_{name}.zip")
    shutil.unpack_archive(archive, folder)
    return folder


@pytest.mark.parametrize("name", [BRACKETS, BACKSLASH])
def test_a_policy_under_an_awkward_path_is_read_and_nothing_is_written(tmp_path, name):
    run, before = unpack("awkward_paths", tmp_path) / name, contents(tmp_path)
    step, policy = Checkpoints(run).load_policy("latest")
    assert (step, arrays.sha256(policy)) == (800, summary(run)["params_sha256"])
    assert read_metrics(run)[-1]["step"] == RunFolder(run).finished_steps() == 800
    assert RunFolder(run).description() == {}
    assert contents(tmp_path) == before


def test_a_run_that_was_parted_from_its_arrays_says_how_to_find_them(tmp_path):
    run = (unpack("awkward_paths", tmp_path) / BACKSLASH).rename(tmp_path / "renamed")
    with pytest.raises(InputError, match="with a backslash, move it back there"):
        Checkpoints(run).load_policy()


def test_extending_a_run_brings_its_arrays_in_and_mixes_the_formats(tmp_path, caplog):
    run = unpack("awkward_paths", tmp_path) / BACKSLASH
    lines = metrics(run)
    dqn_cartpole.main([*TINY_CARTPOLE, "--total_steps=840", f"--workdir={run}"])
    shutil.rmtree(tmp_path / "back")
    run = run.rename(tmp_path / "[moved]")
    # Half of the replay is still in the release's segment.
    dqn_cartpole.main([*TINY_CARTPOLE, "--total_steps=880", f"--workdir={run}"])
    assert "damaged" not in caplog.text
    assert (metrics(run)[:-2], summary(run)["steps"]) == (lines, 880)
    assert Checkpoints(run).load_policy(400)[0] == 400


@pytest.mark.parametrize(
    ("archive", "name"), [("pqn_pong", ""), ("keyboard", ""), ("sweep_of_a_clone", "seed=1")]
)
def test_a_config_that_was_cut_is_named_as_damaged(tmp_path, archive, name):
    folder = RunFolder(unpack(archive, tmp_path) / name)
    whole = (folder.path / "config.yaml").read_bytes()
    ends = [at + 1 for at, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for end in (0, *ends, len(whole) - 2):
        (folder.path / "config.yaml").write_bytes(whole[:end])
        with pytest.raises(Damaged, match=r"config.yaml is damaged: it is cut short"):
            folder.stored_values()


def test_the_remedy_for_a_cut_config_works(tmp_path, capsys):
    run = unpack("awkward_paths", tmp_path) / BRACKETS
    command, config = [*TINY_CARTPOLE, "--total_steps=800", f"--workdir={run}"], run / "config.yaml"
    config.write_text("".join(config.read_text().splitlines(keepends=True)[:12]))
    with pytest.raises(InputError, match=r"--show_config > '.*config.yaml'"):
        dqn_cartpole.main(command)
    with config.open("w") as file, contextlib.redirect_stdout(file):
        dqn_cartpole.main([*command, "--show_config"])
    dqn_cartpole.main(command)
    assert "has finished" in capsys.readouterr().out


def test_lost_progress_never_makes_another_step_the_best(tmp_path):
    run = unpack("dqn_cartpole", tmp_path)
    for name in ("summary.json", "checkpoints/1200/progress.json"):
        (run / name).unlink()
    with pytest.raises(InputError, match=r"1200 is damaged: .*progress.json is missing"):
        Checkpoints(run).load_policy()
    # So it looks if the release was killed while it saved.
    shutil.rmtree(run / "checkpoints/1200/state")
    assert Checkpoints(run).load_policy("latest")[0] == 800


def test_a_line_without_a_step_is_named(tmp_path):
    with (unpack("keyboard", tmp_path) / "metrics.jsonl").open("a") as file:
        file.write('{"loss": 1}\n')
    with pytest.raises(Damaged, match="has no step in line 2"):
        read_metrics(tmp_path)
