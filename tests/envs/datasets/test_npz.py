import numpy as np
import pytest

from agents.settings import InputError
from agents.types import Steps
from experiments.recipes.sequence import recordings
from experiments.recipes.sequence.readers import open_reader
from tests.recorded import actions, frames, stamps, write_npz


def read(path, keys, split="train"):
    reader = open_reader(str(path))
    return [episode for chunk in reader.chunks(split) for episode in reader.read(chunk, keys)]


@pytest.mark.parametrize("block_bytes", [1, 20_000, 2**20])
def test_episodes_are_the_same_however_blocks_divide_them(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr("envs.datasets.npz._BLOCK_BYTES", block_bytes)
    columns = np.asfortranarray(np.arange(46).reshape(23, 2))
    file = write_npz(tmp_path / "toy.npz", columns=columns, task=list("abcdefghijklmnopqrstuvw"))
    episodes = read(file, ["observation/image", "action", "columns", "task"])
    for number, (_, found, mask) in enumerate(episodes):
        assert stamps(found["observation/image"][2:]) == [[number, t] for t in range(2, len(mask))]
        np.testing.assert_array_equal(found["action"], actions(number, len(mask)))
    assert episodes[2].columns["columns"].tolist() == [[28, 29], [30, 31], [32, 33]]
    assert episodes[2].columns["task"].tolist() == ["o", "p", "q"]


def test_a_runs_recordings_are_a_data_set_with_the_same_episodes_held_out(tmp_path):
    def play(chunk, count):
        return [Steps({"image": frames(chunk, 3)}, {"a": actions(chunk, 3)}, np.arange(3) < 2)]

    recordings.record(tmp_path, 2, 1, play)
    for split, chunks in (("train", [1, 2]), ("val", [0])):
        episodes = read(tmp_path, ["action/a"], split)
        assert [each.columns["action/a"][0, 0] for each in episodes] == chunks
        assert episodes[0].mask.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"action": np.zeros((22, 2))}, "toy.npz has 23 steps, and 22 of action"),
        ({"about": np.array([{}] * 23)}, "about.npy in .*toy.npz holds pickled objects"),
        ({"format_version": 99}, "toy.npz has format 99"),
    ],
)
def test_a_bad_archive_is_named(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        read(write_npz(tmp_path / "toy.npz", **arrays), ["action"])
