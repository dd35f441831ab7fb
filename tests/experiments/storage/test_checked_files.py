"""Damage to the files at the top of a run folder, and the remedies that are printed for it."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from agents import specs
from agents.settings import InputError
from agents.types import Steps
from experiments.recipes.sequence import interface, recordings
from experiments.settings.yaml_files import read_yaml
from experiments.storage import run_folder, sweeps
from experiments.storage.checked_files import Damaged
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.metrics import read_metrics
from experiments.storage.run_folder import RunFolder
from tests.experiments.storage.toy_run import SETTINGS, Counter, edit, flip, train
from tests.programs import contents

LINES = [
    {"step": 10, "wall_seconds": 1.5, "eval_return": 328.0},
    {"step": 20, "wall_seconds": 1.5, "eval_return": 50.0},
    {"step": 30, "wall_seconds": 1.5, "eval_return": 78.0},
]
INTERFACE = interface.Interface({"x": specs.Array((2,), "uint8")}, {"a": specs.Discrete(3)}, {})
POINT = sweeps.Point("run", ["--seed=0"], 30)
READERS = {
    "config.yaml": lambda run: RunFolder(run).stored_values(),
    "run.json": lambda run: RunFolder(run).description(),
    "inputs.json": lambda run: RunFolder(run).inputs(),
    "interface.json": lambda run: INTERFACE.check_same(run),
    "summary.json": lambda run: RunFolder(run).summary(),
    "metrics.jsonl": read_metrics,
    "../sweep.json": lambda run: sweeps.read(run.parent),
}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    sweeps.Sweep("toy", [POINT]).write(root)
    INTERFACE.write(train(root / "run"))
    return root


@pytest.fixture
def run(sweep, tmp_path):
    return shutil.copytree(sweep, tmp_path / "it's [1]") / "run"


def test_the_files_are_plain_json_and_yaml(run):
    assert list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines())) == LINES
    assert read_metrics(run) == LINES
    assert json.loads((run / "inputs.json").read_text())["phi"] == "abc"
    assert RunFolder(run).description() == {"format_version": 3, "commit": "123"}
    assert RunFolder(run).summary() == {"format_version": 3, "steps": 30, "best_step": 10}
    copy = shutil.copy(run / "config.yaml", run.parent)
    edit(Path(copy), "seed: 0", "seed: 4")
    run_folder.check_config(Path(copy))
    assert read_yaml(Path(copy)) == SETTINGS.record() | {"seed": 4}


@pytest.mark.parametrize("name", READERS)
def test_a_flipped_bit_or_a_cut_anywhere_changes_nothing_or_is_named(run, name):
    path, read = run / name, READERS[name]
    whole, before = path.read_bytes(), read(run)
    for at in range(0, len(whole), 3):
        flipped = whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
        for data in (flipped, whole[:at]):
            path.write_bytes(data)
            try:
                found = read(run)
            except InputError as error:
                found = before if path.name in str(error) and "damaged" in str(error) else error
            assert found == before


@pytest.mark.parametrize("name", ["config.yaml", "run.json", "inputs.json", "interface.json"])
@pytest.mark.parametrize("damage", [flip, Path.unlink])
def test_the_printed_command_mends_a_file_that_a_run_cannot_make_again(run, name, damage):
    before = contents(run)
    damage(run / name)
    with pytest.raises(Damaged, match=name) as error:
        READERS[name](run)
    command, *files = shlex.split(error.value.remedy.partition(": ")[2])
    assert command == "cp"
    shutil.copy(*files)
    assert contents(run) == before


def test_a_config_cut_at_a_lines_end_is_not_filled_with_defaults(run):
    lines = (run / "config.yaml").read_text().splitlines(keepends=True)
    for count in range(len(lines)):
        (run / "config.yaml").write_text("".join(lines[:count]))
        for refuse in (train, lambda run: run_folder.check_config(run / "config.yaml")):
            with pytest.raises(Damaged, match=r"config.yaml is damaged: .* spare copy"):
                refuse(run)


def test_a_run_without_a_description_has_none(tmp_path):
    RunFolder(tmp_path).begin(SETTINGS, {})
    assert RunFolder(tmp_path).description() == {}


def test_the_same_command_writes_a_damaged_summary_again(run, caplog):
    edit(run / "summary.json", '"best_step": 10', '"best_step": 30')
    assert sweeps.status(run.parent, POINT).state == "failed"
    assert (RunFolder(run).finished_steps(), Checkpoints(run).load_policy()[0]) == (0, 10)
    assert RunFolder(train(run)).summary()["best_step"] == 10
    assert "summary.json is damaged" in caplog.text


@pytest.mark.parametrize(
    ("change", "problem", "intact"),
    [
        (lambda a, b, c: [a, b.replace("50", "58"), c], "does not match .* line 2", [10, 30]),
        (lambda a, b, c: [a, c], "lost or gained a line before line 2", [10, 30]),
        (lambda a, b, c: [a, b], "ends at step 20, though the run has logged step 30", [10, 20]),
        (lambda a, b, c: [a, '{"loss": 1}\n', b, c], "no step in line 2", [10, 20, 30]),
        (lambda a, b, c: [a, b, "[]\n"], "no JSON object in line 3", [10, 20]),
    ],
)
def test_damaged_metrics_are_refused_until_a_resume_drops_them(
    run, caplog, change, problem, intact
):
    path = run / "metrics.jsonl"
    path.write_text(text := "".join(change(*path.read_text().splitlines(keepends=True))))
    with pytest.raises(Damaged, match=f"metrics.jsonl is damaged: .*{problem}"):
        read_metrics(run)
    train(run)
    assert (run / "metrics.jsonl.damaged").read_text() == text
    caplog.clear()
    assert read_metrics(run) == [line for line in LINES if line["step"] in intact]
    assert "may lack lines" in caplog.text


def test_a_line_cut_off_by_a_kill_is_no_damage(run, caplog):
    for name, text in (("metrics.checksums", "0123abcd\n"), ("metrics.jsonl", '{"step": 4')):
        with (run / name).open("a") as file:
            file.write(text)
    assert read_metrics(run) == read_metrics(train(run)) == LINES
    assert not caplog.text


def test_metrics_without_their_checksums_are_read_with_a_warning(run, caplog):
    (run / "metrics.checksums").unlink()
    assert read_metrics(run) == LINES
    assert "metrics.checksums is cut short or missing" in caplog.text


@pytest.mark.parametrize("name", ["config.yaml", "summary.json", "checkpoints/20/progress.json"])
def test_every_reader_refuses_a_later_format_that_one_file_tells_of(run, name):
    key = "format_version" if name == "config.yaml" else '"format_version"'
    edit(run / name, f"{key}: 3", f"{key}: 4")
    before = contents(run)
    for read in (
        *(READERS[name] for name in ("config.yaml", "run.json", "summary.json", "metrics.jsonl")),
        lambda run: RunFolder(run).finished_steps(),
        lambda run: Checkpoints(run).load_policy(10),
        lambda run: Checkpoints(run).restore(Counter()),
        train,
    ):
        with pytest.raises(InputError, match=f"{name} has format 4, .* Upgrade qdeck"):
            read(run)
    assert "has format 4" in sweeps.status(run.parent, POINT).detail
    assert contents(run) == before


def test_a_flipped_bit_in_recorded_episodes_changes_nothing_or_is_named(tmp_path):
    episode = Steps({"x": np.arange(6).reshape(3, 2)}, {"a": np.arange(3)}, np.ones(3, bool))
    recording, _ = recordings.record(tmp_path, 1, 1, lambda chunk, count: [episode])
    path = tmp_path / "episodes/00001.npz"
    for at in range(0, path.stat().st_size, 5):
        flip(path, at, at % 8)
        try:
            found = recording[0]
        except Damaged:
            found = [episode]
        assert repr(found) == repr([episode])
        flip(path, at, at % 8)
