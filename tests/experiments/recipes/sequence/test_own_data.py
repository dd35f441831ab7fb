"""Data that change after a run has begun, look like other data, or need episodes left out."""

import dataclasses
import json
import re

import numpy as np
import pyarrow.parquet as pq
import pytest

from agents.settings import InputError
from experiments.recipes.sequence import recorded as evaluation
from experiments.recipes.sequence.dataset import DatasetSource
from experiments.recipes.sequence.episode_filter import EpisodeFilter
from experiments.recipes.sequence.policy import Policy
from experiments.recipes.sequence.settings import PRESETS
from tests import recorded
from tests.recorded import all_of, source


def write(file, episodes=20, offset=0.0, **more):
    """Episodes of two steps. The file's size does not depend on `offset`."""
    file.parent.mkdir(exist_ok=True)
    image, action = np.ones((2 * episodes, 3, 3, 3), np.uint8), np.arange(2.0 * episodes) + offset
    np.savez(file, **{"lengths": [2] * episodes, "image": image, "action": action} | more)
    return file


def policy_of(data):
    config = {"data": str(data), "episode_filter": ""}
    return Policy(config, 0, None, None, source(data).interface)


def resumed(data, begun):
    settings = PRESETS["small"].forms["dataset"].replace(data=str(data))
    return DatasetSource(settings.source, settings.agent, begun)


def lengths(found, run):
    return [len(episode.mask) for episode in all_of(found.open(run)[0])]


def test_other_data_of_the_same_size_are_not_taken_for_the_runs_own(tmp_path):
    policy = policy_of(write(tmp_path / "a/x.npz"))
    copy, other = write(tmp_path / "b/x.npz"), write(tmp_path / "c/x.npz", offset=0.5)
    splits = [evaluation.open_episodes(policy, str(data), "", "")[1] for data in (copy, other)]
    assert splits == ["train[19:]", "train"]


def test_evaluation_tells_when_the_runs_data_have_grown(tmp_path, caplog):
    policy = policy_of(write(tmp_path / "x.npz"))
    write(tmp_path / "x.npz", episodes=30)
    evaluation.open_episodes(policy, "", "", "")
    assert "may include episodes that it learned from" in caplog.text


@pytest.mark.parametrize("change", [{"offset": 0.5}, {"episodes": 30}, {"episodes": 10}])
def test_a_run_is_not_resumed_on_data_that_have_changed(tmp_path, change):
    begun = source(write(tmp_path / "x.npz")).interface
    assert resumed(tmp_path / "x.npz", begun).interface == begun
    with pytest.raises(InputError, match=r"x.npz has changed .* 20 episodes.* --init_from"):
        resumed(write(tmp_path / "x.npz", **change), begun)


def test_a_run_from_before_actions_were_hashed_goes_on(tmp_path):
    now = source(write(tmp_path / "x.npz")).interface
    origin = {key: now.origin[key] for key in ("keys", "splits", "info_sha256", "episodes")}
    (old := dataclasses.replace(now, origin=origin)).write(tmp_path)
    now.check_same(tmp_path)
    assert resumed(tmp_path / "x.npz", old).interface == old


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("n=3,17", [3, 17]),
        ("n=[13, 17]", [13, 17]),
        ("n=[10-12]", [10, 11, 12]),
        ("n!=1-17,19, day=2024-03", [0, 18]),
        ("n=[13]", [1, 3]),
    ],
)
def test_a_filter_takes_lists_and_ranges_of_numbers(text, kept):
    keep = EpisodeFilter(text)
    assert [n for n in range(20) if keep("", {"n": str(n), "day": "2024-03"})] == kept


def test_the_advice_for_missing_videos_leaves_their_episodes_out(tmp_path):
    data = recorded.write_lerobot(tmp_path / "toy", "v2.1", (2, 3, 4, 5))
    for episode in (0, 2, 3):
        next(data.glob(f"videos/*/{recorded.TOP}/*{episode}.mp4")).unlink()
    with pytest.raises(InputError, match=r"is missing.*episode_index!=0,2-3") as error:
        source(data, instruction_key="none")
    advised = re.search("--episode_filter='(.*)'", str(error.value))[1]
    assert lengths(source(data, instruction_key="none", episode_filter=advised), tmp_path) == [3]


def test_droids_failures_are_noticed_in_lerobots_format(tmp_path, caplog):
    data, key = recorded.write_lerobot(tmp_path / "toy", "v3.0"), "is_episode_successful"
    info = json.loads((data / "meta/info.json").read_text())
    info["features"][key] = {"dtype": "bool", "shape": [1]}
    (data / "meta/info.json").write_text(json.dumps(info))
    rows = pq.read_table(table := next(data.glob("data/*/*"))).to_pylist()
    recorded.write_table(table, [row | {key: row["episode_index"] != 1} for row in rows])
    source(data, instruction_key="none").open(tmp_path)
    advised = re.search("1 of 4 episodes .* --episode_filter='(.*)'", caplog.text)[1]
    found = source(data, instruction_key="none", episode_filter=advised)
    assert lengths(found, tmp_path) == [5, 3, 6]


def test_a_task_that_is_held_out_whole_is_named(tmp_path, caplog, monkeypatch):
    class Encoder:
        name = sha256 = "made up"

        def __call__(self, texts):
            return np.ones((len(texts), 4), np.float32)

    monkeypatch.setattr("experiments.recipes.sequence.dataset.load_encoder", lambda _: Encoder())
    for last, warned in ((6, False), (5, True)):
        task = ["open it"] * 2 * (100 - last) + ["shut it"] * 2 * last
        source(write(tmp_path / "x.npz", episodes=100, task=task)).open(tmp_path)
        assert ("'shut it'" in caplog.text) == warned


def test_a_filter_that_leaves_nothing_held_out_is_told(tmp_path, caplog):
    source(write(tmp_path / "x.npz"), episode_filter="record!=*:19").open(tmp_path)
    assert "keeps no episode of train[19:]" in caplog.text


def test_bounds_for_an_action_of_whole_numbers_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"--action_high .* only whole numbers"):
        source(write(tmp_path / "x.npz", action=np.arange(40)), action_high="9")


def test_a_start_from_a_policy_without_instructions_has_a_remedy_that_works(tmp_path):
    (plain := source(write(tmp_path / "x.npz")).interface).write(tmp_path)
    told = dataclasses.replace(plain, sentence_encoder={"name": "a/b", "sha256": "0"})
    with pytest.raises(InputError, match="--init_partial"):
        told.check_continues(tmp_path)
