"""The real loop, with a task that only counts. It saves at steps 10, 20, 30 and so on."""

import errno
import os
import shutil
import signal
import threading

import numpy as np
import pytest

from experiments.settings.entry import RunError
from experiments.storage import arrays, segments
from experiments.storage.checked_files import read_json
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.run_folder import saved_steps
from tests.experiments.storage.toy_run import Counter, Stepper, loop


@pytest.fixture(autouse=True)
def _five_rows_in_a_segment(monkeypatch):
    monkeypatch.setattr(segments, "_SEGMENT_BYTES", 5 * Counter.row_bytes)


def before_writing(monkeypatch, hook):
    """Calls `hook` with each folder of arrays that is about to be written, as `20/policy`."""

    def save(path, tree, save=arrays.save):
        hook(f"{path.parent.name}/{path.name}")
        save(path, tree)

    monkeypatch.setattr(arrays, "save", save)


def resumed(run):
    task = Counter()
    Checkpoints(run).restore(task)
    assert task.written == {row: row for row in task.held()}
    return task.step


def test_training_goes_on_during_a_save_which_holds_the_step_that_it_began_at(
    tmp_path, monkeypatch
):
    run, went_on, threads, weights = tmp_path / "run", threading.Event(), {}, np.zeros(2)

    def hook(name):
        threads[name] = threading.current_thread() is threading.main_thread()
        if name == "replay/10-15":
            assert went_on.wait(300)

    def on_step(task):
        weights[:] = task.step
        if task.step == 24:
            # What `kill -9` would leave now.
            shutil.copytree(run, tmp_path / "killed")
            went_on.set()

    before_writing(monkeypatch, hook)
    task = Stepper(on_step)
    task.policy = lambda: {"w": weights}
    loop(run, task)
    assert [threads[f"{step}/policy"] for step in (10, 20, 30)] == [True, False, True]
    assert Checkpoints(run).load_policy(20)[1]["w"].tolist() == [20, 20]
    assert read_json(run / "checkpoints/20/progress.json")["logged"] == 20
    assert saved_steps(tmp_path / "killed") == [10]


@pytest.mark.parametrize("seed", range(2))
def test_a_ring_that_wraps_during_a_save_loses_no_row(tmp_path, seed):
    """The task refuses to read a row that it no longer holds, or to read in another thread."""
    period = int(np.random.default_rng(seed).integers(15, 25))
    loop(tmp_path, Stepper(), total_steps=3 * period, checkpoint_every=period)
    shutil.rmtree(tmp_path / f"checkpoints/{3 * period}")
    assert resumed(tmp_path) == 2 * period


def test_a_task_that_outruns_the_save_is_stopped_before_it_saves_wrong_rows(tmp_path, monkeypatch):
    leapt = threading.Event()

    def leap(task):
        if task.step == 21:
            task.step = 35
            leapt.set()

    before_writing(monkeypatch, lambda name: name == "replay/10-15" and leapt.wait(300))
    with pytest.raises(RunError, match="overwrote rows"):
        loop(tmp_path, Stepper(leap), total_steps=50)
    assert resumed(tmp_path) == 10


@pytest.mark.parametrize("part", ["replay/15-20", "20/policy"])
def test_an_error_in_the_thread_stops_the_run_with_its_message(tmp_path, monkeypatch, part):
    def fill_disk(name):
        if name == part:
            raise OSError(errno.ENOSPC, "No space left on device")

    before_writing(monkeypatch, fill_disk)
    with pytest.raises(RunError, match=r"Could not save to .*20: No space left on device"):
        loop(tmp_path, Stepper(), keep_checkpoints=1)
    left = {path.name for path in tmp_path.glob("checkpoints/**/[0-9]*") if path.is_dir()}
    assert left == {"10", "0-5", "5-10"}
    assert "No space" in read_json(tmp_path / "stopped.json")["message"]
    assert resumed(tmp_path) == 10


def test_a_save_is_finished_when_training_fails(tmp_path):
    with pytest.raises(ZeroDivisionError):
        loop(tmp_path, Stepper(lambda task: 1 / (task.step - 21)))
    assert (saved_steps(tmp_path), resumed(tmp_path)) == ([20, 21], 21)


def test_a_signal_during_a_save_ends_it_and_saves_again(tmp_path):
    task = Stepper(lambda task: task.step == 21 and os.kill(os.getpid(), signal.SIGTERM))
    assert loop(tmp_path, task) == signal.SIGTERM
    assert (saved_steps(tmp_path), resumed(tmp_path)) == ([20, 21], 21)


def test_a_best_policy_that_was_saved_in_the_background_is_kept(tmp_path):
    task = Stepper()
    task.evaluate = lambda: {"eval_return": -abs(task.step - 20)}
    loop(tmp_path, task, eval_every=10, keep_checkpoints=1)
    step, policy = Checkpoints(tmp_path).load_policy()
    assert (step, policy["w"].tolist(), saved_steps(tmp_path)) == (20, [20, 20], [20, 30])
