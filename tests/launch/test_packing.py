import os

import pytest

from agents.settings import InputError
from experiments.hardware import compilation_cache, gpus
from experiments.reporting import read_table
from experiments.storage.sweeps import Point
from launch import grid, packing, plan, sweep
from launch.packing import Machine
from tests.programs import TINY_CARTPOLE, python, summary

pytestmark = pytest.mark.long

GYMNAX, CPU = "--env=gymnax:CartPole-v1", Machine(slots=1, cards=0)


def names(root, axes, *fixed, most=0, machine=CPU, experiment="dqn"):
    made = plan.make(experiment, grid.parse(axes.split()), fixed)
    return [point.name for point in packing.packed(made, root, most, machine).points]


def test_seeds_are_packed_where_that_is_faster(tmp_path):
    assert names(tmp_path, "seed=0..2,7 n_step=1,3", GYMNAX) == [
        *("n_step=1_seed=0..2", "n_step=3_seed=0..2", "n_step=1_seed=7", "n_step=3_seed=7")
    ]
    assert names(tmp_path, "seed=0,1", "--env=Acrobot-v1") == ["seed=0", "seed=1"]
    assert names(tmp_path, "seed=0,1", GYMNAX, most=1) == ["seed=0", "seed=1"]
    assert names(tmp_path, "seed=0..3", GYMNAX, machine=Machine(2, 0)) == ["seed=0..1", "seed=2..3"]
    assert names(tmp_path, "seed=0..4", "--env=Acrobot-v1", most=3) == ["seed=0..2", "seed=3..4"]
    with pytest.raises(InputError, match="cannot share a run"):
        names(tmp_path, "seed=0,10", GYMNAX, "--num_seeds=10", most=2)


def test_a_card_takes_as_many_replays_as_fit_in_half_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "least_memory", lambda: 48 * 10**9)
    packed = names(tmp_path, "seed=0..5", machine=Machine(1, 1), experiment="dqn_atari")
    assert packed == ["seed=0..2", "seed=3..5"]


def test_a_seed_that_has_begun_stays_in_its_folder(tmp_path):
    for name in ("n_step=1_seed=0", "n_step=1_seed=1..2"):
        (tmp_path / name).mkdir()
    assert set(names(tmp_path, "seed=0..4 n_step=1,3", GYMNAX)) == {
        *("n_step=1_seed=0", "n_step=1_seed=1..2", "n_step=1_seed=3..4", "n_step=3_seed=0..4")
    }


def test_a_begun_run_keeps_its_seeds_when_the_grid_moves(tmp_path):
    (tmp_path / "seed=0..3").mkdir()
    assert names(tmp_path, "seed=2..5", GYMNAX) == ["seed=0..3", "seed=4..5"]


def test_another_setting_that_ends_in_seed_loses_no_point(tmp_path):
    pairs = [(net, seed) for net in (0, 1) for seed in (0, 1)]
    points = [
        Point(f"net_seed={a}_seed={b}", [f"--net_seed={a}", f"--seed={b}"], 9) for a, b in pairs
    ]
    assert packing.packed(plan.Plan(None, points, None), tmp_path, 0, CPU).points == points


@pytest.mark.slow
@pytest.mark.ci
def test_a_sweep_packs_its_seeds_and_its_points_share_what_they_compile(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    root = tmp_path / "sweep"
    flags = ["--experiment=dqn_cartpole", "--grid=seed=0..3", "--pack=2", f"--workdir={root}"]
    sweep.main([*flags, "--", *TINY_CARTPOLE])
    hits = [x.read_text().count("compilation cache hit") for x in sorted(root.glob("*/log.txt"))]
    assert hits[0] == 0 < hits[1]
    assert len(summary(root / "seed=2..3")["seed_returns"]) == 2
    assert sorted(row["seed"] for row in read_table(root)) == [0, 1, 2, 3]
    assert not list(tmp_path.glob(".cache/qdeck/compiled/*"))


_COMPILES = """
import sys, jax
from experiments.hardware import compilation_cache
with compilation_cache.using(sys.argv[1]):
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    print(jax.jit(lambda x: x * x + 1)(3))
"""


def test_an_entry_that_a_killed_job_left_half_written_is_compiled_again(tmp_path):
    python(_COMPILES, tmp_path)
    entries = list((tmp_path / compilation_cache.machine()).glob("*-cache"))
    assert entries
    for entry in entries:
        os.truncate(entry, entry.stat().st_size // 2)
    assert python(_COMPILES, tmp_path) == "10\n"
