import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from agents.settings import InputError
from envs.datasets.lerobot import LeRobotReader
from tests import recorded
from tests.recorded import STILL, TOP, WRIST, stamps

KEYS = [TOP, WRIST, STILL, "observation.state", "action", "task"]
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("lerobot")
    return {
        version: recorded.write_lerobot(root / version, version) for version in ("v2.1", "v3.0")
    }


@pytest.fixture(params=["v2.1", "v3.0"])
def folder(request, originals, tmp_path):
    return shutil.copytree(originals[request.param], tmp_path / "a: [b] é")


def read(folder, split="train"):
    reader = LeRobotReader(folder)
    return [episode for chunk in reader.chunks(split) for episode in reader.read(chunk, KEYS)]


def last(folder, pattern):
    return max(folder.glob(pattern))


def edit_table(folder, change):
    file = last(folder, "data/*/*")
    recorded.write_table(file, change(pq.read_table(file).to_pylist()))


def edit_info(folder, **values):
    file = folder / "meta/info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def test_any_part_of_any_episode_has_its_own_frames_and_rows(folder):
    episodes, rng = read(folder), np.random.default_rng(0)
    assert [episode.mask.tolist() for episode in episodes] == [[True] * n for n in (5, 9, 3, 6)]
    for number, (_, found, mask) in enumerate(episodes):
        np.testing.assert_allclose(found["action"], recorded.actions(number, len(mask)))
        assert found["observation.state"][2].tolist() == [number, 2, 1]
        assert set(found["task"]) == {["even", "odd"][number % 2]}
        for start in range(len(mask)):
            stop = rng.integers(start, len(mask)) + 1
            for key in (TOP, WRIST, STILL):
                assert stamps(found[key][start:stop]) == [[number, t] for t in range(start, stop)]


@pytest.mark.parametrize(
    ("split", "lengths"),
    [("train[1:3]", [9, 3]), ("train[:50%]", [5, 9]), ("train[-1:] + train[:1]", [6, 5])],
)
def test_a_part_of_a_split_is_written_as_in_rlds(originals, split, lengths):
    assert [len(episode.mask) for episode in read(originals["v3.0"], split)] == lengths


def test_the_data_sets_own_splits_are_kept(folder):
    edit_info(folder, splits={"train": "0:3", "val": "3:4"})
    assert [len(episode.mask) for episode in read(folder, "val")] == [6]
    with pytest.raises(InputError, match=r"no episodes in 'test'. Its splits are train, val"):
        read(folder, "test")


def test_the_episodes_that_were_downloaded_are_read_and_counted(folder):
    whole = LeRobotReader(folder).digest
    for file in [*folder.glob("*/chunk-001/**/episode_*"), *folder.glob("videos/*/*/file-001.mp4")]:
        file.unlink()
    assert [len(episode.mask) for episode in read(folder)] == [5, 9]
    assert "with 2 of its 4 episodes here" in LeRobotReader(folder).title
    assert LeRobotReader(folder).digest != whole


def test_a_camera_that_was_not_downloaded_is_no_image(folder):
    for file in folder.glob(f"videos/**/{WRIST}/**/*.mp4"):
        file.unlink()
    reader = LeRobotReader(folder)
    assert [reader.fields[key].is_image for key in (TOP, WRIST)] == [True, False]
    assert len(reader.chunks("train")) == 4


def test_a_missing_video_is_named_with_its_episode(originals, tmp_path):
    folder = shutil.copytree(originals["v2.1"], tmp_path / "toy")
    last(folder, f"videos/*/{TOP}/*").unlink()
    with pytest.raises(InputError, match=r"top/episode_000003.mp4 \(episode 3\) is missing"):
        read(folder)
    reader = LeRobotReader(folder)
    others = reader.read(reader.chunks("train")[3], KEYS, lambda _, x: x["episode_index"] != "3")
    assert list(others) == []


def shorten(folder):
    file = last(folder, f"videos/**/{TOP}/**/*.mp4")
    recorded.write_video(file, recorded.frames(0, 4))


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shorten, r"mp4 \(episode 3\) has [14] frames, and its rows need 6"),
        (lambda x: cut(last(x, "videos/**/*.mp4")), r"mp4 \(episode [23]\) is cut off"),
        (lambda x: cut(last(x, "data/*/*")), r"parquet \(episode [03]\) is cut off"),
        (lambda x: cut(x / "meta/info.json"), "info.json is cut off"),
        (lambda x: last(x, "meta/tasks.*").unlink(), r"tasks\.\w+ is missing"),
        (lambda x: [f.write_text(POINTER) for f in x.rglob("*.mp4")], "mp4 .* Git LFS pointer"),
        (lambda x: [f.write_text(POINTER) for f in x.glob("data/*/*")], "parquet is a Git LFS"),
        (lambda x: edit_table(x, lambda rows: rows[:-1]), r"3\) has 5 rows, and meta/ says 6"),
        (
            lambda x: edit_table(x, lambda rows: [*rows[:-1], rows[-1] | {"action": [1.0]}]),
            r"action of .*\(episode 3\) has rows of different lengths",
        ),
        (
            lambda x: edit_table(x, lambda rows: [*rows[:-1], rows[-1] | {"task_index": 7}]),
            r"\(episode 3\) has the task_index 7",
        ),
        (
            lambda x: edit_table(
                x, lambda rows: [{"episode_index": r["episode_index"]} for r in rows]
            ),
            r"\(episode [03]\) has no observation.state. It has episode_index",
        ),
        (lambda x: edit_info(x, codebase_version="v4.0"), "version v4.0, and qdeck reads v2.0, v2"),
    ],
)
def test_a_fault_is_named_before_any_frame_is_decoded(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        read(folder)


def test_a_row_whose_time_has_no_frame_is_named(originals, tmp_path):
    folder = shutil.copytree(originals["v2.1"], tmp_path / "toy")
    edit_table(folder, lambda rows: [r | {"timestamp": r["timestamp"] + 9} for r in rows])
    with pytest.raises(InputError, match=r"mp4 \(episode 3\) has 6 frames, and its rows need 96"):
        read(folder)[3].columns[TOP][:]


@pytest.mark.parametrize("scale", [0, 0.6])
def test_rows_that_would_share_a_frame_are_refused(folder, scale):
    edit_table(folder, lambda rows: [r | {"timestamp": scale * r["timestamp"]} for r in rows])
    with pytest.raises(InputError, match=r"\(episode [03]\) has the timestamp .* 10 fps"):
        read(folder)


def test_late_timestamps_do_not_reach_into_the_next_episodes_frames(originals, tmp_path):
    folder = shutil.copytree(originals["v3.0"], tmp_path / "toy")
    edit_table(folder, lambda rows: [r | {"timestamp": r["timestamp"] + 0.1} for r in rows])
    with pytest.raises(InputError, match=r"\(episode 0\) has 5 frames, and its rows need 6"):
        read(folder, "train[:1]")


def test_a_dropped_frame_is_not_made_up_from_the_next_episode(originals, tmp_path):
    folder = shutil.copytree(originals["v3.0"], tmp_path / "toy")
    images = np.concatenate([recorded.frames(0, 4), recorded.frames(1, 9)])
    recorded.write_video(folder / f"videos/{TOP}/chunk-000/file-000.mp4", images)
    rows = pq.read_table(file := last(folder, "meta/episodes/*/*")).to_pylist()
    rows[0][f"videos/{TOP}/to_timestamp"] = rows[1][f"videos/{TOP}/from_timestamp"] = 0.4
    rows[1][f"videos/{TOP}/to_timestamp"] = 1.3
    recorded.write_table(file, rows)
    assert stamps(read(folder, "train[1:2]")[0].columns[TOP][:1]) == [[1, 0]]
    with pytest.raises(InputError, match=r"\(episode 0\) has 4 frames, and its rows need 5"):
        read(folder)


def edit_episodes(folder, change):
    rows = pq.read_table(file := last(folder, "meta/episodes/*/*")).to_pylist()
    recorded.write_table(file, [row | change(row["episode_index"]) for row in rows])


def assert_whole(folder):
    episodes = read(folder)
    assert [len(episode.mask) for episode in episodes] == [5, 9, 3, 6]
    for number, (_, found, mask) in enumerate(episodes):
        np.testing.assert_allclose(found["action"], recorded.actions(number, len(mask)))
        for key in (TOP, STILL):
            assert stamps(found[key][1:]) == [[number, t] for t in range(1, len(mask))]


@pytest.fixture
def v3(originals, tmp_path):
    return shutil.copytree(originals["v3.0"], tmp_path / "toy")


@pytest.mark.parametrize("cut", [14, 8], ids=["between episodes", "within one"])
@pytest.mark.parametrize("named", [0, 7], ids=["another table", "no table"])
def test_rows_are_found_whichever_table_meta_names(v3, cut, named):
    rows = pq.read_table(file := last(v3, "data/*/*")).to_pylist()
    recorded.write_table(file, rows[:cut])
    recorded.write_table(file.with_name("file-001.parquet"), rows[cut:])
    edit_episodes(v3, lambda number: {"data/file_index": named * (number > 1)})
    assert_whole(v3)


def test_a_stray_copy_of_a_table_does_not_double_its_episodes(folder):
    shutil.copy(file := last(folder, "data/*/*"), file.with_name("copy.parquet"))
    assert_whole(folder)


def test_spare_frames_after_an_episode_are_passed_over(folder):
    spare = recorded.frames(5, 3)
    if (folder / "meta/tasks.jsonl").exists():
        images = np.concatenate([recorded.frames(3, 6), spare])
    else:
        images = np.concatenate([recorded.frames(2, 3), spare, recorded.frames(3, 6), spare])
        times = {2: (0.0, 0.6), 3: (0.6, 1.5)}
        keys = [f"videos/{TOP}/{end}_timestamp" for end in ("from", "to")]
        edit_episodes(folder, lambda n: dict(zip(keys, times.get(n, ()), strict=False)))
    recorded.write_video(last(folder, f"videos/**/{TOP}/**/*.mp4"), images)
    assert_whole(folder)


def test_rows_that_were_thinned_out_keep_their_own_frames(v3):
    edit_table(v3, lambda rows: [*rows[:-6], *rows[-5::2]])
    edit_episodes(v3, lambda number: {"length": 3} if number == 3 else {})
    assert stamps(read(v3)[3].columns[TOP][:]) == [[3, 1], [3, 3], [3, 5]]


def test_a_video_has_its_own_size_whatever_meta_says(folder):
    features = json.loads((folder / "meta/info.json").read_text())["features"]
    edit_info(folder, features=features | {TOP: {"dtype": "video", "shape": [480, 640, 3]}})
    assert_whole(folder)


def test_episodes_that_no_split_lists_are_trained_on(folder):
    edit_info(folder, splits={"train": "0:1", "val": "1:2"})
    assert [len(episode.mask) for episode in read(folder)] == [5, 3, 6]


def test_a_null_task_is_no_instruction(v3):
    tasks = [{"task_index": 0, "task": None}, {"task_index": 1, "task": "odd"}]
    recorded.write_table(v3 / "meta/tasks.parquet", tasks)
    assert [episode.columns["task"][0] for episode in read(v3)] == ["", "odd", "", "odd"]


@pytest.mark.parametrize("damage", [shorten, lambda x: edit_table(x, lambda rows: rows[:-1])])
def test_a_fault_in_an_episode_that_is_not_scanned_is_found_before_training(folder, damage):
    damage(folder)
    reader = LeRobotReader(folder)
    with pytest.raises(InputError, match=r"\(episode 3\) has"):
        reader.check_files(reader.chunks("train"), [TOP], lambda *_: True)
