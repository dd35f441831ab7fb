"""Data that change after a run has begun, look like other data, or need episodes left out."""

import dataclasses
import hashlib
import json
import os
import re
import shutil
import time

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from agents.settings import InputError
from envs.datasets import contents
from experiments import sequence_policy
from experiments.recipes.sequence import recorded as evaluation
from experiments.recipes.sequence.dataset import DatasetSource
from experiments.recipes.sequence.episode_filter import EpisodeFilter
from experiments.recipes.sequence.policy import Policy
from experiments.recipes.sequence.settings import PRESETS
from tests import recorded
from tests.programs import TINY_SEQUENCE
from tests.recorded import all_of, source


def write(file, episodes=20, offset=0.0, **more):
    """Episodes of two steps. The file's size does not depend on `offset`."""
    file.parent.mkdir(exist_ok=True)
    image, action = np.ones((2 * episodes, 3, 3, 3), np.uint8), np.arange(2.0 * episodes) + offset
    np.savez(file, **{"lengths": [2] * episodes, "image": image, "action": action} | more)
    return file


@pytest.fixture
def made_up_encoder(monkeypatch):
    class Encoder:
        name = sha256 = "made up"

        def __call__(self, texts):
            return np.ones((len(texts), 4), np.float32)

    monkeypatch.setattr("experiments.recipes.sequence.dataset.load_encoder", lambda _: Encoder())


def policy_of(data):
    config = {"data": str(data), "episode_filter": ""}
    return Policy(config, 0, None, None, source(data).interface)


def resumed(data, begun):
    settings = PRESETS["small"].make("dataset").replace(data=str(data))
    return DatasetSource(settings.source, settings.agent, begun)


def lengths(found, run):
    return [len(episode.mask) for episode in all_of(found.open(run)[0])]


def test_a_finished_run_is_not_passed_off_as_one_on_new_data(tmp_path):
    data = write(tmp_path / "x.npz")
    flags = [*TINY_SEQUENCE, "--task=dataset", f"--data={data}", f"--workdir={tmp_path}/run"]
    for _ in range(2):
        sequence_policy.main([*flags, "--total_steps=12", "--accuracy_steps=0"])
    write(data, offset=0.5)
    with pytest.raises(InputError, match="changed"):
        sequence_policy.main([*flags, "--total_steps=12", "--accuracy_steps=0"])


def test_other_data_of_the_same_size_are_not_taken_for_the_runs_own(tmp_path):
    policy = policy_of(write(tmp_path / "a/x.npz"))
    copy, other = write(tmp_path / "b/x.npz"), write(tmp_path / "c/x.npz", offset=0.5)
    splits = [evaluation.open_episodes(policy, str(data), "", "")[1] for data in (copy, other)]
    assert splits == ["train[19:]", "train"]


def test_evaluation_asks_for_a_split_when_the_runs_data_have_grown(tmp_path):
    policy = policy_of(write(tmp_path / "x.npz"))
    write(tmp_path / "x.npz", episodes=30)
    with pytest.raises(InputError, match=r"has changed .* --split"):
        evaluation.open_episodes(policy, "", "", "")
    assert len(evaluation.open_episodes(policy, "", "train[20:]", "")[0]) == 10


@pytest.mark.parametrize("change", [{"offset": 0.5}, {"episodes": 30}, {"episodes": 10}])
def test_a_run_is_not_resumed_on_data_that_have_changed(tmp_path, change):
    begun = source(write(tmp_path / "x.npz")).interface
    assert resumed(tmp_path / "x.npz", begun).interface == begun
    with pytest.raises(InputError, match=r"x.npz has changed .* 20 episodes.* --init_from"):
        resumed(write(tmp_path / "x.npz", **change), begun)


@pytest.mark.parametrize("key", ["image", "state", "action", "language_embedding", "mask"])
def test_one_changed_number_in_any_episode_refuses_the_resume(tmp_path, key):
    arrays = {"image": np.ones((40, 3, 3, 3), np.uint8), "action": np.arange(40.0)}
    arrays |= {"state": np.ones(40), "language_embedding": np.ones((40, 2)), "mask": np.ones(40)}
    begun = source(write(tmp_path / "x.npz", **arrays)).interface
    arrays[key][25] = 0
    with pytest.raises(InputError, match="has changed"):
        resumed(write(tmp_path / "x.npz", **arrays), begun)


def change_meta(data):
    rows = pq.read_table(file := next(data.glob("meta/episodes/*/*"))).to_pylist()
    for row in rows[2:]:
        row[f"videos/{recorded.TOP}/from_timestamp"] = 0.6 * (row["episode_index"] == 2)
    recorded.write_table(file, rows)


def change_tasks(data):
    tasks = [{"task_index": i, "task": x} for i, x in enumerate(["even", "other"])]
    recorded.write_table(data / "meta/tasks.parquet", tasks)


def change_video(data):
    recorded.write_video(max(data.glob(f"videos/{recorded.TOP}/*/*")), recorded.frames(1, 9))


@pytest.mark.parametrize("change", [change_meta, change_tasks, change_video])
def test_a_copy_of_a_lerobot_set_resumes_until_it_is_changed(tmp_path, change, made_up_encoder):
    begun = source(recorded.write_lerobot(tmp_path / "toy", "v3.0")).interface
    copy = shutil.copytree(tmp_path / "toy", tmp_path / "copy", copy_function=shutil.copy)
    (copy / "README.md").write_text("A note")
    assert resumed(copy, begun).interface == begun
    change(copy)
    with pytest.raises(InputError, match="has changed"):
        resumed(copy, begun)


def test_a_file_may_be_renamed_unless_that_changes_the_order(tmp_path):
    first, _ = write(tmp_path / "a.npz"), write(tmp_path / "c.npz", offset=1)
    begun = source(tmp_path).interface
    renamed = first.rename(tmp_path / "b.npz")
    assert resumed(tmp_path, begun).interface == begun
    renamed.rename(tmp_path / "d.npz")
    with pytest.raises(InputError, match="has changed"):
        resumed(tmp_path, begun)


def test_a_change_in_a_file_that_hdf5_links_to_refuses_the_resume(tmp_path):
    with h5py.File(tmp_path / "part.bin", "w") as part, h5py.File(tmp_path / "x.h5", "w") as out:
        part["actions"], part["obs/front"] = recorded.actions(1, 4), recorded.frames(1, 4)
        out["data/demo_0"] = h5py.ExternalLink("part.bin", "/")
    begun = source(tmp_path / "x.h5").interface
    with h5py.File(tmp_path / "part.bin", "a") as part:
        part["obs/front"][3, 0, 0] = 0
    with pytest.raises(InputError, match="has changed"):
        resumed(tmp_path / "x.h5", begun)


def test_a_large_set_is_read_again_only_when_a_file_was_written(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(contents, "_LARGE_BYTES", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    caplog.set_level("INFO")
    (file := tmp_path / "x").write_text("one")
    first, status = contents.sha256([file]), file.stat()
    assert contents.sha256([file]) == first
    assert caplog.text.count("checksum") == 1
    time.sleep(0.02)  # A tick of the file system's clock.
    file.write_text("two")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert contents.sha256([file]) != first


def test_a_run_that_stored_only_its_first_actions_goes_on_while_they_stay(tmp_path):
    now = source(file := write(tmp_path / "x.npz")).interface
    listing = [("x.npz", file.stat().st_size)], {"train": list(range(20))}
    origin = {key: now.origin[key] for key in ("keys", "splits", "episodes")}
    origin["info_sha256"] = hashlib.sha256(repr(listing).encode()).hexdigest()
    origin["first_actions_sha256"] = hashlib.sha256(np.arange(2.0).tobytes()).hexdigest()
    old = dataclasses.replace(now, origin=origin)
    assert resumed(file, old).interface == old
    with pytest.raises(InputError, match="has changed"):
        resumed(write(file, offset=1), old)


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


def test_droids_failures_are_noticed_in_lerobots_format(tmp_path):
    data, key = recorded.write_lerobot(tmp_path / "toy", "v3.0"), "is_episode_successful"
    info = json.loads((data / "meta/info.json").read_text())
    info["features"][key] = {"dtype": "bool", "shape": [1]}
    (data / "meta/info.json").write_text(json.dumps(info))
    rows = pq.read_table(table := next(data.glob("data/*/*"))).to_pylist()
    recorded.write_table(table, [row | {key: row["episode_index"] != 1} for row in rows])
    with pytest.raises(InputError, match="1 of 4 episodes") as error:
        source(data, instruction_key="none")
    advised = re.findall("--episode_filter='(.*?)'", str(error.value))
    found = [source(data, instruction_key="none", episode_filter=text) for text in advised]
    assert [lengths(each, tmp_path) for each in found] == [[5, 3, 6], [5, 9, 3, 6]]


def test_a_task_is_not_held_out_whole_unless_that_is_asked_for(tmp_path, made_up_encoder):
    def last(count):
        task = ["open it"] * 2 * (100 - count) + ["shut it"] * 2 * count
        return write(tmp_path / "x.npz", episodes=100, task=task)

    source(last(6))
    with pytest.raises(InputError, match=r"'shut it'.* --held_out_split=none"):
        source(last(5))
    source(last(5), train_split="train[:95]", held_out_split="train[95:]")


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
