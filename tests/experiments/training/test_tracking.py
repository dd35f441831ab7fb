"""The real Weights & Biases, offline and without error reports, so that it contacts no server."""

import importlib.util
import json
import shutil
import socket
import struct
import sys

import imageio.v2 as imageio
import pytest

from agents.settings import InputError
from experiments.runs import train
from experiments.storage.metrics import read_metrics
from experiments.storage.run_folder import RunFolder
from experiments.training import tracking
from launch import plan
from tests.experiments.storage.toy_run import Stepper, loop
from tests.programs import ROOT, summary

_HEADER, _BLOCK = 7, 32_768


@pytest.fixture(scope="module", autouse=True)
def wandb(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("CONFIG", "CACHE", "DATA"):
            patch.setenv(f"WANDB_{name}_DIR", str(tmp_path_factory.mktemp("wandb")))
        import wandb

        assert wandb.setup().settings.mode == "offline"
        yield wandb
        wandb.teardown()


def take_records(run):
    """Reads and removes the offline log, which is in LevelDB's format, as lists by kind."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = run.glob("wandb/offline-run-*/*.wandb")
    data, at, message, found = path.read_bytes(), _HEADER, b"", {}
    while at < len(data):
        length, kind = struct.unpack_from("<HB", data, at + 4)
        message += data[at + _HEADER : (at := at + _HEADER + length)]
        if kind in (1, 4):
            record, message = Record.FromString(message), b""
            name = record.WhichOneof("record_type")
            found.setdefault(name, []).append(getattr(record, name))
        if (left := -at % _BLOCK) < _HEADER:
            at += left
    shutil.rmtree(run / "wandb")
    return found


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def updates(records):
    return values(item for record in records for item in record.update)


def rows(records):
    return [values(record.item) for record in records["history"]]


def tracked(run, task=None, film=None, **settings):
    tracker = tracking.Tracker("toys", RunFolder(run), {"rate": 0.5}, film)
    try:
        loop(run, task or Stepper(), tracker, **settings)
    finally:
        tracker.close()


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_run_logs_its_settings_metrics_and_video_and_calls_back(tmp_path):
    lines = []
    run = train(
        "dqn",
        env=f"gymnasium:{ROOT}/examples/maze.py:Maze-v0",
        total_steps=60,
        num_envs=2,
        hidden_size=8,
        learning_starts=20,
        log_every=20,
        eval_episodes=1,
        max_episode_steps=5,
        workdir=tmp_path,
        wandb_project="mazes",
        on_metrics=lines.append,
    )
    assert lines == run.metrics
    records = take_records(tmp_path)
    assert (records["run"][0].project, records["exit"][0].exit_code) == ("mazes", 0)
    settings = updates(records["config"])
    assert (settings["hidden_size"], settings["experiment"]) == (8, "dqn")
    *logged, video = rows(records)
    assert [(x["step"], x["epsilon"]) for x in logged] == [(x["step"], x["epsilon"]) for x in lines]
    assert [x["step"] for x in logged] == [20, 40, 60]
    assert updates(records["summary"])["best_eval_return"] == lines[-1]["eval_return"]
    assert (video["step"], video["video._type"]) == (60, "video-file")
    assert video["video.size"] == (tmp_path / "videos/60.mp4").stat().st_size
    # The maze has 5 x 5 cells of 32 pixels.
    assert imageio.mimread(tmp_path / "videos/60.mp4")[0].shape == (160, 160, 3)


def test_nothing_describes_the_machine_and_no_secret_is_sent(tmp_path):
    settings = {
        "env": f"gymnasium:{tmp_path}/my envs/maze.py:Maze-v0",
        "env_args": f"api_key=hunter2,maps=[{tmp_path}/a.txt,{tmp_path}/b.txt],size=3",
        "init_from": "~/runs/a/",
        "data": "data/lift",
    }
    tracker = tracking.Tracker("toys", RunFolder(run := tmp_path / "run"), settings, None)
    loop(run, Stepper(), tracker, total_steps=5)
    tracker.close()
    assert not list(run.glob("wandb/offline-run-*/files/*"))
    records = take_records(run)
    assert records.keys() <= {*"header run telemetry config metric history summary exit".split()}
    for private in ("hunter2", socket.gethostname(), str(tmp_path), sys.prefix, str(ROOT)):
        assert private not in str(records)
    assert not records["run"][0].git.ListFields()
    assert updates(records["config"]) == {
        "env": "gymnasium:maze.py:Maze-v0",
        "env_args": "api_key=hidden,maps=[a.txt,b.txt],size=3",
        "init_from": "a/",
        "data": "data/lift",
    }


def test_a_resumed_run_continues_its_record_and_sends_each_line_once(tmp_path):
    loop(tmp_path, Stepper(), total_steps=10)
    with pytest.raises(ZeroDivisionError):
        tracked(tmp_path, Stepper(lambda task: 1 / (task.step - 17)))
    first = take_records(tmp_path)
    tracked(tmp_path)
    second = take_records(tmp_path)
    assert first["run"][0].run_id == second["run"][0].run_id
    assert (first["exit"][0].exit_code, second["exit"][0].exit_code) == (1, 0)
    # The second command trained steps 11 to 15 again.
    assert [x["step"] for x in rows(first)] == [5, 10, 15]
    assert [(x["step"], x["loss"]) for x in rows(second)] == [(x, 1 / x) for x in (20, 25, 30)]


@pytest.mark.parametrize("broken", ["init", "record", "log", "finish"])
def test_a_tracker_that_fails_does_not_stop_training(tmp_path, wandb, monkeypatch, caplog, broken):
    def fail(*_, **__):
        raise wandb.CommError("no answer")

    if broken == "init":
        monkeypatch.setattr(wandb, "init", fail)
    elif broken == "record":
        (tmp_path / tracking.FILE).write_text("{")
    else:
        monkeypatch.setattr(wandb.Run, broken, fail)
    tracked(tmp_path, total_steps=10)
    assert (summary(tmp_path)["steps"], len(read_metrics(tmp_path))) == (10, 2)
    assert caplog.text.count("Weights & Biases failed") == 1


def test_new_best_policies_are_filmed_until_filming_fails(tmp_path, monkeypatch, caplog):
    filmed = []

    def film(step, path):
        assert (tmp_path / f"checkpoints/{step}/progress.json").exists()
        filmed.append(step)
        if step == 15:
            raise InputError("It cannot be drawn. Leave out --video.")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"film")

    monkeypatch.setattr(tracking, "_SECONDS_BETWEEN_VIDEOS", 0)
    task = Stepper()
    task.evaluate = lambda: {"eval_return": 0 if task.step == 10 else task.step}
    tracked(tmp_path, task, film, eval_every=5, total_steps=20)
    assert filmed == [5, 15]
    assert caplog.messages.count("Weights & Biases gets no video: It cannot be drawn.") == 1
    logged = rows(take_records(tmp_path))
    assert [x["step"] for x in logged if "video._type" in x] == [5]
    assert [x["step"] for x in logged if "loss" in x] == [5, 10, 15, 20]


def test_each_seed_has_a_metric_of_its_own():
    line = {"step": 4, "q": 2.0, "seeds": {"q": [1.0, None, 3.0], "eval_returns": [[1], [2], [3]]}}
    assert tracking.numbers(line) == {"step": 4, "q": 2.0, "q/seed_0": 1.0, "q/seed_2": 3.0}


def test_a_sweep_passes_on_the_project_and_the_wait_for_a_resume():
    (point,) = plan.make("dqn", {"seed": ["1"]}, ["--wandb_project=a", "--resume_seconds=9"]).points
    assert {"--wandb_project=a", "--resume_seconds=9.0"} <= set(point.flags)


def test_mistakes_are_refused_before_any_work(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="set WANDB_ENTITY"):
        train("dqn", wandb_project="team/project", workdir=tmp_path)
    with pytest.raises(InputError, match="on_metrics must be a function"):
        train("dqn", on_metrics=[], workdir=tmp_path)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[wandb\]'"):
        train("dqn", wandb_project="a", workdir=tmp_path)
    assert not list(tmp_path.iterdir())
