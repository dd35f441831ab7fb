from experiments.runtime import devices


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
