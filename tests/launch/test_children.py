import shlex
import subprocess

import pytest

from agents.settings import InputError
from launch import children, processes, sweep

FRACTION, PREALLOCATE = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_PREALLOCATE"
JOBS = "QDECK_JOBS_ON_HOST"


@pytest.fixture(autouse=True)
def _no_settings_of_the_users(monkeypatch):
    for name in (FRACTION, PREALLOCATE, "XLA_CLIENT_MEM_FRACTION"):
        monkeypatch.delenv(name, raising=False)


def seen(commands, name):
    """The variable's value in the process that each command, less its Python part, starts."""
    prefixes = (words[: words.index("-m") - 1] if "-m" in words else words for words in commands)
    results = (subprocess.run([*p, "printenv", name], capture_output=True) for p in prefixes)
    return [result.stdout.decode().strip() for result in results]


@pytest.mark.parametrize(
    ("count", "gpus", "fractions"),
    [
        (2, "0,0", ["0.375", "0.375"]),
        (2, "0,1", ["", ""]),
        (4, "0,1,0,0", ["0.25", "", "0.25", "0.25"]),
        (2, "0,1,0,2", ["0.375", "0.375"]),
        # The last is not handed out.
        (2, "0,1,0", ["", ""]),
    ],
)
def test_those_that_share_a_gpu_divide_three_quarters_of_its_memory(count, gpus, fractions):
    places = children.places(count, gpus, "parallel")
    assert seen(places, FRACTION) == fractions
    assert seen(places, PREALLOCATE) == ["false" if each else "" for each in fractions]


@pytest.mark.parametrize(("name", "left"), [(FRACTION, "0.45"), ("XLA_CLIENT_MEM_FRACTION", "")])
def test_a_users_own_memory_settings_stay(monkeypatch, name, left):
    monkeypatch.setenv(name, "0.45")
    monkeypatch.setenv(PREALLOCATE, "true")
    places = children.places(2, "0,0", "parallel")
    assert seen(places, name) == ["0.45"] * 2
    assert seen(places, FRACTION) == [left] * 2
    assert seen(places, PREALLOCATE) == ["true"] * 2


def test_one_process_cannot_have_a_gpu_twice():
    with pytest.raises(InputError, match="gives one process the GPUs 0,0"):
        children.places(2, "0,0,1,1", "parallel")


@pytest.mark.parametrize(("seeds", "jobs"), [("0,1", ["2"] * 2), ("0..3", ["3"] * 4)])
def test_a_sweeps_points_are_told_how_many_run_at_once(tmp_path, capsys, seeds, jobs):
    flags = ["--experiment=dqn_cartpole", f"--workdir={tmp_path}", "--parallel=3", "--gpus=none"]
    sweep.main([*flags, f"--grid=seed={seeds}", "--dry_run"])
    assert seen(map(shlex.split, capsys.readouterr().out.splitlines()), JOBS) == jobs


def test_the_processes_of_one_run_get_their_shares(monkeypatch):
    commands = []
    monkeypatch.setattr(processes, "_run", commands.extend)
    processes.main(["--num_processes=2", "--gpus=0,0", "--", "dqn_cartpole"])
    assert (seen(commands, JOBS), seen(commands, FRACTION)) == (["2"] * 2, ["0.375"] * 2)
