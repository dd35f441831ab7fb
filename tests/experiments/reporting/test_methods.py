import dataclasses
import shutil
from pathlib import Path

import pytest

from agents.settings import Config
from experiments import dqn, dqn_atari, dqn_cartpole
from experiments.reporting import methods, read_table, results
from experiments.runs import Experiment
from tests.experiments.reporting.folders import STORED, made_up


def grouped(*paths):
    """The names of each method's runs, by its label."""
    sections = methods.organise(results.read(results.find(paths)))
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


def test_a_name_has_each_methods_value_of_what_was_varied_and_of_the_length():
    made_up("s/a", 1, "--preset=dqn")
    made_up("s/b", 1, "--preset=dqn", "--double", "--total_steps=100000")
    made_up("s/c", 1, "--preset=pqn", "--eval_epsilon=0.01")
    rows = read_table("s")
    assert [row["method"] for row in rows] == [
        "dqn total_steps=10000000, double=False",
        "dqn total_steps=100000, double=True",
        "pqn total_steps=50000000",
    ]
    # These follow from the presets, and PQN has no replay.
    assert [row["batch_size"] for row in rows] == [32, 32, 128]
    assert [row["replay_capacity"] for row in rows] == [1_000_000, 1_000_000, None]
    assert "discount" not in rows[0]


def test_other_environments_have_raw_scores_only_and_their_arguments_are_kept_apart():
    for name, size in {"a": "3", "b": "4"}.items():
        flags = ["--preset=dqn", "--env=gymnasium:absent.py:Pong", f"--env_args=size={size}"]
        made_up(f"s/{name}", 5, *flags, program=dqn.PROGRAM)
    assert [row["evaluation_human_normalized"] for row in read_table("s")] == [None] * 2
    rows = [row for row in read_table("s", table="ranking") if row["kind"] == "evaluation"]
    assert [(row["scale"], row["rank"], row["iqm"]) for row in rows] == [("raw", 1, 5)] * 2
    assert {row["source"] for row in read_table("s", table="scores")} == {None}
