import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from experiments import dqn, plot, report
from experiments.reporting import curve_charts, drawing, methods, read_table, results
from launch import local, sweep
from tests.experiments.reporting.folders import rows_of, text_of
from tests.launch.in_process import in_this_process
from tests.programs import ROOT, metrics, summary

FIXED = "--total_steps=2048 --num_envs=4 --hidden_size=16 --log_every=512 --eval_episodes=5".split()
FAILING = "preset=pqn_seed=2"


@pytest.mark.slow
def test_a_sweep_of_two_presets_with_a_failing_point_is_reported_as_its_files_say(monkeypatch):
    usual = local.command

    def command(plan, point, root):
        return usual(plan, point, root) + (
            ["--learning_rate=1e30"] if point.name == FAILING else []
        )

    monkeypatch.setattr(local, "command", command)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    grid = ["--experiment=dqn_cartpole", "--grid=preset=dqn,pqn", "--grid=seed=0..2"]
    with pytest.raises(SystemExit, match="Not every point has finished"):
        sweep.main([*grid, "--workdir=s", "--", *FIXED])
    report.main(["s", "--output=r.html"])

    runs = {
        "dqn": [Path(f"s/preset=dqn_seed={seed}") for seed in range(3)],
        "pqn learning_rate=0.001": [Path(f"s/preset=pqn_seed={seed}") for seed in range(2)],
    }
    scores = {name: [summary(run)["eval_return"] for run in runs[name]] for name in runs}
    # Of three runs or fewer, the interquartile mean drops none.
    means = {name: np.mean(each) for name, each in scores.items()}
    best, other = sorted(means, key=means.get, reverse=True)
    chance = np.mean([(x > y) + (x == y) / 2 for x in scores[best] for y in scores[other]])

    page = text_of(Path("r.html").read_text())
    assert (
        f"“{best}” ranks first. There are too few runs to say whether it beats “{other}”." in page
    )
    assert f"1. {best} {means[best]:.4g} –" in page
    assert f"2. {other} {means[other]:.4g} {chance:.2f}" in page
    assert f"s/{FAILING} diverged Stopped at step" in page
    assert "are not finite" in page
    assert "n_step 10 – –" in page

    rows = [row for row in rows_of("r-ranking.csv") if row["kind"] == "evaluation"]
    assert {row["method"]: float(row["iqm"]) for row in rows} == pytest.approx(means)
    table = Path("r.tex").read_text()
    for name, each in scores.items():
        cell = rf"{means[name]:.4g}\\{{\tiny min {min(each):.4g} max {max(each):.4g}}}"
        assert cell in table.replace("\\penalty900\\", "")

    (section,) = methods.organise(results.read(results.find(["s"])))
    with drawing.style():
        training = curve_charts.of_game(curve_charts.Game.of(section, "CartPole")).axes[2]
    for line, each in zip(training.lines, runs.values(), strict=False):
        logged = [[(x["step"], x["train_return"]) for x in metrics(run)] for run in each]
        assert line.get_xydata() == pytest.approx(np.mean(logged, axis=0))
    assert len(training.lines) >= 2

    plot.main(["s", "--output=plot.svg"])
    for figure in (Path("plot.svg"), *Path("r-figures").glob("*.svg")):
        assert all(name in text_of(figure.read_text()) for name in ("CartPole", *runs))
        assert figure.name == "plot.svg" or figure.with_suffix(".pdf").read_bytes()[:4] == b"%PDF"


@pytest.mark.long
def test_the_exports_of_a_real_sweep_and_search_say_what_they_lack(monkeypatch):
    """Each point runs in this process, as a launcher would start it."""
    faults = {
        "double=True_env=Acrobot-v1_seed=0": ["--learning_rate=1e30"],
        "double=True_env=Acrobot-v1_seed=1": ["--init_from=absent"],
    }
    monkeypatch.setattr(local, "start_logged", in_this_process(faults))
    fixed = ["--", *FIXED, "--preset=quick_vectors", "--learning_starts=500", "--eval_every=0"]
    grid = ["--grid=double=false,true", "--grid=env=CartPole-v1,Acrobot-v1", "--grid=seed=0,1"]
    with pytest.raises(SystemExit, match="Not every point has finished"):
        sweep.main(["--experiment=dqn", *grid, "--workdir=s", *fixed, "--max_episode_steps=99"])
    search = ["--search=learning_rate=choice:1e-9,1e-3,3e-3", "--prune_at=0.5", "--fresh_seeds=1"]
    sweep.main(["--experiment=dqn", *search, "--workdir=t", *fixed, "--env=CartPole-v1"])
    report.main(["s", "--label=Ours=t", "--label=Double=s/double=True*", "--output=r.html"])

    rows = rows_of("r.csv")
    lost = [(x["method"], x["game"], x["state"]) for x in rows if x["state"] != "finished"]
    assert lost[:2] == [("Double", "Acrobot-v1", "diverged"), ("Double", "Acrobot-v1", "failed")]
    assert {state for _, _, state in lost[2:]} == {"pruned"}
    (fresh,) = Path("t").glob("best=*")
    (ours,) = (
        x for x in read_table(labels=["Ours=t"], table="ranking") if x["kind"] == "evaluation"
    )
    assert (ours["method"], ours["runs"], ours["iqm"]) == ("Ours", 1, summary(fresh)["eval_return"])

    subprocess.run(["pdflatex", "-halt-on-error", "r"], check=True, capture_output=True)
    assert "Overfull" not in Path("r.log").read_text()
    captions = re.findall(
        r"\\caption\{(.*)\}\n\\label\{tab:r-protocol(\d)", Path("r.tex").read_text()
    )
    figures = [(text_of(x.read_text()), x.name[8]) for x in Path("r-figures").glob("protocol*.svg")]
    assert {number for _, number in captions} == {number for _, number in figures} == {"1", "2"}
    for text, number in captions + figures:
        assert "2.048k steps" in text
        assert f"episodes of at most {99 if number == '1' else 500} steps" in text
        assert "An evaluation has 5 episodes" in text
        assert ("Tuned by a search" in text) == (number == "2")
    assert all("2 runs (1 diverged, 1 failed)" in x for x, number in captions if number == "1")
    assert "learning_rate" in text_of(Path("r-figures/search1-settings.svg").read_text())


@pytest.mark.slow
def test_each_seed_of_a_real_run_of_many_counts_as_a_run():
    flags = ["--env=gymnax:CartPole-v1", "--num_seeds=2", "--vary=learning_rate=1e-3,3e-4"]
    dqn.main([*flags, *FIXED, "--workdir=many"])
    rows = read_table("many")
    assert [row["evaluation_score"] for row in rows] == summary(Path("many"))["seed_returns"]
    assert {(row["learning_rate"], row["seed"]) for row in rows} == {
        (rate, seed) for rate in (1e-3, 3e-4) for seed in (0, 1)
    }
    assert [row["runs"] for row in read_table("many", table="scores")] == [2] * 4
