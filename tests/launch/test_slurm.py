"""tests/launch/one_node_slurm.sh pytest -m slow tests/launch/test_slurm.py"""

import os
import shlex
import subprocess
import time

import pytest

from agents.settings import InputError
from experiments import dqn_cartpole
from experiments.storage.run_folder import saved_steps
from launch import sweep
from tests.programs import AWKWARD, TINY_CARTPOLE, launch, summary, wait_for

SLURM = "--backend=slurm --experiment=dqn_cartpole --slurm_cpus=1 --slurm_gigabytes=2".split()


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_dry_run_gives_the_options_of_sbatch_and_each_command(tmp_path, capsys):
    flags = [*SLURM, f"--workdir={tmp_path}", "--dry_run", "--grid=seed=0,1"]
    sweep.main([*flags, "--slurm_flags=--comment='a b' --exclusive"])
    options, *commands = capsys.readouterr().out.splitlines()
    assert options.endswith("--cpus-per-task=1 --mem=2048M --requeue '--comment=a b' --exclusive")
    assert [shlex.split(line)[-2] for line in commands] == ["--seed=0", "--seed=1"]
    with pytest.raises(InputError, match="cannot have -A"):
        sweep.main([*flags, "--slurm_flags=-A lab"])


@pytest.mark.slow
@pytest.mark.skipif("QDECK_TEST_SLURM" not in os.environ, reason="It needs one_node_slurm.sh.")
def test_jobs_that_are_preempted_or_run_out_of_time_are_requeued_and_resume(tmp_path, capsys):
    root, fixed = tmp_path / AWKWARD, [*TINY_CARTPOLE, "--total_steps=30000", "--eval_every=0"]
    fixed += ["--checkpoint_every=2000", "--log_every=1000"]
    flags = [*SLURM, f"--workdir={root}", "--grid=seed=0,1", "--", *fixed]
    run = root / "seed=0"

    def times(text):
        return (run / "log.txt").read_text().count(text)

    def requeued(stops):
        wait_for(lambda: times("Saved at step") == stops, process)
        # Slurm would hold a requeued job back for two minutes.
        while times("Resuming from step") < stops:
            for job in slurm("squeue", "-h", "-r", "-t", "PENDING", "-o", "%i").split():
                subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"])
            time.sleep(1)

    with launch("sweep", *flags) as process:
        wait_for(lambda: saved_steps(run), process)
        sweep.main(["--nowait", *flags])
        assert "Running 0 of 2" in capsys.readouterr().out
        slurm("sbatch", "--partition=high", "--ntasks=2", "--output=/dev/null", "--wrap=true")
        requeued(1)
        saved = saved_steps(run)
        wait_for(lambda: saved_steps(run) != saved, process)
        # This is how Slurm warns of the time limit.
        slurm("scancel", "--signal=USR2", (run / "slurm_job.txt").read_text().strip())
        requeued(2)
        assert process.communicate()[0].endswith("2 finished\n")
    dqn_cartpole.main([*fixed, f"--workdir={tmp_path}/alone"])
    assert summary(run)["params_sha256"] == summary(tmp_path / "alone")["params_sha256"]


@pytest.mark.slow
@pytest.mark.skipif("QDECK_TEST_SLURM" not in os.environ, reason="It needs one_node_slurm.sh.")
def test_a_search_submits_each_round(tmp_path):
    flags = [*SLURM, f"--workdir={tmp_path}", "--search=n_step=int:1:5", "--prune_at=0.5"]
    # Importing submitit here would close absl's log handler, and with it pytest's stream.
    with launch("sweep", *flags, "--fresh_seeds=1", "--trials=3", "--", *TINY_CARTPOLE) as process:
        output = process.communicate()[0]
    score = summary(next(tmp_path.glob("best=*")))["eval_return"]
    assert f"On fresh seeds it scores {score:.4g}" in output
