import itertools
import json
import random
import resource
import shutil
import signal
import time
from types import SimpleNamespace

import pytest

from agents.settings import InputError
from envs import training
from experiments import dqn_atari, dqn_cartpole
from experiments.reporting import read_table
from experiments.runs import load_run
from experiments.settings.entry import RunError
from experiments.storage.checked_files import read_json
from experiments.storage.metrics import read_metrics
from tests.programs import (
    TINY_CARTPOLE,
    TINY_PONG,
    contents,
    outcome,
    python,
    start,
    summary,
    wait_for,
)

# The replay wraps many times, and games end by lost lives and at the time limit.
BREAKOUT = (
    "--env=Breakout --sticky_actions --total_steps=2400 --num_envs=4 --network=compact "
    "--hidden_size=16 --batch_size=8 --replay_capacity=300 --learning_starts=100 --n_step=3 "
    "--prioritized --target_period=100 --epsilon_steps=1000 --max_episode_steps=150 "
    "--log_every=40 --checkpoint_every=400 --eval_every=800 --eval_episodes=1"
).split()


def logged(run):
    return max((line["step"] for line in read_metrics(run)), default=0)


def unfinished(cartpole_run, tmp_path):
    """A copy of the run, as if it had been killed just after its last checkpoint."""
    run = shutil.copytree(cartpole_run, tmp_path / "run")
    (run / "summary.json").unlink()
    return run


def edit(run, old, new):
    """Also removes the checksum, as a user does who means the edit."""
    text = (run / "config.yaml").read_text().partition("\n")[2]
    assert old in text
    (run / "config.yaml").write_text(text.replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize(
    "small",
    [pytest.param(["--network=mlp", "--frame_size=16"], marks=pytest.mark.ci), []],
    ids=["small frames", "convolutions"],
)
def test_a_run_killed_again_and_again_ends_like_one_left_alone(tmp_path, small):
    alone, killed, flags = tmp_path / "alone", tmp_path / "killed", [*BREAKOUT, *small]
    dqn_atari.main([*flags, f"--workdir={alone}"])
    moments = [
        lambda: logged(killed) >= 600,
        # Within the writing of a checkpoint.
        (killed / "checkpoints/1200").exists,
        lambda: logged(killed) >= 1800,
    ]
    for moment in moments:
        with start("dqn_atari", *flags, f"--workdir={killed}") as process:
            wait_for(moment, process)
            time.sleep(random.uniform(0, 0.02))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    dqn_atari.main([*flags, f"--workdir={killed}"])
    assert outcome(killed) == outcome(alone)


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_a_signal_saves_and_the_same_command_goes_on(cartpole_run, tmp_path, stop):
    with start("dqn_cartpole", *TINY_CARTPOLE, f"--workdir={tmp_path}") as process:
        wait_for(lambda: logged(tmp_path) >= 100, process)
        process.send_signal(stop)
        said = process.communicate()[1]
    assert process.returncode == 128 + stop
    assert f"Saved at step {load_run(tmp_path, 'latest').step:,}." in said
    assert not (tmp_path / "summary.json").exists()
    assert read_json(tmp_path / "stopped.json") == {
        "format_version": 3,
        "step": load_run(tmp_path, "latest").step,
        "cause": "interrupted",
        "message": f"Stopped by {stop.name}.",
    }
    dqn_cartpole.main([*TINY_CARTPOLE, f"--workdir={tmp_path}"])
    assert not (tmp_path / "stopped.json").exists()
    assert outcome(tmp_path) == outcome(cartpole_run)


def test_a_resume_that_begins_new_games_is_recorded_and_can_be_taken_back(
    cartpole_run, tmp_path, monkeypatch
):
    """On a made-up clock, on which each reading takes a second."""
    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    run = unfinished(cartpole_run, tmp_path)
    shutil.rmtree(run / "checkpoints/1200")
    flags = [*TINY_CARTPOLE, f"--workdir={run}"]
    dqn_cartpole.main([*flags, "--resume_seconds=25"])
    (record,) = summary(run)["inexact_resumes"]
    assert record["step"] == 800
    assert "--resume_seconds=25" in record["cause"]
    assert outcome(run) != outcome(cartpole_run)
    assert "resumed with new episodes at step 800" in read_table(run)[0]["note"]

    shutil.rmtree(run / "checkpoints/1200")
    (run / "summary.json").unlink()
    dqn_cartpole.main(flags)
    assert summary(run)["inexact_resumes"] == []
    assert outcome(run) == outcome(cartpole_run)


def test_pqn_extended_within_a_rollout_ends_like_one_long_run(pong_run, tmp_path):
    for steps in (86, 200):
        dqn_atari.main([*TINY_PONG, f"--total_steps={steps}", f"--workdir={tmp_path}"])
    assert outcome(tmp_path)[0]["params_sha256"] == outcome(pong_run)[0]["params_sha256"]


@pytest.mark.parametrize("lost", ["progress.json", "state", "policy", "segment"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(cartpole_run, tmp_path, caplog, lost):
    run = unfinished(cartpole_run, tmp_path)
    folder = run / "checkpoints/1200"
    if lost == "progress.json":
        (folder / lost).unlink()
    else:
        first, stop = json.loads((folder / "progress.json").read_text())["segments"][-1]
        part = run / f"checkpoints/replay/{first}-{stop}" if lost == "segment" else folder / lost
        for path, data in contents(part).items():
            (part / path).write_bytes(data[: len(data) // 2])
    dqn_cartpole.main([*TINY_CARTPOLE, f"--workdir={run}"])
    assert "Checkpoint 1200" in caplog.text
    assert "Falling back to step 800" in caplog.text
    assert outcome(run) == outcome(cartpole_run)


def test_a_run_with_no_sound_checkpoint_is_not_started_over(cartpole_run, tmp_path):
    run = unfinished(cartpole_run, tmp_path)
    shutil.rmtree(run / "checkpoints/replay")
    before = contents(run)
    with pytest.raises(InputError, match=r"No checkpoint .* can be resumed"):
        dqn_cartpole.main([*TINY_CARTPOLE, f"--workdir={run}"])
    assert contents(run) == before
    assert load_run(run, "latest").step == 1200


@pytest.mark.parametrize("finished", [True, False])
def test_results_outlive_deleted_checkpoints(cartpole_run, tmp_path, finished):
    run = unfinished(cartpole_run, tmp_path)
    if finished:
        shutil.copy(cartpole_run / "summary.json", run)
    shutil.rmtree(run / "checkpoints")
    before = contents(run)
    with pytest.raises(InputError, match="up to step 1,200, and its checkpoints are gone"):
        dqn_cartpole.main([*TINY_CARTPOLE, "--total_steps=2000", f"--workdir={run}"])
    assert contents(run) == before


def test_a_run_killed_just_before_its_first_checkpoint_starts_again(cartpole_run, tmp_path):
    run = unfinished(cartpole_run, tmp_path)
    shutil.rmtree(run / "checkpoints")
    lines = (run / "metrics.jsonl").read_text().splitlines(keepends=True)
    (run / "metrics.jsonl").write_text("".join(lines[:4]))
    dqn_cartpole.main([*TINY_CARTPOLE, f"--workdir={run}"])
    assert outcome(run) == outcome(cartpole_run)


def test_a_mistyped_length_can_be_taken_back(cartpole_run, tmp_path):
    run = unfinished(cartpole_run, tmp_path)
    edit(run, "total_steps: 1200", "total_steps: 1000000000")
    dqn_cartpole.main([*TINY_CARTPOLE, f"--workdir={run}"])
    assert outcome(run) == outcome(cartpole_run)


def test_a_config_that_no_longer_fits_its_checkpoints_is_refused(cartpole_run, tmp_path):
    run = unfinished(cartpole_run, tmp_path)
    edit(run, "replay_capacity: 300", "replay_capacity: 200")
    before = contents(run)
    with pytest.raises(InputError, match=r"other settings .* Undo any edit"):
        dqn_cartpole.main([f"--config={run}/config.yaml", f"--workdir={run}"])
    assert contents(run) == before
    edit(run, "hidden_size: 16", "hidden_size: 8")
    with pytest.raises(InputError, match=r"another network .* \(16,\) there and \(8,\) here"):
        load_run(run)


@pytest.mark.slow
@pytest.mark.ci
def test_a_full_disk_stops_the_run_and_keeps_its_checkpoints(pong_run, tmp_path):
    run = shutil.copytree(pong_run, tmp_path / "run")
    # A limit on the size of files fails a write as a full disk does.
    said = python(
        "import os, resource, subprocess, sys\n"
        "del os.environ['JAX_COMPILATION_CACHE_DIR']\n"
        f"resource.setrlimit({resource.RLIMIT_FSIZE}, (20_000, 20_000))\n"
        "command = [sys.executable, '-m', 'experiments.dqn_atari', *sys.argv[1:]]\n"
        "assert subprocess.run(command, stderr=subprocess.STDOUT).returncode == 1",
        *TINY_PONG,
        "--total_steps=220",
        f"--workdir={run}",
    )
    assert "Could not save" in said
    assert "File too large" in said
    assert "Traceback" not in said
    # Orbax's threads may still write after the failure. The next resume clears that away.
    left = {path: x for path, x in contents(run / "checkpoints").items() if path.parts[0] != "220"}
    assert left == contents(pong_run / "checkpoints")
    assert load_run(run, "latest").step == 200


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_its_checkpoints(tmp_path):
    flags = ["--learning_rate=1e30", "--learning_starts=420", f"--workdir={tmp_path}"]
    with pytest.raises(RunError, match="not finite at step 500"):
        dqn_cartpole.main([*TINY_CARTPOLE, *flags])
    assert load_run(tmp_path, "latest").step == logged(tmp_path) == 400
    stopped = read_json(tmp_path / "stopped.json")
    assert (stopped["step"], stopped["cause"]) == (500, "diverged")
