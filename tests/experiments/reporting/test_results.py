import json
import shutil
import tracemalloc
from pathlib import Path

import pytest

from agents.settings import InputError
from experiments.reporting import read_table, results
from experiments.storage.run_folder import RunFolder
from experiments.storage.sweeps import START_LINE, Point, Sweep
from tests.experiments.reporting.folders import STORED, made_up, stopped, write_lines
from tests.programs import contents


def test_runs_that_cannot_count_are_marked_and_the_rest_are_reported():
    runs = [made_up(f"s/{seed}", seed, "--env=Pong", f"--seed={seed}") for seed in range(6)]
    write_lines(runs[1], {"step": 10_000_000, "eval_return": 1})
    (runs[2] / "summary.json").write_text('{"steps": ')
    (runs[3] / "config.yaml").write_bytes(b"\xff\x00")
    (runs[4] / "metrics.jsonl").write_text('{"step": 10, "wall_seconds": 1}\n{"st')
    (runs[5] / "metrics.jsonl").write_text("[]\n")
    shutil.copytree(runs[0], "s/copy")
    Path("s/config.yaml").write_text("grid: {seed: 0..5}")
    Path("s/link").symlink_to(made_up("elsewhere", 0, "--env=Qbert").absolute())
    Path("s/loop").symlink_to(".")
    Sweep("dqn_atari", [Point("later", [], 20)]).write(Path("s"))
    assert {row["run"][2:]: row["state"] for row in read_table("s", "s/0")} == {
        **{"0": "finished", "later": "unfinished", "copy": "left out", "link": "finished"},
        **dict.fromkeys("12345", "damaged"),
    }
    assert {row["runs"] for row in read_table("s", table="ranking")} == {2}


def test_each_way_to_end_early_has_its_own_state_and_cause():
    a, b, c, _, e, f = (
        stopped(made_up(f"s/{seed}", 1, f"--seed={seed}"), cause, "No space.")
        for seed, cause in enumerate(["diverged", "error", "interrupted", None, None, None])
    )
    (e / "log.txt").write_text("Exit status 137\n")
    before = contents(Path("s"))
    with RunFolder(f).claim():
        rows = read_table("s")
    assert [(row["state"], row["note"][:34]) for row in rows] == [
        ("diverged", "Stopped at step 1,234. No space."),
        ("failed", "Stopped at step 1,234. No space."),
        ("unfinished", "It was interrupted at step 1,234."),
        ("killed", "It ended after step 10,000,000 and"),
        ("killed", "After step 10,000,000: killed by s"),
        ("unfinished", "It is running, and has reached ste"),
    ]
    assert {row["evaluation_score"] for row in rows} == {None}
    assert contents(Path("s")) == before
    assert not any((run / ".lock").exists() for run in (a, b, c))


def test_a_failure_in_another_workers_log_is_the_cause():
    Sweep("dqn_atari", [Point("run", [], 20)]).write(Path("s"))
    Path("s/run").mkdir()
    Path("s/run/log.txt").write_text(f"{START_LINE.format(0, 2)}\nExit status 1\n")
    Path("s/run/log-1.txt").write_text("Error: No space.\nExit status 1\n")
    (row,) = read_table("s")
    assert (row["state"], row["note"]) == ("failed", "Error: No space. (log-1.txt)")


def test_each_member_of_a_run_of_many_seeds_is_a_run():
    members = [{"seed": seed, "learning_rate": rate} for rate in (1e-4, 1.0) for seed in (0, 1)]
    stored = {"num_seeds": 2, "vary": "learning_rate=1e-4,1"}
    run = made_up("s/many", 0, "--total_steps=20", stored=stored, members=members)
    early, late = {"train_return": [None, 1, 2, 3]}, {"eval_return": [4, 6, 9, None]}
    write_lines(
        run,
        {"step": 10, "wall_seconds": 1, "train_return": 2, "seeds": early},
        {"step": 20, "wall_seconds": 2, "eval_return": 19 / 3, "seeds": late},
    )
    made_up("s/one", 11, "--total_steps=20", "--seed=2")
    rows = read_table("s")
    assert rows[1]["run"] == "s/many [seed=1, learning_rate=0.0001]"
    assert [row["seed"] for row in rows] == [0, 1, 0, 1, 2]
    assert [row["state"] for row in rows] == [*["finished"] * 3, "diverged", "finished"]
    scores = [x for x in read_table("s", table="scores") if not x["source"]]
    assert {x["method"]: (x["mean"], x["runs"]) for x in scores if x["kind"] == "evaluation"} == {
        "dqn learning_rate=0.0001": (7, 3),
        "dqn learning_rate=1.0": (9, 1),
    }
    points = [x["score"] for x in read_table("s/many", table="curves") if x["kind"] == "training"]
    assert points == [1, 2, 3]


def test_runs_of_every_release_and_kind_are_read():
    for archive in STORED.glob("*.zip"):
        shutil.unpack_archive(archive, f"old/{archive.stem}")
    rows = read_table("old")
    unfinished = [row["game"] for row in rows if row["state"] != "finished"]
    assert unfinished == ["Pong"]
    assert {row["game"] for row in rows} >= {"CartPole", "Pong", "Scavenger"}


def test_a_long_log_is_never_held_whole():
    run, lines = made_up("run", 0, "--total_steps=30000"), 30_000
    with (run / "metrics.jsonl").open("w") as file:
        for step in range(1, lines + 1):
            line = {"step": step, "wall_seconds": 1, "train_return": -step, "other": "x" * 1000}
            print(json.dumps(line), file=file)
    whole = []
    tracemalloc.start()
    (result,) = results.read([run], lambda each: whole.append(each.curves["training"].scores.sum()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (run / "metrics.jsonl").stat().st_size / 2
    assert whole == [-lines * (lines + 1) / 2]
    assert result.curves["training"].scores[[0, -1]].tolist() == [-1, -lines]


@pytest.mark.parametrize(
    ("paths", "table", "message"),
    [
        ([], "runs", "Name one or more folders"),
        (["."], "runs", "holds no run folder"),
        (["absent"], "runs", "absent is no folder"),
        (["."], "iqm", "Choose one of runs, scores, ranking, curves"),
    ],
)
def test_a_mistake_is_named(paths, table, message):
    with pytest.raises(InputError, match=message):
        read_table(*paths, table=table)
