import json
import shlex
import subprocess
from pathlib import Path

import pytest

from agents.settings import InputError
from envs.atari_games import GAMES
from experiments.storage.sweeps import Point
from launch import backend, children, grid, plan, sweep

CASES = Path(__file__).parents[3] / "shared/data/config_cases"


def dry_run(capsys, *flags):
    sweep.main(["--dry_run", *map(str, flags)])
    commands = map(shlex.split, capsys.readouterr().out.splitlines())
    return [words[words.index("-m") + 1 :] for words in commands if "-m" in words]


def test_the_named_sets_are_envpools_games():
    axes = grid.parse(["env=Atari-57"])
    assert len(set(axes["env"]) & set(GAMES)) == 57
    names = ["atari3", "Atari-5", "atari10", "atari100k"]
    three, five, ten, short = (set(grid.parse([f"env={name}"])["env"]) for name in names)
    assert list(map(len, (three, five, ten, short))) == [3, 5, 10, 26]
    assert three < five < ten < set(axes["env"]) > short


def test_spellings_of_one_point_are_one_folder():
    made = plan.make("dqn_atari", grid.parse(["learning-rate=1e-4", "env=pong,Pong,ms_pacman"]), [])
    names = ["env=Pong_learning_rate=0.0001", "env=MsPacman_learning_rate=0.0001"]
    assert [point.name for point in made.points] == names


def test_values_that_a_name_cannot_hold_still_get_folders_of_their_own():
    values = ["a/b", "a b", "../a", "a-b", "x" * 300, "y" + "x" * 300]
    names = [point.name for point in plan.make("dqn_atari", {"init_from": values}, []).points]
    assert len(set(names)) == len(values)
    assert all("/" not in name and len(name) < 100 for name in names)


def test_a_file_gives_the_commands_that_flags_do_and_flags_override_it(tmp_path, capsys):
    (tmp_path / "settings.yaml").write_text("n_step: 3\n")
    (tmp_path / "grid.yaml").write_text(
        "\ufeffexperiment: dqn_atari\r\ngrid:\r\n  env: [pong]\r\n  seed: 0..1\r\n"
        f"flags:\r\n  double: yes\r\n  config: {tmp_path}/settings.yaml\r\n  total-steps: 5\r\n"
    )
    flags = [f"--workdir={tmp_path}/s", f"--config={tmp_path}/grid.yaml", "--", "--total_steps=1e3"]
    assert dry_run(capsys, *flags) == [
        "experiments.dqn_atari --preset=dqn "
        f"--seed={seed} --total_steps=1000 --env=Pong --double=True --n_step=3 "
        f"--workdir={tmp_path}/s/env=Pong_seed={seed}".split()
        for seed in range(2)
    ]
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("32,128,256", ["32", "128", "256"]),
        ("08,09,10", ["08", "09", "10"]),
        ("100, 500,", ["100", "500"]),
        ("(1,100), [[2,200],[1,0]]", ["(1,100)", "[[2,200],[1,0]]"]),
        ('{"a": {"b": 1, "c": [2, 3]}},{}', ['{"a": {"b": 1, "c": [2, 3]}}', "{}"]),
        (r"a\,b,c[,d", ["a,b", "c[", "d"]),
    ],
)
def test_values_are_split_at_the_commas_between_them(text, values):
    assert grid.parse([f"a={text}"]) == {"a": values}


def read(folder, text):
    (folder / "s.yaml").write_text(text)
    return grid.read(folder / "s.yaml", ["workdir"])


def test_a_files_values_stay_as_typed(tmp_path):
    text = "workdir:\t1.10\ngrid:\n  a: &a [1.10, 2024_01_05]\n  w: [[1,0], [0,1]]\nflags:\n  b: *a"
    assert read(tmp_path, f"{text}\n  c:") == (
        {"workdir": "1.10"},
        {"a": ["1.10", "2024_01_05"], "w": ["[1,0]", "[0,1]"]},
        {"b": "[1.10,2024_01_05]", "c": ""},
        [],
    )


def test_an_environments_arguments_become_json(tmp_path):
    one, two = {"size": [4, 8], "slippery": False}, {"size": 2, "slippery": False}
    first = "&one {size: [4, 8], slippery: false}"
    file = read(tmp_path, f"flags:\n  env_args: {first}\ngrid:\n  env_args: *one")
    assert json.loads(file.fixed["env_args"]) == one
    assert list(map(json.loads, file.axes["env_args"])) == [one]
    file = read(tmp_path, f"grid:\n  env_args:\n  - {first}\n  - {{<<: *one, size: 2}}")
    assert list(map(json.loads, file.axes["env_args"])) == [one, two]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid:\n  a: [1,500, 2,500]", "line 2: 1,500 is ambiguous"),
        ("grid:\n  a: 1,500, 2,500", "line 2: 1,500 is ambiguous"),
        ("grid:\n  a: [0,5, 0,9]", "line 2: 0,5 is ambiguous"),
        ("grid:\n  a: 1\n  a: 2", "line 3: a is a duplicate key"),
        ("grid:\n  a: [{b: 1}]", "not nested"),
        ("flags:\n  env_args: {a: {1: 2}}", "keys are text"),
        ("workdir: {a: 1}", "not nested"),
        ("grid: [a]", "grid must hold lines"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.skipif(not CASES.is_dir(), reason="../shared/data is absent")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("s_alias", "limit of 20,000 values"),
        ("s_recur", "contains itself"),
        ("s_thousands2", "line 4: 1,000 is ambiguous"),
    ],
)
def test_files_that_people_wrote_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        sweep.main([f"--config={CASES}/{name}.yaml", "--dry_run"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid=lerning_rate=1,2", "no flag --lerning_rate. Did you mean learning_rate"),
        ("--grid=env=Pong,Pnog", "At --env=Pnog: .* no Atari game"),
        ("--grid=seed", "must be a flag and its values"),
        ("--grid=seed=", "no values for seed"),
        ("--grid=seed=0 --grid=seed=1", "has seed twice"),
        ("--grid=seed=0,1 -- --seed 3", "both in the grid and"),
        ("--grid=double=0,1 -- --nodouble", "both in the grid and"),
        ("--grid=seed=0..999 --grid=env=atari57", "57,000 points"),
        ("--grid=seed=0..9999,0..9999", "more values than the 10,000"),
        ("--grid=learning_starts=1,000,2,000", "1,000,2,000 is ambiguous"),
        ("--grid=epsilon_end=0,01", "0,01 is ambiguous"),
        ("--grid=total_steps=100.000,200.000", "100.000 is ambiguous"),
        ("--total_steps=5", "own flags go after --"),
        ("-- --workdir=x", "before the --"),
        ("--experiment=evaluate", "no training program"),
        ("--grid=init_from=,nowhere", "--init_from=nowhere is no run folder"),
        ("--experiment=sequence_policy", "needs --data"),
        ("--gpus=0,1,2 --parallel=1 -- --batch_size=512", "does not divide over 3"),
        ("--slurm_gpus=1", "not for --backend=local"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        sweep.main(["--experiment=dqn_atari", f"--workdir={tmp_path}/s", *flags.split()])
    assert not list(tmp_path.glob("s/[!.]*"))


def test_a_broken_slot_does_not_use_up_the_queue(monkeypatch):
    monkeypatch.setattr(backend, "_REST_SECONDS", 1000)
    taken = []

    def start(point, slot):
        taken.append(slot)
        return [subprocess.Popen(["sleep", "0.3"] if slot else ["false"])]

    backend.work_through([Point("p", [], 1)] * 4, 2, start, stop=print)
    assert taken == [0, 1, 1, 1]


def test_each_place_has_its_own_cores_and_gpus(monkeypatch):
    monkeypatch.setattr(children, "_cores", lambda: list("01234"))
    places = [" ".join(place) for place in children.places(2, "4,5,6,7", "parallel")]
    assert places[0].endswith("taskset -c 0,1 env CUDA_VISIBLE_DEVICES=4,5")
    assert places[1].endswith("taskset -c 2,3 env CUDA_VISIBLE_DEVICES=6,7")
    with pytest.raises(InputError, match="more than the 1 GPUs"):
        children.places(2, "4", "parallel")
