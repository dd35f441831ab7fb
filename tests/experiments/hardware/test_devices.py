import psutil
import pytest

from agents.settings import InputError
from experiments import dqn_atari
from experiments.hardware import devices
from tests.programs import contents, python


def test_a_jobs_memory_limits_are_found_at_every_level(tmp_path):
    files = {
        "proc/self/cgroup": "1:cpu:/other\n0::/slurm/job_7/step_0\n",
        "sys/fs/cgroup/slurm/job_7/step_0/memory.max": "max\n",
        "sys/fs/cgroup/slurm/job_7/memory.max": "4000\n",
        "sys/fs/cgroup/slurm/job_8/memory.max": "1000\n",
        "sys/fs/cgroup/memory.max": "9000\n",
    }
    assert devices._limits(tmp_path) == []
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert devices._limits(tmp_path) == [4000, 9000]


def test_deterministic_adds_flags_that_xla_knows_to_the_users_own():
    code = """
import os
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
from experiments import dqn_cartpole
dqn_cartpole.main(["--deterministic", "--show_config", "--num_devices=2"])
print(os.environ["XLA_FLAGS"])
"""
    # XLA aborts on a flag that it does not know.
    *_, found, flags = python(code).splitlines()
    assert "cpu:1" in found
    assert "--xla_gpu_exclude_nondeterministic_ops=true --xla_gpu_autotune_level=0" in flags


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "--hidden_size=16384 --frame_size=168",
            r"network and its optimiser.* would take 1\d\.\d GB",
        ),
        (
            "--batch_size=65536 --replay_capacity=65536",
            r"An update would take \d\d\.\d GB.*--batch_size",
        ),
    ],
)
def test_a_network_or_a_batch_beyond_the_free_memory_is_refused(
    flags, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(devices, "free_bytes", lambda _: 8e9)
    with pytest.raises(InputError, match=message):
        dqn_atari.main([*flags.split(), f"--workdir={tmp_path}"])
    assert not contents(tmp_path)


def test_jobs_side_by_side_each_count_on_their_share_of_memory(monkeypatch):
    monkeypatch.setenv("QDECK_JOBS_ON_HOST", "4")
    assert devices.free_bytes(devices.first("cpu")) < psutil.virtual_memory().total / 4
