"""What leaves the page must not mislead."""

import itertools
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from agents.settings import InputError
from envs.atari_sets import SETS
from experiments import report
from experiments.reporting import (
    curve_charts,
    drawing,
    grouping,
    latex,
    methods,
    overview,
    ranking_charts,
    read_table,
    results,
)
from experiments.storage.searches import Search
from experiments.storage.sweeps import Point, Sweep
from tests.experiments.reporting.folders import made_up, rows_of, stopped, text_of, write_lines
from tests.experiments.reporting.test_rankings import STICKY, ranked, runs
from tests.experiments.reporting.test_reading_aids import organised


def swept(root, **axes):
    """A sweep's list, and for each point what writes its run."""
    combinations = [dict(zip(axes, x, strict=True)) for x in itertools.product(*axes.values())]
    points = [
        Point("_".join(map(str, x.values())), [f"--{k}={v}" for k, v in x.items()], 10**7)
        for x in combinations
    ]
    Sweep("dqn_atari", points).write(Path(root))
    return {x.name: lambda x=x: made_up(f"{root}/{x.name}", 1, *x.flags) for x in points}


def sections_of(*paths, labels=()):
    folders, named = grouping.find(paths, labels)
    return methods.organise(grouping.completed(results.read(folders), named))


def indices(*paths, labels=()):
    return [{x.name: x.index for x in each.methods} for each in sections_of(*paths, labels=labels)]


def test_only_runs_of_its_length_and_protocol_are_called_atari_100k():
    scores = {game: [1, 2] for game in SETS["atari100k"]}
    (long,) = ranked(runs("a", scores, 5 * 10**7, STICKY))
    assert long.subject == "Human-normalised evaluation scores on 26 games, after 50M steps"
    assert "Atari 100k" not in ranked(runs("a", scores, protocol=STICKY))[0].subject
    with drawing.style():
        for draw in ranking_charts.charts(long).values():
            text = " ".join(" ".join(x.get_text() for x in draw(False).texts).split())
            assert "after 50M steps" in text
            assert "sticky actions with probability 0.25" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize(("count", "games"), [(4, 26), (6, 26), (8, 5), (30, 3)])
def test_the_users_methods_share_one_table_in_rank_order(count, games):
    levels = random.Random(0).sample(range(count), count)
    scores = [{game: [x, x + 1] for game in SETS["atari100k"][-games:]} for x in levels]
    groups = [runs(f"munchausen{x}", s, 10**7) for x, s in zip(levels, scores, strict=True)]
    Path("r.tex").write_text(text := latex.document(*organised(*groups)[1:], "r"))
    own = [x for x in text.split(r"\caption")[1:] if x.startswith("{Final")]
    tables = [re.findall(r"munchausen(\d+)", x.partition("tabular")[2]) for x in own]
    wanted = [str(level) for level in reversed(range(count))]
    # With few games the methods are rows, which may go on in a further table.
    assert all(x == wanted for x in (tables if games > 8 else [[*itertools.chain(*tables)]]))
    # It has scores for Pong and Breakout alone.
    assert "CleanRL" not in text
    log = subprocess.run(["pdflatex", "-halt-on-error", "r"], capture_output=True, text=True).stdout
    assert re.findall("Overfull|too large|Output written", log) == ["Output written"]


def test_a_killed_a_damaged_and_an_unstarted_run_are_each_marked_where_they_are_missing():
    make = swept("s", double=[False, True], env=["Pong", "Qbert"], seed=[0, 1])
    folders = {name: write() for name, write in make.items() if name != "True_Qbert_1"}
    stopped(folders["False_Pong_0"])
    for file in folders["True_Pong_1"].glob("*config.yaml"):
        file.write_text("?")
    report.main(["s", "--output=r.html"])
    places = "“dqn double=False” on Pong, “dqn double=True” on Pong and “dqn double=True” on Qbert"
    caption = f"leave out 3 runs (1 damaged, 1 killed, 1 unfinished): {places}"
    tables = Path("r.tex").read_text()
    assert tables.count(latex.escape(caption)) == tables.count(r"\caption{") - tables.count("{Publ")
    assert (
        sum(int(x["left_out"] or 0) for x in rows_of("r-scores.csv") if x["kind"] == "training")
        == 3
    )
    assert re.search(r"False.* & .*1 killed.* & .*\n.*True.* & .*1 damaged.* & .*1 unfin", tables)
    for name in ("aggregates-evaluation-2-games", "profile-evaluation-2-games"):
        assert caption in text_of(Path(f"r-figures/protocol1-{name}.svg").read_text())
    assert "1 run (1 unfinished)" in text_of(Path("r-figures/protocol1-Qbert.svg").read_text())


def test_a_run_of_a_method_that_has_not_begun_is_counted_too():
    swept("s", double=[False, True])["False"]()
    (section,) = sections_of("s")
    assert "leave out 1 run (1 unfinished): True." in latex.document([section], [], "r")


def test_names_and_colours_are_the_same_whichever_runs_have_finished_and_under_any_protocol():
    make = swept("s", n_step=[1, 2, 3], seed=[0, 1])
    stopped(make["3_0"]())
    assert indices("s") == [{"dqn n_step=3": 2}]
    stopped(make["1_1"]())
    make["2_0"]()
    made_up("other", 1, "--n_step=2", "--sticky_actions")
    wanted = {"dqn n_step=1": 0, "dqn n_step=2": 1, "dqn n_step=3": 2}
    assert indices("s", "other") == [wanted, {"dqn n_step=2": 1}]
    with drawing.style():
        keys = overview.draw(["s"], overview.Options()).artists
    assert [key.get_color() for key in keys] == [drawing.pen(n)["color"] for n in range(3)]
    assert len({str(drawing.pen(n)["dashes"]) for n in range(curve_charts.MOST_BANDS)}) == 8


def test_a_label_names_a_method_joins_folders_and_never_pools_a_grid():
    for write in swept("s", double=[False, True], n_step=[1, 3]).values():
        write()
    made_up("a=1/x", 1, "--env=Pong", "--learning_rate=1e-3")
    made_up("b", 1, "--env=Qbert")
    labels = ["λ = 1 =a=1", "λ = 1=b", "Double=s/True*", "Best=s/True_3"]
    (section,) = sections_of("s", labels=labels)
    assert [x.name for x in section.methods][:3] == ["λ = 1", "Double", "Best"]
    assert "pools runs that differ in learning" in latex.document([section], [], "r")
    assert list(indices(labels=["Ours=s/True*"])[0]) == ["Ours n_step=1", "Ours n_step=3"]
    for texts, message in [(["a=1"], "must be a name"), (["A=b", "B=b"], "has two labels")]:
        with pytest.raises(InputError, match=message):
            read_table("s", labels=texts)


def test_seeds_that_each_start_from_their_own_pretraining_run_are_one_method():
    for seed, n_step in itertools.product(range(3), (1, 5)):
        source = made_up(f"pre/n{n_step}_{seed}", 1, f"--seed={seed}", f"--n_step={n_step}")
        made_up(f"tuned/{source.name}", seed, "--env=Pong", f"--init_from={source}")
    found = [(x["method"], x["runs"]) for x in read_table("tuned", table="ranking")[:2]]
    assert found == [("dqn init_from=pre/n1_*", 3), ("dqn init_from=pre/n5_*", 3)]


def test_one_pretraining_is_one_method_on_its_own_game_and_on_others():
    made_up("pre", 1, "--env=Pong")
    for game in ("Pong", "Qbert"):
        made_up(f"tuned/{game}", 1, f"--env={game}", "--init_from=pre")
    assert indices("tuned") == [{"dqn": 0}]


def test_a_label_has_its_last_name_before_its_other_runs_start_and_may_be_greek():
    swept("s", n_step=[1, 3])["1"]()
    assert indices(labels=["Ours=s"]) == [{"Ours n_step=1": 0}]
    assert latex.escape("λ–Σ--") == r"$\lambda$--$\Sigma$-{}-"


def test_a_search_is_ranked_by_its_latest_fresh_seeds_of_which_unstarted_ones_are_missed():
    def point(name, seed, **facts):
        return Point(name, ["--n_step=2", f"--seed={seed}"], 10**7, **facts)

    points = [point("trial=1", 0, trial=1), point("best=0", 7, dropped="superseded")]
    points += [point(f"best=1_{seed}", seed) for seed in (1000, 1001)]
    Sweep("dqn_atari", points, Search({}, [1], {}, best=1)).write(Path("s"))
    for each, score in zip(points, (90, 80, 5), strict=False):
        made_up(f"s/{each.name}", score, *each.flags)
    row = read_table(labels=["Ours=s"], table="scores")[0]
    assert (row["method"], row["mean"], row["runs"], row["left_out"]) == ("Ours", 5, 1, 1)


@pytest.mark.parametrize("top", [2, 20, 60, 122, 400])
def test_own_curves_fill_half_the_axis_and_only_what_is_off_it_is_called_so(top):
    run = made_up("r", 1, "--sticky_actions")
    points = enumerate([top / 2, top], 1)
    write_lines(
        run, *({"step": n * 5 * 10**6, "wall_seconds": n, "train_return": x} for n, x in points)
    )
    with drawing.style():
        figure = curve_charts.of_game(curve_charts.Game.of(sections_of("r")[0], "Breakout"))
    low, high = figure.axes[0].get_ylim()
    assert high - low <= 2.2001 * (top / 2)
    labels = [text.get_text() for text in figure.texts if "published" in text.get_text()]
    ends = [line.get_ydata()[-1] for line in figure.axes[0].lines[1:]]
    assert ["off" in x for x in labels] == [not low <= end <= high for end in ends] != []
