import csv
import html
import json
import re
import shutil
from pathlib import Path

import pytest

from agents.settings import InputError
from experiments import dqn_atari, report
from experiments.runtime.run_folder import RunFolder
from experiments.runtime.sweeps import Point, Sweep
from tests.programs import AWKWARD


def made_up(path, score, *flags):
    """A finished run of two lines, whose training games score 1 less than its evaluation."""
    recipe, folder = dqn_atari.PROGRAM.understand(flags).recipe, RunFolder(path)
    folder.path.mkdir(parents=True)
    folder.begin(recipe, {})
    lines = [
        {"step": 10, "wall_seconds": 1, "train_return": 0},
        {"step": 20, "wall_seconds": 2, "train_return": score - 1, "eval_return": score},
    ]
    (folder.path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    folder.finish({"steps": 20, "protocol": recipe.settings.env.protocol() | {"epsilon": 0.01}})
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
    for archive in (Path(__file__).parents[2] / "stored").glob("*.zip"):
        shutil.unpack_archive(archive, f"old/{archive.stem}")
    _, rows, _ = reported("old")
    assert {row["state"] for row in rows} == {"finished"}
    assert {row["game"] for row in rows} >= {"CartPole", "Pong", "Scavenger"}


def test_a_folder_without_runs_is_refused():
    with pytest.raises(InputError, match="holds no run"):
        report.main(["."])
