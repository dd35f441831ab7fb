from pathlib import Path

import pytest

from agents.settings import InputError
from experiments import dqn, plot
from experiments.reporting import overview, results
from tests.experiments.reporting.folders import made_up, stopped, text_of, write_lines
from tests.programs import metrics


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drawn(*arguments):
    plot.main([*map(str, arguments), "--output=a.svg"])
    return text_of(Path("a.svg").read_text())


def test_each_run_is_drawn_under_its_name(cartpole_run, pong_run):
    text = drawn(cartpole_run, pong_run, "--against=steps")
    assert "CartPole, dqn, seed 0" in text
    assert "Pong, pqn, seed 0" in text
    (panel,) = overview.of_runs(results.read([cartpole_run]), ["evaluation"], "steps").axes
    logged = [[x["step"], x["eval_return"]] for x in metrics(cartpole_run) if "eval_return" in x]
    assert panel.lines[0].get_xydata().tolist() == logged


def test_a_mistake_leaves_no_picture():
    with pytest.raises(InputError, match="no run folder"):
        drawn(".")
    write_lines(stopped(made_up("s/a", 1)), {"step": 1, "wall_seconds": 1, "train_return": 1})
    with pytest.raises(InputError, match="No run has logged any evaluation score"):
        drawn("s", "--score=evaluation")
    Path("s/a/metrics.jsonl").write_text("[]\n")
    with pytest.raises(InputError, match=r"metrics\.jsonl is damaged"):
        drawn("s/a")
    assert not Path("a.svg").exists()


def test_no_two_runs_share_a_label_and_a_users_text_stays_as_it_is():
    flags = ["--preset=dqn", "--env=gymnasium:absent.py:A-v0"]
    for name, size in {"a": "3", "b": r'"$\\x$"', "c": "3"}.items():
        made_up(name, 1, *flags, f"--env_args=size={size}", program=dqn.PROGRAM)
    text = drawn("a", "b", "c")
    assert "gymnasium:absent.py:A-v0, dqn, env_args=size=3, seed 0, a" in text
    assert "env_args=size=3, seed 0, c" in text
    assert r'env_args=size="$\\x$", seed 0' in text


def test_a_sweep_has_a_panel_for_each_game_and_the_mean_of_each_method(caplog):
    for seed, score in enumerate([2, 4, 9]):
        made_up(f"s/a{seed}", score, "--env=Pong", f"--seed={seed}")
    made_up("s/b", 7, "--env=Qbert", "--double")
    stopped(made_up("s/c", 100, "--env=Qbert", "--double", "--seed=1"), "error", "No space.")
    text = drawn("s")
    assert all(part in text for part in ("Pong", "Qbert", "dqn double=False", "dqn double=True"))
    assert "s/c. Stopped at step 1,234. No space." in caplog.text
    figure = overview.of_methods(results.read(results.find(["s"])), ["evaluation"], "minutes")
    points = [[line.get_xydata().tolist() for line in panel.lines] for panel in figure.axes]
    assert points == [[[[2, 2], [2, 9]], [[2, 5]]], [[[2, 100]], [[2, 7], [2, 7]], [[2, 7]]]]
