import os
import signal
import threading

import pytest

from experiments import dqn_cartpole
from experiments.storage import progress
from experiments.storage.background import BackgroundSaves
from experiments.training.agent_driver import AgentDriver
from experiments.training.host_driver import HostDriver
from experiments.training.signals import Interrupted
from tests.programs import TINY_CARTPOLE, metrics, outcome, summary

FLAGS = [*TINY_CARTPOLE, "--optimize_for=accelerator", "--eval_every=200", "--checkpoint_every=500"]


def stored(run):
    """Each checkpoint's step, whether it can be resumed, and what it says of the best."""
    assert progress.readable(run).keys() == progress.folders(run).keys()
    return [
        (step, (run / f"checkpoints/{step}/state").exists(), x.params_sha256, x.best_step, x.logged)
        for step, x in progress.readable(run).items()
    ]


@pytest.fixture(scope="module")
def in_turns(tmp_path_factory):
    """A run that stops for each evaluation."""
    run = tmp_path_factory.mktemp("in_turns")
    with pytest.MonkeyPatch.context() as patch:
        never = property(lambda _: False, lambda *_: None)
        patch.setattr(AgentDriver, "evaluates_meanwhile", never)
        dqn_cartpole.main([*FLAGS, f"--workdir={run}"])
    assert len({line.get("eval_return") for line in metrics(run)}) > 2
    return run


def hold(monkeypatch, held_step, until_step, then=lambda abandoned: None):
    """The evaluation at `held_step` cannot begin before training has reached `until_step`."""
    evaluation, advance, reached = HostDriver.evaluation, HostDriver.advance, threading.Event()

    def held(driver, abandoned):
        evaluate = evaluation(driver, abandoned)

        def later():
            assert reached.wait(60), "Training has waited for the evaluation."
            then(abandoned)
            return evaluate()

        return later if driver.step == held_step else evaluate

    def advanced(driver):
        advance(driver)
        if driver.step >= until_step:
            reached.set()

    monkeypatch.setattr(HostDriver, "evaluation", held)
    monkeypatch.setattr(HostDriver, "advance", advanced)


def test_training_goes_on_past_later_evaluations_and_checkpoints(in_turns, tmp_path, monkeypatch):
    hold(monkeypatch, 200, until_step=780)
    dqn_cartpole.main([*FLAGS, f"--workdir={tmp_path}"])
    assert outcome(tmp_path) == outcome(in_turns)
    assert stored(tmp_path) == stored(in_turns)


def interrupt(abandoned):
    os.kill(os.getpid(), signal.SIGINT)
    assert abandoned.wait(60)
    raise Interrupted


def fail(_):
    raise ZeroDivisionError


@pytest.mark.parametrize(("event", "error"), [(interrupt, SystemExit), (fail, ZeroDivisionError)])
def test_a_resume_begins_with_the_evaluation_that_was_cut_short(
    in_turns, tmp_path, monkeypatch, event, error
):
    with monkeypatch.context() as patch:
        hold(patch, 400, until_step=700, then=event)
        with pytest.raises(error):
            dqn_cartpole.main([*FLAGS, f"--workdir={tmp_path}"])
    assert stored(tmp_path)[-1][0] == 400
    assert metrics(tmp_path) == metrics(in_turns)[:3]
    save = BackgroundSaves.save

    def later(saves, progress, keep):
        assert saves._driver.step > 400, "A whole checkpoint was written again."
        save(saves, progress, keep)

    monkeypatch.setattr(BackgroundSaves, "save", later)
    dqn_cartpole.main([*FLAGS, f"--workdir={tmp_path}"])
    assert outcome(tmp_path) == outcome(in_turns)
    assert summary(tmp_path)["best_eval_return"] == summary(in_turns)["best_eval_return"]
