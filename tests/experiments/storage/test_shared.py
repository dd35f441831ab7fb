"""One policy as a `.qdeck` file."""

import http.server
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import zipfile

import jax
import numpy as np
import pytest

from agents.settings import InputError
from experiments import evaluate, export, record
from experiments.keyboards import load_keyboard
from experiments.policies import load_policy
from experiments.runs import load_data, load_run, train
from experiments.storage import shared
from tests.programs import ROOT, TINY_CARTPOLE, metrics, summary
from tests.stored.test_releases import unpack


def share(run, file, *flags):
    export.main([f"--run={run}", f"--output={file}", *flags])
    return file


def rewritten(file, to, **changes):
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(to, "w", zipfile.ZIP_DEFLATED) as new:
        for name, data in ({name: old.read(name) for name in old.namelist()} | changes).items():
            new.writestr(name, data)
    return to


@pytest.fixture(scope="module")
def file(cartpole_run, tmp_path_factory):
    return share(cartpole_run, tmp_path_factory.mktemp("shared") / "a b.qdeck", "--checkpoint=800")


def test_every_command_opens_it_as_the_run_that_it_came_from(file, cartpole_run, tmp_path, capsys):
    run, original = load_run(file), load_run(cartpole_run, 800)
    (line,) = (each for each in metrics(cartpole_run) if each["step"] == 800)
    assert (run.config, run.step) == (original.config, 800)
    jax.tree.map(np.testing.assert_array_equal, run.params, original.params)
    assert run.summary["eval_return"] == line["eval_return"]
    assert run.summary["protocol"] == summary(cartpole_run)["protocol"]
    evaluate.main([f"--run={file}", "--seed=0", "--episodes=2"])
    assert json.loads(capsys.readouterr().out)["returns"] == line["eval_returns"]
    record.main([f"--run={file}", "--steps=5", f"--output={tmp_path}/data"])
    assert len(load_data(tmp_path / "data")[0].rewards) == 5
    assert load_run(share(file, tmp_path / "again.qdeck")).summary == run.summary
    with pytest.raises(InputError, match="has only the policy"):
        run.replay()


@pytest.mark.parametrize("source", ["{file}", "{run}@800", "{run}/checkpoints/800"])
def test_init_from_takes_a_file_or_a_step(source, file, cartpole_run, tmp_path):
    values = dict(x[2:].split("=") for x in TINY_CARTPOLE if "=" in x)
    values |= {"total_steps": 4, "eval_episodes": 0, "dueling": False, "workdir": tmp_path}
    run = train("dqn_cartpole", init_from=source.format(file=file, run=cartpole_run), **values)
    jax.tree.map(np.testing.assert_array_equal, run.params, load_run(cartpole_run, 800).params)


def test_an_export_replaces_only_its_own_kind_and_only_when_asked(file, cartpole_run, tmp_path):
    with pytest.raises(InputError, match="Add --overwrite"):
        share(cartpole_run, shutil.copy(file, tmp_path))
    (tmp_path / "notes.qdeck").write_text("mine")
    with pytest.raises(InputError, match="not known to be qdeck's"):
        share(cartpole_run, tmp_path / "notes.qdeck", "--overwrite")
    with pytest.raises(InputError, match="--opset has no meaning"):
        share(cartpole_run, tmp_path / "b.qdeck", "--opset=13")


def test_damage_anywhere_is_refused_by_name_or_changes_nothing(file, tmp_path):
    data, rng, wanted = file.read_bytes(), random.Random(0), load_run(file)
    refused = 0
    for number in range(40):
        at, path = rng.randrange(len(data)), tmp_path / f"{number}.qdeck"
        flipped = bytes([data[at] ^ 1 << rng.randrange(8)])
        path.write_bytes(data[:at] + (flipped + data[at + 1 :]) * (number % 4 > 0))
        try:
            about, texts, policy, _ = shared._read(path, path)
        except InputError as error:
            refused += str(path) in str(error)
            continue
        assert (about["step"], "seed: 0" in texts["config.yaml"]) == (800, True)
        jax.tree.map(np.testing.assert_array_equal, policy, wanted.params)
    assert refused > 25


def test_a_file_that_is_too_large_or_too_new_or_holds_a_pickle_is_refused(
    file, tmp_path, monkeypatch
):
    with pytest.raises(InputError, match=r"a\.qdeck is too large"):
        load_run(rewritten(file, tmp_path / "a.qdeck", **{"config.yaml": b" " * 9_000_000}))
    with pytest.raises(InputError, match=r"b\.qdeck has format 99"):
        load_run(rewritten(file, tmp_path / "b.qdeck", **{"qdeck.json": '{"format_version": 99}'}))
    np.save(tmp_path / "x.npy", np.array([print]))
    pickled = {"policy/0.npy": (tmp_path / "x.npy").read_bytes()}
    with pytest.raises(InputError, match=r"c\.qdeck is cut off or damaged"):
        load_run(rewritten(file, tmp_path / "c.qdeck", **pickled))
    monkeypatch.setattr(shared, "_MOST_BYTES", 10**6)
    with pytest.raises(InputError, match=r"d\.qdeck is too large"):
        load_run(rewritten(file, tmp_path / "d.qdeck", **{"policy/x.npy": bytes(10**6)}))


@pytest.mark.long
def test_one_seed_of_a_users_agent_has_its_source_as_text_and_runs_it_only_when_told(tmp_path):
    source = shutil.copy(ROOT / "examples/penalised.py", tmp_path)
    os.chmod(source, 0o600)
    values = {"total_steps": 64, "hidden_size": 4, "eval_episodes": 2, "replay_capacity": 640}
    train(source, num_seeds=2, vary="discount=0.5,0.9", workdir=tmp_path / "run", **values)
    file = share(tmp_path / "run", tmp_path / "mine.qdeck", "--seed_index=3")
    assert file.stat().st_mode & 0o077 == 0
    with pytest.raises(InputError, match=r"(?s)mine\.qdeck .*imports no code.*zipfile -e"):
        load_run(file)
    with zipfile.ZipFile(file) as archive:
        assert not any(str(tmp_path).encode() in archive.read(x) for x in archive.namelist())
        archive.extractall(tmp_path / "read")
    run = load_run(file, experiment=tmp_path / "read/code/penalised.py")
    assert (run.config["seed"], run.config["discount"], run.config["num_seeds"]) == (1, 0.9, 1)
    run.export(tmp_path / "again.qdeck")
    assert (tmp_path / "again.qdeck").read_bytes() == file.read_bytes()
    score = run.evaluate(episodes=2, seed=1)["mean_return"]
    assert score == run.summary["eval_return"] == summary(tmp_path / "run")["seed_returns"][3]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.long)
        for name in (
            "format1_pqn_pong",
            "format2_r2d2",
            "format1_keyboard",
            "format1_sweep_of_a_clone",
        )
    ],
)
def test_runs_of_every_program_and_format_can_be_shared(name, tmp_path):
    unpack(name, run := tmp_path / "run")
    load = load_keyboard if "keyboard" in name else load_policy if "clone" in name else load_run
    run = run / "seed=1" if "clone" in name else run
    shared_params = load(share(run, tmp_path / "a.qdeck")).params
    jax.tree.map(np.testing.assert_array_equal, shared_params, load(run).params)


@pytest.mark.long
def test_another_copy_of_qdeck_downloads_it_from_a_hub_and_scores_the_same(file, tmp_path):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            is_there = self.path.startswith("/lab/agents/resolve/") and "/a.qdeck" in self.path
            self.send_response(200 if is_there else 404)
            headers = {
                "X-Repo-Commit": "0" * 40,
                "ETag": '"1"',
                "Content-Length": file.stat().st_size,
            }
            for name, value in (headers if is_there else {"X-Error-Code": "EntryNotFound"}).items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(file.read_bytes())

    for package in ("agents", "envs", "experiments"):
        shutil.copytree(ROOT / package, tmp_path / package)

    def evaluated(name):
        command = [sys.executable, "-m", "experiments.evaluate", f"--run=hf://lab/agents/{name}"]
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": f"{tmp_path}/hf"}
        env = os.environ | hub | {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1"}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        found, missing = evaluated("a.qdeck"), evaluated("b.qdeck")
        server.shutdown()
    assert json.loads(found.stdout) == load_run(file).evaluate(), found.stderr
    assert "Error: hf://lab/agents/b.qdeck cannot be downloaded" in missing.stderr
    assert "Traceback" not in missing.stderr
