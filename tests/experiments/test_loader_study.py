import pytest

from agents.settings import InputError
from experiments import benchmark
from experiments.benchmarks import loader
from tests.recorded import all_of, source, stamps, write_lerobot


def test_the_larger_data_set_has_each_episode_so_many_times(tmp_path):
    larger = loader._repeated(write_lerobot(tmp_path / "toy", "v3.0"), tmp_path / "larger", 3)
    episodes = all_of(source(larger, instruction_key="none").training)
    firsts = [stamps(episode.observation["image"][2:3])[0] for episode in episodes]
    assert firsts == [[0, 2], [1, 2], [2, 2], [3, 2]] * 3


def test_the_study_asks_for_its_data(tmp_path):
    with pytest.raises(InputError, match="needs --data=DIR"):
        benchmark.main(["--study=loader", f"--data={tmp_path}"])
