import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

from agents.settings import InputError
from experiments.settings.entry import RunError
from experiments.storage import arrays, checksums, orbax_folders, paths
from experiments.storage.checked_files import Damaged
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.outputs import drafted
from experiments.storage.progress import Progress
from experiments.storage.run_folder import saved_steps
from tests.experiments.storage.toy_run import Counter, edit, flip, train
from tests.programs import contents


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("toy") / "run")


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def resumed(run):
    task = Counter()
    Checkpoints(run).restore(task)
    assert task.written == {row: row for row in task.held()}
    return task.step


def loaded(run, which="best"):
    step, policy = Checkpoints(run).load_policy(which)
    assert policy["w"].tolist() == [step, step]
    return step


def test_a_run_goes_on_after_it_is_moved_between_any_paths(tmp_path, monkeypatch):
    first = tmp_path / "old [2024]" / "a\\b**?{c}%20#é 日本"
    second = tmp_path / "gs:" / "x.__lock" / "\\..\\" / os.fsdecode(b"\xff\n")
    for folder in (first, second):
        folder.mkdir(parents=True)
    monkeypatch.chdir(first)
    monkeypatch.setattr(tempfile, "tempdir", str(first))
    train(Path("lr[1]"), until=10)
    moved = train(Path("lr[1]").rename(second / "[run]"), until=20)
    assert (loaded(moved), loaded(moved, "latest"), resumed(moved)) == (10, 20, 20)
    assert len(contents(tmp_path)) == len(contents(moved))


def test_a_folder_under_a_name_that_etils_takes_for_a_bucket_is_not_plain():
    assert not paths.is_plain("/gs/bucket/run")
    assert paths.is_plain("/mnt/gs/env=Pong_seed=0")


def test_a_draft_has_a_plain_path(tmp_path):
    with drafted(tmp_path / "a[1]/b.v[2]") as draft:
        assert paths.is_plain(draft)
        draft.write_text("x")
    assert contents(tmp_path) == {Path("a[1]/b.v[2]"): b"x"}


def test_a_path_that_leaves_no_room_for_checkpoints_is_refused_before_training(tmp_path):
    run, length = tmp_path, os.pathconf(tmp_path, "PC_PATH_MAX") - 70
    while (left := length - len(str(run))) > 1:
        run /= "x" * min(left - 1, 200)
    with pytest.raises(InputError, match=r"cannot be saved .* name too long.* another --workdir"):
        train(run)
    assert not contents(run)


@pytest.mark.parametrize("part", ["policy", "30-40"])
def test_a_checkpoint_that_does_not_open_displaces_no_other(run, monkeypatch, part):
    def write_without_arrays(path, tree, write=orbax_folders.write):
        write(path, tree)
        if path.name == part:
            (path / "manifest.ocdbt").unlink()
            (path / "ocdbt.process_0/manifest.ocdbt").unlink()

    before = contents(run / "checkpoints")
    monkeypatch.setattr(orbax_folders, "write", write_without_arrays)
    with pytest.raises(RunError, match=f"cannot be read back: .*{part} does not open"):
        train(run, until=40)
    assert contents(run / "checkpoints") == before


def test_a_segment_that_is_lost_while_the_run_lives_is_written_again(run, caplog):
    checkpoints, task = Checkpoints(run), Counter()
    progress = checkpoints.restore(task)
    shutil.rmtree(run / "checkpoints/replay/20-30")
    task.step = 40
    checkpoints.save(task, progress, keep=1)
    assert "Writing it again" in caplog.text
    assert resumed(run) == 40


def test_only_a_memory_may_hold_numbers_that_are_not_finite(tmp_path):
    task, progress = Counter(10), Progress(cores=2)
    task.extra = {"memory.rewards": np.array([np.inf])}
    Checkpoints(tmp_path).save(task, progress, keep=1)
    assert Checkpoints(tmp_path).restore(task) == progress
    task.step, task.extra = 20, {"learner.w": np.array([np.nan])}
    with pytest.raises(RunError, match="not finite at step 20"):
        Checkpoints(tmp_path).save(task, progress, keep=1)


@pytest.mark.parametrize("part", ["30/state", "30/policy", "replay/20-30"])
def test_a_flipped_bit_in_any_file_of_arrays_is_noticed(run, part):
    folder = run / "checkpoints" / part
    for name in contents(folder).keys() - {Path("commit_success.txt")}:
        flip(folder / name)
        with pytest.raises(Damaged, match=name.name):
            arrays.load(folder)
        flip(folder / name)


@pytest.mark.parametrize(
    "name", ["30/progress.json", "30/state/arrays.npz", f"replay/20-30/{checksums.FILE}"]
)
@pytest.mark.parametrize("damage", [flip, Path.unlink])
def test_resuming_names_the_damaged_file_and_keeps_its_checkpoint(run, caplog, name, damage):
    damage(run / "checkpoints" / name)
    assert resumed(run) == 20
    assert f"Checkpoint 30 is damaged: {run}/checkpoints/{name}" in caplog.text
    assert (run / "checkpoints/30.damaged/policy").exists()


def cut(path):
    path.write_bytes(path.read_bytes()[:40])


@pytest.mark.parametrize("damage", [cut, Path.unlink, lambda path: edit(path, "10", "30")])
@pytest.mark.parametrize(("step", "is_finished"), [(10, True), (10, False), (30, False)])
def test_damaged_progress_never_makes_another_step_the_best(run, damage, step, is_finished):
    damage(run / f"checkpoints/{step}/progress.json")
    if not is_finished:
        (run / "summary.json").unlink()
    with pytest.raises(InputError, match=rf"{step} is damaged: .*progress.json.*\[10, 20, 30\]"):
        loaded(run)
    assert loaded(run, step) == step


def test_a_summary_knows_of_checkpoints_that_are_gone(run):
    shutil.rmtree(run / "checkpoints/30")
    assert loaded(run) == 10
    with pytest.raises(InputError, match=r"30 is damaged: .* missing.* \[10, 20\]"):
        loaded(run, "latest")


def test_resuming_keeps_a_best_policy_that_has_lost_its_progress(run):
    (run / "checkpoints/10/progress.json").unlink()
    assert loaded(train(run, until=40), 10) == 10


def test_a_checkpoint_that_was_never_finished_is_no_damage(run, monkeypatch, caplog):
    def die(folder, progress):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("experiments.storage.progress.write", die)
        with pytest.raises(KeyboardInterrupt):
            train(run, until=40)
    assert (saved_steps(run), loaded(run, "latest"), resumed(run)) == ([10, 20, 30], 30, 30)
    assert "40 was only half written" in caplog.text
    assert "damaged" not in caplog.text
