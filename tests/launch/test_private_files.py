"""What a sweep copies, what it keeps to itself, and what it leaves alone."""

import shutil
import tarfile
from pathlib import Path

import pytest

from agents.settings import InputError
from experiments.storage import sources
from launch import archive, plan, sweep
from tests.programs import ROOT, contents


def test_the_archive_has_the_packages_files_with_their_modes_and_no_others(tmp_path, monkeypatch):
    sent = """README.md constraints.txt agents/__init__.py experiments/mine/net.py
    experiments/reporting/templates/page.css experiments/reproduction/records.jsonl""".split()
    kept = """.env experiments/.env experiments/.keys.py envs/data/a.npz launch/id_rsa
    experiments/runs/a/metrics.jsonl experiments/runs/a/source/old.py experiments/s/sweep.json
    experiments/s/code/abc/old.py agents/venv/pyvenv.cfg agents/venv/bin/tool.py
    experiments/reporting/templates/.page.css.swp""".split()
    root = tmp_path / "clone"
    for name in (*sent, *kept):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch(0o600)
    shutil.copy(ROOT / "pyproject.toml", root)
    monkeypatch.setattr(archive, "_ROOT", root)
    with tarfile.open(archive.pack(plan.make("dqn", {}, []), tmp_path / "a")) as packed:
        modes = {each.name: each.mode for each in packed if each.isfile()}
    assert modes.keys() == {*sent, "pyproject.toml", "sweep.json"}
    assert {modes[name] for name in sent} == {0o600}
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


def test_a_copy_of_the_users_code_keeps_its_modes(own):
    folder, _ = own
    (folder / ".env").touch()
    wanted = {"mine.py": 0o755, "parts/nets.py": 0o444, "parts/sizes.py": 0o600}
    for name, mode in wanted.items():
        (folder / name).chmod(mode)
    made = plan.make(str(folder / "mine.py"), {}, [])
    made.write(Path("s"))
    # A TPU's worker copies the copy.
    sources.read(Path("s", made.code.folder())).write(Path("again"))
    copy = Path("again", made.code.folder())
    modes = {str(name): (copy / name).stat().st_mode & 0o777 for name in contents(copy)}
    del modes["index.json"]
    assert modes == wanted


@pytest.mark.parametrize("name", ["sweep.json", "run/log.txt"])
def test_a_users_file_in_the_sweeps_folder_is_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"method": "bayes"}')
    with pytest.raises(InputError, match=f"{name} is not from a sweep"):
        sweep.main(["--experiment=dqn", f"--workdir={tmp_path}"])
    assert (tmp_path / name).read_text() == '{"method": "bayes"}'


@pytest.mark.parametrize("flag", ["--grid=env_args=size=3,token=hunter2", "--config=s.yaml"])
def test_a_secret_is_refused_before_anything_is_stored(tmp_path, monkeypatch, flag):
    monkeypatch.chdir(tmp_path)
    Path("s.yaml").write_text("grid:\n  env_args: [{db: {password: hunter2}}]\n")
    with pytest.raises(InputError, match="environment variable") as refusal:
        sweep.main(["--experiment=dqn", "--workdir=s", flag, "--", "--env=gymnasium:Taxi"])
    assert "hunter2" not in str(refusal.value)
    assert not Path("s").exists()
