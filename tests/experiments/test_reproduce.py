import json
import shlex
import shutil

import numpy as np
import pytest

from agents.settings import InputError
from experiments import reproduce
from experiments.recipes import catalog
from experiments.reproduction import records, scores, tables
from experiments.reproduction.claims import CLAIMS, Claim, Figure
from experiments.reproduction.scores import Published, Score
from experiments.storage.run_folder import RunFolder
from tests.programs import ROOT, TINY_CARTPOLE, contents, summary

TINY = " ".join(["dqn_cartpole", *TINY_CARTPOLE])


@pytest.fixture
def claim(monkeypatch, tmp_path):
    """Makes a claim named tiny, with a file of records of its own."""
    monkeypatch.setattr(records, "FILE", tmp_path / "records.jsonl")
    records.FILE.touch()

    def make(command=TINY, low=1):
        figure = Figure("Last games", Published(None, low, 500), scores.final_score)
        monkeypatch.setitem(CLAIMS, "tiny", Claim(command, "A test", [figure]))

    make()
    return make


def rows(capsys):
    lines = capsys.readouterr().out.splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_the_docs_hold_the_list_and_every_record_is_whole(capsys):
    reproduce.main([])
    assert capsys.readouterr().out in (ROOT / "docs/scores.md").read_text(encoding="utf-8")
    for record in records.read():
        assert record.scores.keys() == {figure.label for figure in CLAIMS[record.name].figures}


@pytest.mark.parametrize("name", CLAIMS)
def test_each_claims_command_is_valid_and_measures_what_its_figures_read(name):
    module, *flags = shlex.split(CLAIMS[name].command)
    settings = catalog.find(module).parse_flags(flags).settings
    measured = [stage for stage in getattr(settings, "stages", ()) if stage.measure]
    if not measured:
        assert settings.flat()["env"].lower().split(":")[-1].split("-")[0] in name
        return

    class Folder:
        """Each point of the study's figure has a value of its own."""

        def summary(self):
            curves = {}
            for index, stage in enumerate(measured):
                x = stage.points()
                means = [100 * index + at for at in range(len(x or [0]))]
                curves[stage.name] = {"x": x, "mean": means, "half_width": None}
            return {"figure": {"curves": curves}}

    figures = CLAIMS[name].figures
    assert len({figure.read(Folder()) for figure in figures}) == len(figures)


def test_a_finished_run_is_scored_untouched_and_recorded_once(claim, cartpole_run, capsys):
    reproduce.main([])
    assert ["`tiny`", "Last games", "1 to 500", "not run", "", ""] in rows(capsys)
    before = contents(cartpole_run)
    for _ in range(2):
        reproduce.main(["tiny", f"--run={cartpole_run}", "--record", "--processor=Abacus"])
    assert contents(cartpole_run) == before

    (record,), ended = records.read(), summary(cartpole_run)
    assert record.scores == {"Last games": (ended["eval_return"], None)}
    assert (record.command, record.seed, record.processor) == (TINY, 0, "Abacus")
    assert record.minutes == pytest.approx(ended["wall_seconds"] / 60, abs=0.051)
    capsys.readouterr()
    reproduce.main([])
    ours = next(row for row in rows(capsys) if row[:1] == ["`tiny`"])
    assert (float(ours[3]), ours[5]) == (pytest.approx(ended["eval_return"], abs=0.5), "matches")


def test_a_rerun_trains_and_a_miss_fails_and_is_recorded(claim, cartpole_run, tmp_path):
    claim(low=499)
    for flag in (f"--run={cartpole_run}", f"--seed=1 --workdir={tmp_path / 'new'}"):
        with pytest.raises(SystemExit, match="1"):
            reproduce.main(["tiny", "--record", *flag.split()])
    assert [record.seed for record in records.read()] == [0, 1]
    assert records.read()[1].digest == summary(tmp_path / "new")["params_sha256"]


def test_a_run_with_other_settings_or_no_end_is_not_scored(claim, cartpole_run, tmp_path):
    def score(run=cartpole_run):
        reproduce.main(["tiny", f"--run={run}", "--record"])

    unfinished = shutil.copytree(cartpole_run, tmp_path / "unfinished")
    (unfinished / "summary.json").unlink()
    with pytest.raises(InputError, match="has not finished"):
        score(unfinished)
    for flag, message in (("n_step=3", "has 5"), ("replay_capacity=2000", "has 300")):
        claim(f"{TINY} --{flag}")
        with pytest.raises(InputError, match=f"tiny needs {flag}, and .* {message}"):
            score()
    claim(f"{TINY} --log_every=50")
    score()
    assert "--log_every=50" not in records.read()[0].command
    assert records.read()[0].command.endswith("--log_every=100")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("drq_brekout", "Did you mean drq_breakout"),
        ("--seed=1", "Give one name"),
        ("drq_boxing --run=x --seed=1", "--seed is for a new run"),
        ("drq_boxing --note=x", "Add --record"),
        ("drq_boxing --run=nowhere", "is no run folder"),
    ],
)
def test_mistakes_are_named(flags, message):
    with pytest.raises(InputError, match=message):
        reproduce.main(flags.split())


def test_several_seeds_give_an_interval_and_several_tasks_a_mean(tmp_path):
    folder = RunFolder(tmp_path)
    folder.finish({"steps": 1, "seed_returns": [1, 2, 6], "results": {"1,0": 1, "0,1": 0.5}})
    # Student's t for two degrees of freedom is 4.303, and the variance is 7.
    assert scores.final_score(folder) == pytest.approx((3, 4.303 * (7 / 3) ** 0.5), rel=1e-3)
    assert str(scores.mean_over_tasks(folder)) == "0.75"


def test_training_returns_are_weighted_by_the_games_that_ended_in_the_span(tmp_path):
    # Line i, at step 10i, follows i games that each scored i.
    lines = [{"step": 10 * i, "games": i * (i + 1) // 2, "train_return": i} for i in range(1, 21)]
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    games = [6] * 3 + [i for i in range(7, 19) for _ in range(i)]
    mean = scores.training_return(55, 180)(RunFolder(tmp_path)).mean
    assert mean == pytest.approx(sum(games) / len(games))
    for span in ((100, 210), (150, 200)):
        with pytest.raises(InputError, match="too few metrics"):
            scores.training_return(*span)(RunFolder(tmp_path))


@pytest.mark.parametrize("name", [name for name in CLAIMS if "minatar" in name or "dopa" in name])
def test_a_claims_own_command_logs_often_enough_for_its_training_games(name, tmp_path):
    module, *flags = shlex.split(CLAIMS[name].command)
    values = catalog.find(module).parse_flags(flags).settings.flat()
    period, envs = values["log_every"], values["num_envs"]
    # A line is written at the first step of all environments that reaches a multiple of the period.
    steps = [-(-due // envs) * envs for due in range(period, values["total_steps"] + 1, period)]
    lines = [{"step": step, "games": step // 100, "train_return": 7} for step in steps]
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert CLAIMS[name].figures[0].read(RunFolder(tmp_path)).mean == pytest.approx(7)


def test_the_trip_figure_is_the_optimum_and_gpi_over_the_training_policies_misses_it():
    angles = np.radians(1.8 * np.arange(51))
    w, places = np.stack([np.cos(angles), np.sin(angles)], 1), np.radians(15 * np.arange(7))
    known = w.max(axis=1)
    explored = np.cos(angles[:, None] - places[None]).max(axis=1) - 0.05 * w.sum(axis=1)
    published = CLAIMS["universal_trip"].figures[0].published
    assert published.mean == pytest.approx(np.maximum(known, explored).mean(), abs=5e-4)
    assert known.mean() == pytest.approx(0.902, abs=5e-4)
    # The optimum is no score of the same algorithm.
    assert published.verdict(Score(known.mean())) == ""


def test_a_cost_under_a_minute_is_not_shown_as_none():
    run = records.Record("universal_trip", "x", 0, {}, 0.4, 1, "Abacus", "1")
    assert "| 0.4 min " in tables.runs(CLAIMS, [run])


@pytest.mark.parametrize(
    ("published", "verdicts"),
    [
        (Published(5, 3, 7), "below matches matches matches above"),
        (Published(5, tolerance=1), "below below matches above above"),
    ],
)
def test_verdicts(published, verdicts):
    assert [published.verdict(Score(x)) for x in (2.9, 3, 4, 7, 7.1)] == verdicts.split()
