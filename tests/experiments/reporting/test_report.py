import contextlib
import re
import shutil
import subprocess
import urllib.parse
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from agents.settings import InputError
from experiments import report
from experiments.reporting import curve_charts, drawing, latex, methods, read_table, results
from experiments.storage import outputs
from experiments.storage.sweeps import Point, Sweep
from tests.experiments.reporting.folders import made_up, rows_of, stopped, text_of
from tests.programs import AWKWARD, contents, start

TEXT = AWKWARD + r" $x_1$ 50% #&{~^\end [語]"
PLAIN, DOUBLE = "dqn double=False", "dqn double=True"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A report on Pong, where random play scores -20.7 and the human 14.6."""
    with contextlib.chdir(root := tmp_path_factory.mktemp("report")):
        for seed, share in enumerate([0, 0.1, 0.2, 0.6, 1]):
            flags = ["--env=Pong", f"--seed={seed}"]
            made_up(f"=s/plain{seed}", -20.7 + 35.3 * share, *flags)
            made_up(f"=s/double{seed}", 14.6 + 3.53 * (1 + seed), *flags, "--double")
        stopped(made_up("=s/<script>", 0, "--env=Pong", "--seed=9"), "diverged", TEXT)
        Path("out/r #1-figures").mkdir(parents=True)
        Path("out/r #1-figures/mine.pdf").touch()
        with outputs.written(Path("out/r #1-figures/protocol7-Alien.pdf")) as earlier:
            earlier.write_text("from an earlier report")
        report.main(["=s", "--output=out/r #1.html"])
    return root / "out"


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A report on two protocols, with a user's text in a method's name."""
    with contextlib.chdir(root := tmp_path_factory.mktemp("awkward")):
        made_up("s/a", 1, "--sticky_actions")
        for name, value in (("b", TEXT), ("c", "--")):
            stopped(made_up(f"s/{name}", 1, f"--init_from={value}"))
        with pytest.warns(UserWarning, match="missing from font"):
            report.main(["s", "--output=r.html"])
    return root


def test_the_page_ranks_the_methods_first_and_says_how_sure_that_is(out):
    page = text_of((out / "r #1.html").read_text())
    top = page[: page.index("Run State Cause")]
    assert f"“{DOUBLE}” ranks first. It is ahead of “{PLAIN}”, with 95% confidence." in top
    # The IQM of five runs is the mean of the middle three.
    assert re.search(rf"1\. {DOUBLE} 1\.300 .* 2\. {PLAIN} 0\.300 .* 1\.00 \[1\.00, 1\.00\]", top)
    assert "10M steps 5 1 diverged 0.380" in top


def test_the_page_has_the_differences_the_failures_and_the_published_scores(out):
    page = text_of((out / "r #1.html").read_text())
    assert f"Method double {PLAIN} False {DOUBLE} True" in page
    assert f"=s/<script> diverged Stopped at step 1,234. {' '.join(TEXT.split())}" in page
    assert f"{PLAIN} 10M steps -7.286 min -20.7 max 14.6 5 runs" in page
    assert "DQN (Dopamine) published , other protocol 10M steps – 18.04 min 16.85 max 18.94" in page
    assert "DQN (CleanRL) published 10M steps – 20.4" in page


def test_every_link_leads_somewhere_and_nothing_is_fetched(out):
    page = (out / "r #1.html").read_text()
    ids, links = re.findall(r' id="(.*?)"', page), set(re.findall(r'href="(.*?)"', page))
    assert len(ids) == len(set(ids))
    assert {link[1:] for link in links if link.startswith("#")} <= set(ids)
    files = {out / urllib.parse.unquote(link) for link in links if link.startswith("./")}
    assert files == set(out.rglob("[!.]*")) - {out / "r #1.html", out / "r #1-figures/mine.pdf"}
    assert all(link.startswith(("#", "./", "data:")) for link in links)
    assert {source[:5] for source in re.findall(r'src="(.*?)"', page)} == {"data:"}
    assert "<script" not in page


def test_each_figure_stands_alone_as_svg_and_pdf(out):
    figures = sorted((out / "r #1-figures").glob("*.svg"))
    assert len(figures) == 7
    for figure in figures:
        text = text_of(figure.read_text())
        assert all(part in text for part in ("Pong", PLAIN, DOUBLE))
        assert b"/FontFile2" in figure.with_suffix(".pdf").read_bytes()
    assert "DQN (Dopamine), published, other protocol" in text_of(figures[0].read_text())
    assert (out / "r #1-figures/mine.pdf").exists()


def test_the_curves_are_the_means_and_the_published_points(out):
    (section,) = methods.organise(results.read(results.find([out.parent / "=s"])))
    with drawing.style():
        panels = curve_charts.of_game(curve_charts.Game.of(section, "Pong")).axes

    def drawn(panel):
        return [np.round(line.get_xydata(), 3).tolist() for line in panel.lines]

    by_steps, by_time = map(drawn, panels[2:])
    assert [[5e6, 0], [1e7, -8.286]] in by_steps
    assert [[1, 0], [2, -8.286]] in by_time
    dopamine = [-20.19, -18.36, -16.12, -13.74, -1.48, 18.04]
    steps = [250e3, 500e3, 750e3, 1e6, 2e6, 1e7]
    assert list(map(list, zip(steps, dopamine, strict=True))) in by_steps


def test_each_of_a_crowd_of_methods_has_a_line_of_its_own_style():
    for size in range(1, 13):
        made_up(f"s/{size:02}", size, "--total_steps=20", f"--hidden_size={size}")
    (section,) = methods.organise(results.read(results.find(["s"])))
    with drawing.style():
        _, training = curve_charts.of_game(curve_charts.Game.of(section, "Breakout")).axes
    (lines,) = training.collections
    expected = [[[10, 0], [20, size - 1]] for size in range(1, 13)]
    assert [each.tolist() for each in lines.get_segments()] == expected
    assert len(set(map(str, zip(lines.get_colors(), lines.get_linestyles(), strict=True)))) == 12
    assert training.get_xlim()[1] >= 20
    assert training.get_ylim()[1] >= 11


def test_the_csv_files_are_the_python_tables(out, monkeypatch):
    monkeypatch.chdir(out.parent)
    for table in ("runs", "scores", "ranking", "curves"):
        rows = read_table("=s", table=table)
        spelled = [{k: "" if v is None else str(v) for k, v in row.items()} for row in rows]
        # A spreadsheet would run the name.
        inert = [row | {"run": f"'{row['run']}"} if "run" in row else row for row in spelled]
        assert rows_of(out / f"r #1-{table}.csv".replace("-runs", "")) == inert
    iqms = {(x["method"], x["kind"]): float(x["iqm"]) for x in rows_of(out / "r #1-iqm.csv")}
    assert iqms["dqn_atari dqn", "evaluation"] == pytest.approx(0.3)
    assert iqms["dqn_atari dqn double=True", "training"] == pytest.approx(1.3 - 1 / 35.3)


def test_protocols_are_kept_apart_and_users_text_stays_text(awkward):
    page, spaced = (awkward / "r.html").read_text(), " ".join(TEXT.split())
    assert "sticky_actions Protocol 1 0.25 Protocol 2 0.0" in text_of(page)
    assert "<b>;" not in page
    assert f"init_from={spaced}" in text_of(page)
    drawn = ElementTree.parse(awkward / "r-figures/protocol2-Breakout.svg").getroot()
    assert f"init_from={spaced}" in " ".join(" ".join(drawn.itertext()).split())
    assert rows_of(awkward / "r.csv")[1]["changes"] == f"init_from={TEXT}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_the_latex_compiles_alone_and_within_a_paper(out):
    shutil.copy(out / "r #1.tex", "r.tex")
    every = latex.escape(TEXT + "".join(map(chr, range(400))))
    body = rf"\input{{r}} \typeout{{It goes on}} \raggedright {every}"
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    )
    for name in ("r", "paper"):
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", name]
        log = subprocess.run(command, capture_output=True, text=True).stdout
        assert f"Output written on {name}.pdf" in log, log
        assert name == "paper" or "Overfull" not in log
    assert "It goes on" in log


def test_the_latex_has_the_scores(out):
    text = (out / "r #1.tex").read_text()
    assert r"$-$7.286\\{\tiny min\penalty900\ $-$20.7 max\penalty900\ 14.6}" in text
    assert r"10M steps & \raggedleft 5 & \raggedleft 1.300" in text


def test_a_sweep_that_has_not_begun_has_a_page():
    Sweep("dqn_atari", [Point("later", [], 20)]).write(Path("s"))
    report.main(["s"])
    page = text_of(Path("report.html").read_text())
    assert "No run has a final score to rank by." in page
    assert "s/later unfinished It has not started." in page


@pytest.mark.parametrize(
    ("output", "message"),
    [("a.pdf", r"must end in \.html"), ("b.html", "is a folder"), ("c.html", "is a file")],
)
def test_a_bad_output_is_refused_before_anything_is_written(output, message):
    made_up("run", 1)
    Path("b.tex").mkdir()
    Path("c-figures").touch()
    before = contents(Path())
    with pytest.raises(InputError, match=message):
        report.main(["run", f"--output={output}"])
    assert contents(Path()) == before


@pytest.mark.slow
def test_the_commands_processes_write_what_one_process_does(tmp_path):
    for seed in range(30):
        made_up(tmp_path / f"s/{seed}", seed, f"--seed={seed}", f"--double={seed % 2}")
    report.main([f"{tmp_path}/s", "--output=one/r.html"])
    with start("report", tmp_path / "s", f"--output={tmp_path}/several/r.html") as process:
        assert "30 of 30 runs count" in process.communicate()[0]
    assert contents(Path("several")) == contents(Path("one"))


@pytest.mark.parametrize("name", ["p.html", "p.tex", "p-iqm.csv", "p-figures/protocol1-Pong.pdf"])
def test_a_users_file_is_refused_before_any_run_is_read(name, monkeypatch):
    made_up("run", 1)
    Path("p-figures").mkdir()
    Path(name).write_text("mine")
    before = contents(Path())
    monkeypatch.delattr(results, "read")
    with pytest.raises(InputError, match=f"{name} exists"):
        report.main(["run", "--output=p.html"])
    assert contents(Path()) == before


@pytest.mark.parametrize("ignored", [(), (outputs.LIST,)], ids=["listed", "unlisted"])
def test_a_report_replaces_its_own_files_unless_they_were_edited(out, ignored):
    Path("s").mkdir()
    Sweep("dqn", [Point("later", [], 1)]).write(Path("s"))
    for copy in ("same", "edited"):
        shutil.copytree(out, copy, ignore=shutil.ignore_patterns(*ignored))
    report.main(["s", "--output=same/r #1.html"])
    assert [row["run"] for row in rows_of("same/r #1.csv")] == ["s/later"]
    assert [path.name for path in Path("same/r #1-figures").glob("[!.]*")] == ["mine.pdf"]

    with Path("edited/r #1.tex").open("a") as file:
        file.write("% mine")
    with pytest.raises(InputError, match=r"r #1\.tex .* Move it away"):
        report.main(["s", "--output=edited/r #1.html"])


def test_a_stored_secret_is_in_none_of_the_files():
    name = "env_args=api_key-hunter2_0123abcd"
    given = {"env_args": "api_key=hunter2,mode=1"}
    made_up(f"s/{name}", 1, stored=given, protocol={"env": "Pong"} | given)
    stopped(Path("s", name), "error", "The server refuses hunter2.")
    flags = [f"--env_args={given['env_args']}"]
    Sweep("dqn", [Point(name, flags, 1), Point(f"{name}9", flags, 1)]).write(Path("s"))
    report.main(["s", "--output=out/r.html"])
    assert not any(b"hunter2" in data for data in contents(Path("out")).values())
    row, _ = rows_of("out/r.csv")
    assert (row["run"], row["protocol"]) == ("s/0123abcd", "env_args=api_key=hidden,mode=1")
