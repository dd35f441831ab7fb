import csv
import dataclasses
import html
import json
import re
import shutil
from pathlib import Path

import pytest

from agents.settings import Config, InputError
from experiments import dqn, dqn_atari, dqn_cartpole, report
from experiments.reporting import methods, results
from experiments.runs import Experiment
from experiments.runtime.run_folder import RunFolder
from experiments.runtime.sweeps import START_LINE, Point, Sweep
from tests.programs import AWKWARD

STORED = Path(__file__).parents[2] / "stored"


def made_up(path, score, *flags, program=dqn_atari.PROGRAM, **facts):
    """A finished run of two lines, whose training games score 1 less than its evaluation."""
    (recipe, _, _, preset), folder = program.understand(flags), RunFolder(path)
    folder.path.mkdir(parents=True)
    usual = {"preset_values": preset.flat(), "default_values": preset.defaults().flat()}
    folder.begin(recipe, {}, usual | facts)
    lines = [
        {"step": 10, "wall_seconds": 1, "train_return": 0},
        {"step": 20, "wall_seconds": 2, "train_return": score - 1, "eval_return": score, "<b>": 1},
    ]
    (folder.path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    folder.finish({"steps": 20, "protocol": recipe.settings.protocol()})
    return folder.path


def reported(*paths):
    report.main([*map(str, paths), "--output=out/r.html"])
    tables = (Path(f"out/r{part}.csv").read_text().splitlines() for part in ("", "-iqm"))
    return Path("out/r.html").read_text(), *(list(csv.DictReader(lines)) for lines in tables)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_protocols_methods_and_kinds_of_score_are_kept_apart():
    # In Pong, random play scores -20.7 and the human 14.6.
    for seed, score in enumerate([-20.7, 14.6]):
        made_up(f"s/plain{seed}", score, "--env=Pong", f"--seed={seed}")
    made_up("s/sticky", 14.6, "--env=Pong", "--sticky_actions")
    made_up("s/double", -20.7, "--env=Pong", "--double")
    page, _, rows = reported("s")
    found = {
        (row["method"], row["kind"], row["runs"]): float(row["iqm"])
        for row in rows
        if "sticky_actions=0.0" in row["protocol"]
    }
    assert found == pytest.approx(
        {
            ("dqn_atari dqn", "evaluation", "2"): 0.5,
            ("dqn_atari dqn", "training", "2"): 0.5 - 1 / 35.3,
            ("dqn_atari dqn double=True", "evaluation", "1"): 0,
            ("dqn_atari dqn double=True", "training", "1"): -1 / 35.3,
        }
    )
    assert len(rows) == 6
    assert page.count("<section>") == 2
    assert "Mnih et al." in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="(.*?)"', page))


def test_runs_that_cannot_count_are_marked_and_the_rest_are_reported():
    runs = [made_up(f"s/{seed}", seed, "--env=Pong", f"--seed={seed}") for seed in range(6)]
    (runs[1] / "summary.json").unlink()
    (runs[2] / "summary.json").write_text('{"steps": ')
    (runs[3] / "config.yaml").write_bytes(b"\xff\x00")
    (runs[4] / "metrics.jsonl").write_text('{"step": 10, "wall_seconds": 1}\n{"st')
    (runs[5] / "metrics.jsonl").write_text("[]\n")
    shutil.copytree(runs[0], "s/copy")
    Path("s/config.yaml").write_text("grid: {seed: 0..5}")
    Path("s/link").symlink_to(made_up("elsewhere", 0, "--env=Qbert").absolute())
    Path("s/loop").symlink_to(".")
    Sweep("dqn_atari", [Point("later", [], 20)]).write(Path("s"))
    _, rows, aggregates = reported("s", "s/0")
    assert {row["run"][2:]: row["state"] for row in rows} == {
        **{"0": "finished", "1": "unfinished", "later": "unfinished", "copy": "left out"},
        **dict.fromkeys("2345", "damaged"),
        "link": "finished",
    }
    assert {row["runs"] for row in aggregates} == {"2"}


def test_users_text_stays_text():
    made_up("=1+1/a", 1, f"--init_from={AWKWARD}")
    (made_up("=1+1/<script>", 1) / "summary.json").unlink()
    page, rows, _ = reported("=1+1")
    assert "<script>" not in page
    assert AWKWARD not in page
    assert f"init_from={AWKWARD}" in html.unescape(page)
    assert (rows[1]["run"], rows[1]["changes"]) == ("'=1+1/a", f"init_from={AWKWARD}")


def test_runs_of_every_release_and_kind_are_read():
    for archive in STORED.glob("*.zip"):
        shutil.unpack_archive(archive, f"old/{archive.stem}")
    _, rows, _ = reported("old")
    assert {row["state"] for row in rows} == {"finished"}
    assert {row["game"] for row in rows} >= {"CartPole", "Pong", "Scavenger"}


def test_a_folder_without_runs_is_refused():
    with pytest.raises(InputError, match="holds no run"):
        report.main(["."])


def grouped(*paths):
    """The names of each method's runs, by its label."""
    sections = methods.organise(results.collect(paths))
    found = [method for section in sections for method in section.methods]
    return {method.label: sorted(Path(run.name).name for run in method.runs) for method in found}


def mine(penalty=0.5):
    fields = [("penalty", float, penalty), ("widths", tuple[int, ...], (8,))]
    kind = dataclasses.make_dataclass("Own", fields, bases=(Config,), frozen=True)
    return Experiment("mine", config=kind(), make_agent=None)


@pytest.mark.parametrize(
    ("name", "program"), [("dqn_cartpole", dqn_cartpole), ("pqn_pong", dqn_atari)]
)
def test_a_released_run_and_a_new_one_with_its_settings_are_one_method(name, program):
    shutil.unpack_archive(STORED / f"format1_{name}.zip", "s/old")
    flags = ["--config=s/old/config.yaml", "--seed=7"]
    if name == "pqn_pong":
        # The release had no such setting, and today's preset does not keep its default.
        made_up("today", 1, *flags, "--loss_scale=0.5")
        assert grouped("s", "today") == {
            "dqn_atari pqn loss_scale=1.0": ["old"],
            "dqn_atari pqn loss_scale=0.5": ["today"],
        }
    made_up("s/new", 1, *flags, program=program.PROGRAM)
    assert list(grouped("s").values()) == [["new", "old"]]

    # The release had another name for this setting.
    config = Path("s/old/config.yaml")
    config.write_text(config.read_text().replace("path: auto", "path: cpu"))
    assert sorted(grouped("s").values()) == [["new"], ["old"]]
    made_up("s/cpu", 1, *flags, program=program.PROGRAM)
    assert sorted(grouped("s").values()) == [["cpu", "old"], ["new"]]


def test_runs_are_pooled_by_their_values_whatever_their_preset_then_was():
    made_up("s/a", 1, "--seed=0", program=mine(0.5))
    made_up("s/b", 1, "--seed=1", program=mine(0.25))
    made_up("s/c", 1, "--seed=2", "--penalty=0.5", program=mine(0.25))
    assert grouped("s") == {
        "mine default penalty=0.5": ["a", "c"],
        "mine default penalty=0.25": ["b"],
    }


def test_runs_of_other_code_are_not_pooled():
    old, new = {"file_sha256": "1" * 64}, {"file_sha256": "2" * 64}
    codes = {"a": old, "b": old, "c": new, "d": old | {"resumed_with": [new]}, "e": {}}
    for seed, (name, code) in enumerate(codes.items()):
        made_up(f"s/{name}", 1, f"--seed={seed}", program=mine(), **code)
    assert grouped("s") == {
        "mine default file_sha256=11111111": ["a", "b"],
        "mine default file_sha256=22222222": ["c"],
        "mine default file_sha256=11111111+22222222": ["d"],
        "mine default file_sha256=none": ["e"],
    }
    for seed in (8, 9):
        made_up(f"{seed}", 1, f"--seed={seed}", program=mine(), modules={"a.py": f"{seed}"}, **old)
    assert grouped("8", "9") == {"mine default a.py=8": ["8"], "mine default a.py=9": ["9"]}
    assert grouped("8", "s/a") == {"mine default": ["8", "a"]}


def test_each_method_of_an_own_experiment_names_what_was_varied():
    for name, flags in {"a": [], "b": ["--widths=4,4"]}.items():
        made_up(f"s/{name}", 1, *flags, program=mine(), file_sha256="1")
    assert list(grouped("s")) == ["mine default widths=[8]", "mine default widths=[4, 4]"]


def test_other_environments_have_raw_scores_only_and_their_arguments_are_kept_apart():
    for name, size in {"a": "3", "b": '"<script>"'}.items():
        flags = ["--preset=dqn", "--env=gymnasium:absent.py:Pong", f"--env_args=size={size}"]
        made_up(f"s/{name}", 5, *flags, program=dqn.PROGRAM)
    page, rows, aggregates = reported("s")
    assert [(row["evaluation_score"], row["evaluation_human_normalized"]) for row in rows] == [
        ("5", "")
    ] * 2
    assert not aggregates
    assert page.count("<section>") == page.count("Learning curves of gymnasium:absent.py") == 2
    assert not re.search("Human|Published|<script>", page)


def test_a_failure_in_another_workers_log_is_the_cause():
    Sweep("dqn_atari", [Point("run", [], 20)]).write(Path("s"))
    Path("s/run").mkdir()
    Path("s/run/log.txt").write_text(f"{START_LINE.format(0, 2)}\nExit status 1\n")
    Path("s/run/log-1.txt").write_text("Error: No space.\nExit status 1\n")
    assert reported("s")[1][0]["note"] == "Error: No space. (log-1.txt)"
