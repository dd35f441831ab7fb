import os
import signal

import numpy as np
import psutil
import pytest

from agents.settings import InputError
from experiments import dqn_atari
from experiments.runs import load_run
from experiments.storage import arrays
from experiments.storage.run_folder import saved_steps
from tests.launch.own_code import TINY
from tests.programs import (
    AWKWARD,
    ROOT,
    TINY_CARTPOLE,
    TINY_SEQUENCE,
    launch,
    outcome,
    python,
    summary,
    wait_for,
)

BREAKOUT = (
    "--env=Breakout --sticky_actions --total_steps=1600 --num_envs=4 --network=compact "
    "--hidden_size=16 --batch_size=8 --replay_capacity=300 --learning_starts=100 --prioritized "
    "--update_period=16 --epsilon_steps=1000 --max_episode_steps=100 --log_every=200 "
    "--checkpoint_every=400 --eval_every=0 --eval_episodes=1"
).split()


def start(run, *flags, module="experiments.dqn_atari"):
    return launch("processes", "--num_processes=2", "--", module, *flags, f"--workdir={run}")


def finish(process):
    with process:
        said = process.communicate()[1]
    return process.returncode, said


def worker(launcher, index):
    children = psutil.Process(launcher.pid).children()
    return next(child for child in children if f"--process_id={index}" in child.cmdline())


@pytest.mark.slow
@pytest.mark.ci
def test_two_processes_are_one_run_that_survives_a_kill_and_a_stop(tmp_path):
    alone, run = tmp_path / "alone", tmp_path / "disturbed"
    assert finish(start(alone, *BREAKOUT))[0] == 0
    assert len(summary(alone)["devices"]) == summary(alone)["processes"] == 2
    own = [arrays.load(alone / f"checkpoints/1600/state{part}") for part in ("", "-1")]
    assert [state["games.actions"].shape[1] for state in own] == [2, 2]
    assert not np.array_equal(own[0]["games.actions"], own[1]["games.actions"])
    assert arrays.sha256(load_run(alone, "latest").params) == summary(alone)["params_sha256"]

    launcher = start(run, *BREAKOUT)
    wait_for(lambda: saved_steps(run), launcher)
    workers = [worker(launcher, index) for index in range(2)]
    workers[1].kill()
    status, said = finish(launcher)
    assert status == 128 + signal.SIGKILL
    assert "Process 1 ended" in said
    assert not any(each.is_running() for each in workers)

    with pytest.raises(InputError, match="saved by 2 processes, and 1 cannot resume it"):
        dqn_atari.main([*BREAKOUT, f"--workdir={run}"])

    launcher, before = start(run, *BREAKOUT), saved_steps(run)
    wait_for(lambda: saved_steps(run) != before, launcher)
    worker(launcher, 1).terminate()
    status, said = finish(launcher)
    assert status == 128 + signal.SIGTERM
    assert f"Saved at step {saved_steps(run)[-1]:,}." in said

    status, said = finish(start(run, *BREAKOUT))
    assert "damaged" not in said
    assert outcome(run) == outcome(alone)


@pytest.mark.slow
def test_a_batch_that_does_not_divide_is_refused_once(tmp_path):
    status, said = finish(start(tmp_path, *TINY_CARTPOLE, "--batch_size=15", module="dqn_cartpole"))
    assert (status, said.count("--batch_size=15 does not divide over 2 devices")) == (1, 1)
    assert "Traceback" not in said
    assert not os.listdir(tmp_path)


@pytest.mark.slow
@pytest.mark.ci
def test_two_processes_share_a_sequence_policys_recording_and_resume_exactly(pong_run, tmp_path):
    flags = "--task=atari --demonstrations=6 --demonstration_steps=20 --eval_episodes=1".split()
    flags = [*TINY_SEQUENCE, *flags, f"--data={pong_run}"]
    for name, steps in (("alone", 240), ("resumed", 84), ("resumed", 240)):
        launcher = start(
            tmp_path / name, *flags, f"--total_steps={steps}", module="sequence_policy"
        )
        status, said = finish(launcher)
        assert status == 0, said
    assert (
        summary(tmp_path / "alone")["params_sha256"]
        == summary(tmp_path / "resumed")["params_sha256"]
    )


@pytest.mark.slow
@pytest.mark.ci
def test_two_processes_train_an_experiments_file_that_has_no_main(tmp_path):
    text = (ROOT / "examples/penalised.py").read_text().partition("if __name__")[0]
    (file := tmp_path / f"{AWKWARD}.py").write_text(
        f"{text}\nimport jax\nSTARTS = jax.numpy.ones(1)"
    )
    status, said = finish(start(tmp_path / "run", file, *TINY, "--env=Acrobot-v1", module="python"))
    assert status == 0, said
    assert summary(tmp_path / "run")["processes"] == 2


def test_making_an_experiment_and_choosing_its_preset_start_no_backend():
    code = """
from experiments.recipes import catalog
from experiments.hardware import devices
catalog.find("examples/penalised.py").parse_flags(["--env=Acrobot-v1"])
print(devices.have_started())
"""
    assert python(code).split() == ["False"]
