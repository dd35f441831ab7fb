import json

import h5py
import numpy as np
import pytest

from agents.settings import InputError
from experiments.recipes.sequence.readers import open_reader
from tests.recorded import actions, all_of, encoded, frames, source, stamps

LENGTHS = {0: 4, 2: 6, 10: 3}


def write_demos(file, cameras, state):
    with h5py.File(file, "w") as out:
        for episode, (number, length) in enumerate(LENGTHS.items()):
            demo = out.create_group(f"data/demo_{number}")
            demo.attrs["num_samples"] = length
            demo["actions"], demo["states"] = (
                np.float64(actions(episode, length)),
                np.ones((length, 9)),
            )
            for part in ("obs", "next_obs"):
                for key in cameras:
                    images = frames(episode + (part == "next_obs"), length)
                    demo.create_dataset(f"{part}/{key}", data=images, compression="gzip")
                for index, key in enumerate(state):
                    demo[f"{part}/{key}"] = np.full((length, 2), float(index))
    return file


def write_aloha(folder, compressed):
    for episode, (number, length) in enumerate(LENGTHS.items()):
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as out:
            images = frames(episode, length)
            if compressed:
                # OpenCV takes the first channel for blue.
                files = [encoded(image[..., ::-1], "JPEG") for image in images]
                images = np.uint8([list(each.ljust(2000, b"\0")) for each in files])
                out["compress_len"] = [list(map(len, files))]
            out["observations/images/cam_high"], out["action"] = images, actions(episode, length)
            out["observations/qpos"] = out["observations/qvel"] = 2 * actions(episode, length)
    return folder


def test_robomimic_has_its_cameras_its_arms_state_and_its_splits(tmp_path):
    cameras = "robot0_eye_in_hand_image", "agentview_image"
    state = "robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos", "object"
    with h5py.File(write_demos(tmp_path / "image.hdf5", cameras, state), "a") as out:
        out["mask/train"], out["mask/valid"] = np.bytes_(["demo_0", "demo_10"]), [b"demo_2"]
    found = source(tmp_path / "image.hdf5")
    assert list(found.interface.camera_keys().values()) == [f"obs/{key}" for key in cameras[::-1]]
    training, held_out = map(all_of, found.open(tmp_path))
    assert [stamps(each.observation["image"][1:3]) for each in training + held_out] == [
        [[episode, 1], [episode, 2]] for episode in (0, 2, 1)
    ]
    assert held_out[0].observation["state"][0].tolist() == [0, 0, 1, 1, 2, 2]
    np.testing.assert_array_equal(held_out[0].action["actions"], actions(1, 6))


def test_libero_has_an_instruction_for_each_file(tmp_path):
    for name in ("open", "shut"):
        state = "joint_states", "gripper_states"
        with h5py.File(
            write_demos(tmp_path / f"{name}.hdf5", ["agentview_rgb"], state), "a"
        ) as out:
            out["data"].attrs["problem_info"] = json.dumps({"language_instruction": f"{name} it"})
    (tmp_path / "._open.hdf5").write_bytes(b"left by macOS")
    reader = open_reader(str(tmp_path))
    read = [e for c in reader.chunks("train") for e in reader.read(c, ["language_instruction"])]
    assert [e.columns["language_instruction"][-1] for e in read] == ["open it"] * 3 + [
        "shut it"
    ] * 3
    assert source(tmp_path, instruction_key="none").interface.state_keys() == {
        "obs/joint_states": 2,
        "obs/gripper_states": 2,
    }


@pytest.mark.parametrize("compressed", [False, True])
def test_aloha_has_a_file_for_each_episode(tmp_path, compressed):
    training = all_of(source(write_aloha(tmp_path, compressed)).open(tmp_path)[0])
    for episode, (steps, length) in enumerate(zip(training, LENGTHS.values(), strict=True)):
        assert stamps(steps.observation["image"][1:]) == [[episode, t] for t in range(1, length)]
        np.testing.assert_array_equal(steps.observation["state"], 2 * actions(episode, length))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("observations/images/cam_high", frames(0, 2), "has 3 steps, and 2 of observations/images"),
        ("observations/images/cam_high", frames(0, 3, (4, 4)), r"has a .*cam_high of \[4, 4, 3\]"),
        ("observations/qpos", None, "has no observations/qpos. It has action, observations/images"),
        (
            "action",
            [[0, 0], [0, np.nan], [0, 0]],
            "has a value of action that is not finite, at step 1",
        ),
        (
            "observations/qpos",
            np.full((3, 2), 1e300),
            "has a value of observations/qpos that is not",
        ),
    ],
)
def test_a_bad_episode_is_named_and_can_be_left_out(tmp_path, key, value, message):
    with h5py.File(write_aloha(tmp_path, False) / "episode_10.hdf5", "a") as out:
        del out[key]
        if value is not None:
            out[key] = value
    with pytest.raises(InputError, match=f"episode_10.hdf5 {message}"):
        source(tmp_path)
    training, _ = source(tmp_path, episode_filter="file!=episode_10.hdf5").open(tmp_path)
    assert len(all_of(training)) == 2


def test_another_layout_or_another_kind_of_file_is_named(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as out:
        out["weights"] = [1]
    with pytest.raises(InputError, match=r"x.h5 has neither episodes .* It has weights"):
        source(tmp_path)
    (tmp_path / "x.h5").write_text("<html>")
    with pytest.raises(InputError, match=r"x\.h5 is cut off or damaged"):
        source(tmp_path)


def test_mobile_alohas_base_is_part_of_the_action(tmp_path):
    for file in write_aloha(tmp_path, True).iterdir():
        with h5py.File(file, "a") as out:
            out["base_action"] = -out["action"][()]
    action = all_of(source(tmp_path).training)[1].action
    np.testing.assert_equal(action, {"action": actions(1, 6), "base_action": -actions(1, 6)})


def test_a_base_that_the_first_file_lacks_is_not_dropped(tmp_path):
    with h5py.File(max(write_aloha(tmp_path, True).iterdir()), "a") as out:
        out["base_action"] = -out["action"][()]
    with pytest.raises(InputError, match="has no base_action"):
        source(tmp_path)
    assert list(source(tmp_path, action_keys="action").interface.action) == ["action"]


def jpegs(images):
    return [encoded(image, "JPEG") for image in images]


STORED = {
    "byte strings": lambda x: np.bytes_(jpegs(x)),
    "PNG in byte strings": lambda x: np.bytes_([encoded(image) for image in x]),
    "padded bytes": lambda x: np.uint8([list(each.ljust(2000, b"\0")) for each in jpegs(x)]),
    "floats to 1": lambda x: np.float32(x / 255),
    "floats to 255": np.float64,
    "wide integers": np.int64,
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "floats with channels first": lambda x: np.float16(x / 255).transpose(0, 3, 1, 2),
}


def write_camera(file, images, place="data/demo_0/", key="obs/front"):
    arrays = {key: images, "actions": actions(1, len(images))}
    if file.suffix == ".npz":
        np.savez(file, **arrays)
        return file
    with h5py.File(file, "w") as out:
        for name, values in arrays.items():
            out[place + name] = values
    return file


def first_frames(file, **values):
    return all_of(source(file, **values).training)[0].observation["image"][:]


@pytest.mark.parametrize("name", ["x.h5", "x.npz"])
@pytest.mark.parametrize("form", STORED)
def test_a_camera_gives_its_pixels_however_it_is_stored(tmp_path, name, form):
    file = write_camera(tmp_path / name, STORED[form](frames(1, 4)))
    np.testing.assert_allclose(first_frames(file), frames(1, 4), atol=3)


def test_red_and_blue_are_swapped_back_in_alohas_layout_or_on_request(tmp_path):
    images = np.bytes_(jpegs(frames(1, 4)[..., ::-1]))
    aloha = write_camera(tmp_path / "a.h5", images, "", "observations/images/cam_high")
    other = write_camera(tmp_path / "b.h5", images)
    for found in (first_frames(aloha), first_frames(other, encoded_colors="bgr")):
        np.testing.assert_allclose(found, frames(1, 4), atol=3)


def test_a_dark_frame_has_the_scale_of_its_episode(tmp_path):
    images = np.float32(frames(1, 4))
    images[0] = 1
    np.testing.assert_array_equal(first_frames(write_camera(tmp_path / "x.h5", images)), images)


def test_floats_of_an_unknown_range_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"obs/front of .* from -1 to .* Store it as uint8"):
        source(write_camera(tmp_path / "x.h5", frames(1, 4) / 127.5 - 1))
