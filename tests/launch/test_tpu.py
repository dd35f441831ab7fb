import os
import shlex
import signal
import sys
import sysconfig
from pathlib import Path

import pytest

from agents.settings import InputError
from experiments.runtime.run_folder import saved_steps
from experiments.runtime.yaml_files import read_yaml
from launch import sweep
from tests.programs import AWKWARD, TINY_CARTPOLE, launch, summary, wait_for

# The real command takes minutes. This one borrows the packages of the tests' own environment.
INSTALL = (
    f"{shlex.quote(sys.executable)} -m venv --without-pip venv && "
    f"echo {shlex.quote(sysconfig.get_path('purelib'))} > $(echo venv/lib/*/site-packages)/own.pth"
)
TPU = ["--backend=tpu", "--tpu_name=pod", "--tpu_zone=here", f"--tpu_install={INSTALL}"]
TPU += ["--experiment=dqn_cartpole"]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The content of gs://lab, with a pod of two workers."""
    for folder in ("bin", "pod/0", "pod/1", "buckets/lab"):
        (tmp_path / folder).mkdir(parents=True)
    programs = {
        "gcloud": f'exec "{sys.executable}" "{Path(__file__).with_name("gcloud.py")}" "$@"',
        "gcsfuse": 'shift $(($# - 2)); rm -d "$2"; ln -s "$POD/../buckets/$1" "$2"',
    }
    for name, script in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=os.pathsep)
    monkeypatch.setenv("POD", str(tmp_path / "pod"))
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return tmp_path / "buckets/lab"


def test_each_worker_runs_a_point_in_a_bucket_with_its_values_unchanged(
    bucket, cartpole_run, tmp_path, capsys
):
    (tmp_path / AWKWARD).symlink_to(cartpole_run)
    flags = [*TPU, f"--workdir=gs://lab/{AWKWARD}", "--grid=seed=0,1", "--"]
    sweep.main([*flags, *TINY_CARTPOLE, "--total_steps=40", f"--init_from={tmp_path / AWKWARD}"])
    assert capsys.readouterr().out.endswith("2 finished\n")
    runs = [bucket / AWKWARD / f"seed={seed}" for seed in range(2)]
    assert {read_yaml(run / "config.yaml")["init_from"] for run in runs} == {
        str(tmp_path / AWKWARD)
    }
    # Python writes these where it has imported the code from.
    assert len(list(tmp_path.glob("pod/*/qdeck/*/experiments/recipes/dqn/__pycache__"))) == 2


@pytest.mark.slow
def test_a_pod_runs_one_point_as_one_run_that_ctrl_c_saves(bucket):
    flags = [*TPU, "--tpu_mode=pod", "--workdir=gs://lab/sweep", "--", *TINY_CARTPOLE]
    run = bucket / "sweep/run"
    with launch("sweep", *flags, "--total_steps=1e6") as process:
        wait_for(lambda: saved_steps(run), process)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[0]
    step = saved_steps(run)[-1]
    assert f"stopped   saved at step {step:,} of 1,000,000" in said
    assert f"Saved at step {step:,}." in (run / "log.txt").read_text()
    sweep.main([*flags, f"--total_steps={step + 40}"])
    assert (summary(run)["steps"], summary(run)["processes"]) == (step + 40, 2)


def test_a_dry_run_calls_nothing_and_a_relative_folder_is_refused(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    sweep.main([*TPU, "--workdir=gs://lab/sweep", "--grid=seed=0,1", "--dry_run"])
    lines = [shlex.split(line, comments=True) for line in capsys.readouterr().out.splitlines()]
    assert [words[4] for words in lines if words] == ["describe", "ssh", "scp", *["ssh"] * 5]
    with pytest.raises(InputError, match="must be gs://BUCKET/FOLDER, or an absolute path"):
        sweep.main([*TPU, "--workdir=runs/sweep"])
