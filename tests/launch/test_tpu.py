import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
from pathlib import Path

import pytest

from agents.settings import InputError
from experiments.settings.yaml_files import read_yaml
from experiments.storage.run_folder import saved_steps
from launch import archive, backend, plan, sweep, tpu
from tests.launch.own_code import TINY
from tests.programs import AWKWARD, ROOT, TINY_CARTPOLE, launch, summary, wait_for

# The real command takes minutes. This one borrows the packages of the tests' own environment.
INSTALL = (
    f"{shlex.quote(sys.executable)} -m venv --without-pip venv && "
    f"echo {shlex.quote(sysconfig.get_path('purelib'))} > $(echo venv/lib/*/site-packages)/own.pth"
)
TPU = ["--backend=tpu", "--tpu_name=pod", "--tpu_zone=here", f"--tpu_install={INSTALL}"]
TPU += ["--experiment=dqn_cartpole"]
# A Python that only surveys. In place of training it prints its flags, and waits for $POD/../go.
STUB = f"""#!/bin/bash
if [ "$2" = launch.survey ]; then
    [ "$3" != --begin ] || {{ mkdir -p "$4" && cp sweep.json "$4"; }}
    exec {shlex.quote(sys.executable)} -m launch.survey "${{@: -1}}"
fi
echo "$@"
timeout 60 sh -c 'until [ -e "$POD/../go" ]; do sleep 0.05; done'
"""


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The content of gs://lab, with a pod of two workers."""
    for folder in ("bin", "pod/0", "pod/1", "buckets/lab"):
        (tmp_path / folder).mkdir(parents=True)
    programs = {
        "gcloud": f'exec "{sys.executable}" -S "{Path(__file__).with_name("gcloud.py")}" "$@"',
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


@pytest.fixture
def stubbed(bucket, tmp_path):
    """The flags of a sweep whose points train nothing."""
    (tmp_path / "python").write_text(STUB)
    install = 'install -D "$POD/../python" venv/bin/python'
    return [*TPU, f"--tpu_install={install}", "--workdir=gs://lab/sweep"]


@pytest.mark.slow
def test_a_worker_runs_the_shipped_code_in_a_bucket_with_its_values_unchanged(
    bucket, cartpole_run, tmp_path, capsys
):
    (tmp_path / AWKWARD).symlink_to(cartpole_run)
    flags = [*TPU, f"--workdir=gs://lab/{AWKWARD}", "--", *TINY_CARTPOLE, "--total_steps=40"]
    sweep.main([*flags, "--eval_episodes=0", f"--init_from={tmp_path / AWKWARD}"])
    assert capsys.readouterr().out.endswith("1 finished\n")
    assert read_yaml(bucket / AWKWARD / "run/config.yaml")["init_from"] == str(tmp_path / AWKWARD)
    # Python writes these where it has imported the code from.
    assert list(tmp_path.glob("pod/0/qdeck/*/experiments/recipes/dqn/__pycache__"))


@pytest.mark.slow
def test_a_search_keeps_its_state_and_its_best_settings_in_the_bucket(bucket, capsys):
    flags = [*TPU, "--workdir=gs://lab/s", "--search=n_step=int:1:3", "--prune_at=0.5"]
    flags += ["--fresh_seeds=1", "--trials=1", "--", *TINY_CARTPOLE, "--n_step=2"]
    sweep.main(flags)
    assert read_yaml(bucket / "s/best.yaml")["n_step"] == 2
    score = summary(bucket / "s/best=0_seed=1000")["eval_return"]
    assert f"On fresh seeds it scores {score:.4g}" in capsys.readouterr().out
    sweep.main(flags)
    assert capsys.readouterr().out.count("Running") == 1


@pytest.mark.slow
def test_each_worker_gets_a_point_and_one_that_is_lost_does_not_hide_the_status(
    stubbed, bucket, tmp_path, capsys
):
    (tmp_path / "go").touch()
    with pytest.raises(SystemExit, match="Not every point has finished"):
        sweep.main([*stubbed, "--grid=seed=0,1"])
    for seed in range(2):
        start, flags, end = (bucket / f"sweep/seed={seed}/log.txt").read_text().splitlines()
        assert (start, end) == (
            f"Started on worker {seed}. Workers in this run: 1",
            "Exit status 0",
        )
        assert f"--seed={seed}" in flags
    assert "Not every worker" not in capsys.readouterr().out
    shutil.rmtree(tmp_path / "pod/1/qdeck")
    sweep.main([*stubbed, "--status"])
    first, *_, last = capsys.readouterr().out.splitlines()
    assert first.startswith("Not every worker answered")
    assert last == "2 waiting"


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


@pytest.mark.slow
def test_a_private_pod_with_two_networks_has_one_process_for_each_worker(
    stubbed, bucket, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("NETWORKS", "2")
    monkeypatch.setenv("ROUTE", "--tunnel-through-iap")
    (tmp_path / "go").touch()
    with pytest.raises(InputError, match="Connection timed out"):
        sweep.main(stubbed)
    assert "add --tpu_connect=iap" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="Not every point has finished"):
        sweep.main([*stubbed, "--tpu_mode=pod", "--tpu_connect=iap"])
    logs = {log.name: log.read_text() for log in bucket.glob("sweep/run/log*")}
    assert logs.keys() == {"log.txt", "log-1.txt"}
    assert "--coordinator=127.0.0.1:9471 --num_processes=2 --process_id=1\n" in logs["log-1.txt"]


@pytest.mark.slow
def test_a_point_on_another_worker_is_seen_running_and_its_log_is_synced(
    stubbed, bucket, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("ROUTE", "--internal-ip")
    monkeypatch.setattr(tpu, "_SYNC_SECONDS", 0.05)
    uploaded = tmp_path / "uploaded"
    (tmp_path / "bin/sync").write_text('#!/bin/sh\ncat "$1" >> "$POD/../uploaded"\n')
    (tmp_path / "bin/sync").chmod(0o755)
    uploaded.touch()
    flags, seen = [*stubbed, "--tpu_connect=internal", "--grid=seed=0,1"], []

    def on_worker_1(points, slots, start, stop):
        (process,) = start(points[1], 1)
        wait_for(lambda: "--seed=1" in uploaded.read_text(), process)
        sweep.main([*flags, "--status"])
        seen.extend(capsys.readouterr().out.splitlines()[-3:])
        (tmp_path / "go").touch()
        return process.wait()

    monkeypatch.setattr(backend, "work_through", on_worker_1)
    with pytest.raises(SystemExit, match="Not every point has finished"):
        sweep.main(flags)
    assert seen == ["seed=0  waiting", "seed=1  running", "1 waiting, 1 running"]
    assert capsys.readouterr().out.endswith("2 waiting\n")


def test_the_default_install_leaves_the_vms_own_python_only_to_fetch_uv(tmp_path):
    # This pip installs a uv that prints its arguments.
    python3 = 'python3() { [ "$2" = pip ] && install -D /bin/echo tools/bin/uv; }'
    script = f"{python3}; {tpu.TpuConfig().tpu_install}"
    said = subprocess.check_output(["bash", "-c", script], cwd=tmp_path, text=True)
    make, install = map(str.split, said.splitlines())
    assert {"venv", "--managed-python", "--python=3.11"} <= set(make)
    assert {"--python=venv/bin/python", "constraints.txt", ".[tpu]"} <= set(install)


def test_a_dry_run_calls_nothing_and_a_relative_folder_is_refused(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    sweep.main([*TPU, "--workdir=gs://lab/sweep", "--grid=seed=0,1", "--dry_run"])
    lines = [shlex.split(line, comments=True) for line in capsys.readouterr().out.splitlines()]
    assert [words[4] for words in lines if words] == ["describe", "ssh", "scp", *["ssh"] * 5]
    with pytest.raises(InputError, match="must be gs://BUCKET/FOLDER, or an absolute path"):
        sweep.main([*TPU, "--workdir=runs/sweep"])


@pytest.mark.slow
def test_a_worker_runs_an_experiment_and_an_environment_whose_files_it_lacks(
    bucket, own, monkeypatch, capsys
):
    (folder, commit), pack = own, archive.pack

    def pack_and_hide(*arguments):
        folder.rename("hidden")
        return pack(*arguments)

    monkeypatch.setattr(archive, "pack", pack_and_hide)
    flags = [*TPU, f"--experiment={folder}/mine.py", f"--workdir=gs://lab/{AWKWARD}", "--", *TINY]
    flags.append(f"--env=gymnasium:{folder}/maze.py:Maze-v0")
    sweep.main(flags)
    description = json.loads((bucket / AWKWARD / "run/run.json").read_text())
    assert (description["file"], description["git_commit"]) == ("mine.py", commit)
    assert description["protocol"]["env"] == "gymnasium:maze:Maze-v0"

    Path("hidden").rename(folder)
    (folder / "parts/sizes.py").write_text("SCALE = 3")
    sweep.main(flags)
    assert "parts/sizes.py has changed" in capsys.readouterr().err


def test_an_installed_wheel_is_shipped_with_its_requirements(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_PROJECT", ["absent"])
    with tarfile.open(archive.pack(plan.make("dqn", {}, []), tmp_path / "a")) as packed:
        assert {"constraints.txt", "launch/train.py", "sweep.json"} <= set(packed.getnames())
        shipped = tomllib.load(packed.extractfile("pyproject.toml"))["project"]
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {"jax", "envpool"} <= {each.partition(">")[0] for each in shipped["dependencies"]}
    assert shipped["version"] == declared["version"]
    assert shipped["optional-dependencies"]["tpu"] == [
        'jax[tpu]; (sys_platform == "linux" and platform_machine == "x86_64")'
    ]
