"""What keeps a report readable with many methods, many settings or failed runs."""

import dataclasses
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from agents.settings import InputError
from experiments import dqn_atari
from experiments.benchmarks import reporting
from experiments.reporting import (
    curve_charts,
    drawing,
    latex,
    methods,
    overview,
    page,
    rankings,
    read_table,
    results,
)
from tests.experiments.reporting.folders import made_up, stopped, text_of
from tests.experiments.reporting.test_rankings import runs


def organised(*groups):
    found = [run for group in groups for run in group]
    (section,) = methods.organise(found)
    return found, [section], rankings.rank(section)


def page_of(*groups):
    found, sections, ranked = organised(*groups)
    page.write(Path("r.html"), found, sections, ranked, {x: {} for x in (*sections, *ranked)}, {})
    return Path("r.html").read_text()


def test_a_long_legend_says_once_what_its_names_repeat():
    names = [f"dqn learning_rate={rate}, n_step={n}" for rate in (1, 2, 3) for n in range(8)]
    with drawing.style():
        legend = [(name, drawing.pen(index)) for index, name in enumerate(names)]
        figure, _ = drawing.figure("", "", drawing.Layout(1, 1), legend)
    _, _, heading, *entries = figure.texts
    assert heading.get_text() == "dqn learning_rate, n_step:"
    assert [x.get_text() for x in entries] == [f"{r}, {n}" for r in (1, 2, 3) for n in range(8)]
    assert len({x.get_position() for x in entries}) == 24
    assert len({x.get_position()[1] for x in entries}) <= 4


def test_a_method_with_no_curve_is_in_no_legend():
    made_up("s/a", 1)
    (stopped(made_up("s/b", 1, "--double"), "diverged") / "metrics.jsonl").unlink()
    (section,) = methods.organise(results.read(results.find(["s"])))
    with drawing.style():
        of_game = curve_charts.of_game(curve_charts.Game.of(section, "Breakout"))
        of_plot = overview.draw(["s"], overview.Options())
    for figure in (of_game, of_plot):
        labels = [x.get_text() for x in figure.texts]
        assert [x for x in labels if x.startswith("dqn")] == ["dqn double=False"]


def test_failed_runs_are_counted_beside_the_scores_that_they_are_missing_from():
    def groups():
        return runs("a", {"Pong": [1, None]}), runs("b", {"Pong": [None, None]})

    text = text_of(page_of(*groups()))
    assert "Not ranked, because every run failed: “b”." in text
    # The human scores 14.6.
    assert "Pong 14.6 1 run 1 diverged – 2 diverged" in text
    tables = latex.document(*organised(*groups())[1:], "r")
    assert r"1\\{\tiny 1 left out}" in tables
    assert "The scores leave out 3 runs (3 diverged): ``a'' on Pong and ``b'' on Pong." in tables


def test_seeds_of_one_folder_share_a_row_only_if_all_ended_alike():
    def members(folder, scores):
        for run in runs(folder, {"Pong": scores}):
            yield dataclasses.replace(run, name=f"{folder} [seed={run.seed}]", folder=folder)

    text = text_of(page_of(members("a", [None] * 3), members("b", [1, None])))
    assert "Cause a (all 3 runs) diverged b [seed=1] diverged Settings" in text


def test_the_step_of_a_divergence_is_given_once():
    stopped(made_up("a", 1), "diverged", "The loss is not finite at step 1234. Try again.")
    assert read_table("a")[0]["note"] == "Stopped at step 1,234. The loss is not finite. Try again."


def test_many_settings_of_one_agent_do_not_bury_those_that_were_varied():
    (a,), (b,) = runs("a", {"Pong": [1]}), runs("b", {"Pong": [0]})
    a.values |= {"rate": 1} | {f"own{n}": n for n in range(9)}
    b.values |= {"rate": 2}
    shown, _, folded = text_of(page_of([a, b])).partition("9 more settings")
    assert "rate 1 2" in shown
    assert "own8" not in shown
    assert "own8 8 –" in folded


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_the_tables_fit_a_paper_of_two_columns_and_can_be_referred_to():
    groups = [runs(f"munchausen{n}", {"Maze": range(300, 305)}, protocol={}) for n in range(5)]
    Path("r.tex").write_text(latex.document(*organised(*groups)[1:], "r #1"))
    body = r"\begin{document}Text \input{r}\end{document}"
    Path("paper.tex").write_text(r"\documentclass[twocolumn]{article}" + body)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    assert "Overfull" not in subprocess.run(command, capture_output=True, text=True).stdout
    assert dict(re.findall(r"newlabel{(.*?)}{{(\d)}", Path("paper.aux").read_text())) == {
        "tab:r-1-protocol1-ranking-evaluation": "1",
        "tab:r-1-protocol1-scores-evaluation": "2",
    }


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_a_paper_can_input_more_tables_than_latex_lets_wait():
    _, sections, ranked = organised(runs("a", {"Maze": [1]}, protocol={}))
    Path("r.tex").write_text(latex.document(sections, ranked * 70, "r"))
    Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{r}\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    subprocess.run(command, capture_output=True, check=True)
    assert Path("paper.aux").read_text().count("newlabel") == 71


def test_the_benchmarks_runs_are_read_as_finished_runs_of_24_methods():
    reporting.write_sweep(Path("s"), runs=25)
    rows = read_table("s")
    assert {(x["state"], x["experiment"]) for x in rows} == {("finished", dqn_atari.PROGRAM.name)}
    assert len({row["method"] for row in rows}) == 24
    assert [row["game"] for row in rows] == ["Alien"] * 24 + ["Amidar"]


def test_the_benchmark_writes_into_no_folder_of_other_files():
    Path("mine.txt").touch()
    with pytest.raises(InputError, match="holds no sweep"):
        reporting.measure(1, ".")
