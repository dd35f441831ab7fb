import json
import shutil

import numpy as np
import pytest

from agents.settings import InputError
from envs.datasets.rlds import RldsReader
from experiments import export, sequence_policy
from experiments.policies import load_policy
from experiments.recipes.sequence.policy import Actor
from tests.programs import TINY_SEQUENCE, outcome, python, summary
from tests.recorded import SHARED, all_of, needs_shared, source

CASES = SHARED / "rlds_cases"
FLAGS = [
    *TINY_SEQUENCE,
    "--task=rlds",
    "--learning_rate=0.01",
    "--warmup_updates=0",
    "--accuracy_steps=15",
]

PLAY = """
import json, sys, numpy as np, tensorflow as tf
policy, seen = tf.saved_model.load(sys.argv[1]).signatures, dict(np.load(sys.argv[2]))
state, moves = policy["get_initial_state"](batch_size=tf.constant(3)), []
for time in range(7):
    inputs = {f"0/observation/{key}": tf.constant(x[time]) for key, x in seen.items()}
    inputs |= {"0/step_type": tf.fill([3], int(time not in (0, 5)))}
    inputs |= {"0/reward": tf.zeros(3), "0/discount": tf.ones(3)}
    outputs = policy["action"](**inputs, **{f"1/{key}": x for key, x in state.items()})
    state = {key: outputs[f"state/{key}"] for key in state}
    moves.append(outputs["action/move"].numpy().tolist())
print(json.dumps([moves, int(policy["get_train_step"]()["int64"])]))
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Episodes of 2 to 6 steps, with a text, and an action that is a dictionary."""
    import tensorflow_datasets as tfds

    step = {
        "observation": {
            "wrist_image": tfds.features.Image(shape=(8, 8, 3)),
            "image": tfds.features.Image(shape=(16, 16, 3)),
            "natural_language_instruction": tfds.features.Text(),
        },
        "action": {
            "move": tfds.features.Tensor(shape=(2,), dtype=np.float32),
            "terminate": tfds.features.Tensor(shape=(2,), dtype=np.int32),
        },
        "padded_instruction": tfds.features.Tensor(shape=(4,), dtype=np.int32),
        "is_last": np.bool_,
    }

    def episode(length):
        return [
            {
                "observation": {
                    "wrist_image": np.zeros((8, 8, 3), np.uint8),
                    "image": np.full((16, 16, 3), 40 * time, np.uint8),
                    "natural_language_instruction": f"wait for {length} steps",
                },
                "action": {
                    "move": np.float32([time / 4, 7]),
                    "terminate": np.eye(2, dtype=np.int32)[int(time == length - 2)],
                },
                "padded_instruction": np.int32([*"é!".encode(), 0]),
                "is_last": time == length - 1,
            }
            for time in range(length)
        ]

    folder = tmp_path_factory.mktemp("data")
    tfds.dataset_builders.store_as_tfds_dataset(
        name="toy",
        version="1.0.0",
        features=tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step)}),
        split_datasets={"train": [(n, {"steps": episode(n)}) for n in range(2, 7)]},
        data_dir=folder,
        disable_shuffling=True,
    )
    return folder / "toy"


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("rlds")
    sequence_policy.main([*FLAGS, f"--data={data}", "--action_high=0.8,7", f"--workdir={path}"])
    return path


def test_keys_and_bounds_are_inferred_or_given_and_saved(run):
    interface = load_policy(run).interface
    assert interface.origin["keys"] == {
        "image": "observation/image",
        "instruction": "observation/natural_language_instruction",
        "actions": ["action/move", "action/terminate"],
    }
    move = interface.action["move"]
    assert [move.low, move.high] == [[0, 7], [pytest.approx(0.8), 7]]
    assert interface.action["terminate"].count == 2
    results = summary(run)["results"]
    # Of the 12 windows, two hold the one action above 0.8. The run has 80 windows.
    assert 12 <= results["clipped_actions"] <= 14
    # Without looking, a policy could get two thirds.
    assert results["train_token_accuracy"] > 0.75


@pytest.mark.slow
def test_a_run_stopped_within_an_epoch_ends_like_one_left_alone(data, run, tmp_path):
    flags = [*FLAGS, f"--data={data}", "--action_high=0.8,7", f"--workdir={tmp_path}"]
    for steps in (84, 240):
        sequence_policy.main([*flags, f"--total_steps={steps}"])
    assert outcome(tmp_path)[0] == outcome(run)[0]


@pytest.mark.slow
def test_the_saved_model_acts_as_jax_does_without_it(run, tmp_path):
    export.main([f"--run={run}", "--format=saved_model", f"--output={tmp_path}/policy"])
    policy, rng = load_policy(run), np.random.default_rng(0)
    seen = {
        "image": np.uint8(40 * rng.integers(6, size=(7, 3, 1, 1, 1)) * np.ones((16, 16, 3))),
        "natural_language_embedding": np.stack([policy.embed(["up", "down", "wait"])] * 7),
    }
    np.savez(tmp_path / "seen.npz", **seen)
    without_jax = "import sys; sys.modules['jax'] = None" + PLAY
    moves, step = json.loads(python(without_jax, tmp_path / "policy", tmp_path / "seen.npz"))
    actor = Actor(policy, 3)
    wanted = [actor({k: x[t] for k, x in seen.items()}, t in (0, 5))["move"] for t in range(7)]
    np.testing.assert_allclose(moves, wanted, atol=1e-6)
    assert len(np.unique(np.array(moves)[..., 0])) > 1
    assert step == 240


def test_the_encoder_knows_meanings_and_another_is_refused(run, tmp_path):
    from huggingface_hub import hf_hub_download

    policy = load_policy(run)
    vectors = policy.embed(["pick up the cup", "grab the mug", "open the drawer"])
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.1
    (tmp_path / "onnx").mkdir()
    for file in ("tokenizer.json", "onnx/model.onnx"):
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), tmp_path / file)
    np.testing.assert_array_equal(policy.embed(["pick up the cup"], tmp_path), vectors[:1])
    tokenizer = tmp_path / "tokenizer.json"
    tokenizer.write_bytes(tokenizer.read_bytes().replace(b'"cup"', b'"cupp"'))
    with pytest.raises(InputError, match="not the sentence encoder that this policy was trained"):
        policy.embed(["pick up the cup"], tmp_path)


def test_a_start_from_another_encoders_policy_is_refused(data, run, tmp_path):
    flags = [f"--data={data}", "--instruction_key=none", f"--init_from={run}"]
    with pytest.raises(InputError, match="learned with the sentence encoder Xenova"):
        sequence_policy.main([*FLAGS, *flags, f"--workdir={tmp_path}"])


def test_held_out_episodes_cannot_be_trained_on(data):
    with pytest.raises(InputError, match="shares episodes with train"):
        source(data, task="rlds", held_out_split="train[4:]")


def test_an_instruction_stored_as_padded_bytes_is_text(data):
    reader = RldsReader(data / "1.0.0")
    episode = next(reader.read(reader.chunks("train")[0], ["padded_instruction"]))
    assert episode.columns["padded_instruction"][0] == "é!"


def test_a_missing_key_lists_those_that_exist(data):
    with pytest.raises(InputError, match=r"--image_keys=rgb(.|\n)*observation/wrist_image: image"):
        source(data / "1.0.0", task="rlds", image_keys="rgb")


def test_a_cut_off_record_names_its_file(data, tmp_path):
    (file,) = shutil.copytree(data, tmp_path / "toy").glob("*/*.tfrecord*")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match=rf"{file.name} \(episode 4\) is cut off"):
        source(tmp_path / "toy", instruction_key="none")


@needs_shared
def test_bridge_is_read_as_its_description_says(tmp_path, caplog):
    bridge = source(SHARED / "bridge_dataset", task="rlds")
    episodes = all_of(bridge.open(tmp_path)[0])
    assert [episode.observation["image"][:].shape for episode in episodes] == [(10, 64, 64, 3)] * 25
    assert bridge.interface.observation["natural_language_embedding"].shape == (512,)
    action = bridge.interface.action["action"]
    assert max(np.abs([action.low[:3], action.high[:3]]).flat) <= 0.034
    assert "say nothing of generalisation" in caplog.text


def test_the_files_that_were_downloaded_are_read_and_a_twentieth_held_out(tmp_path, caplog):
    import tensorflow_datasets as tfds

    step = {"image": tfds.features.Image(shape=(2, 2, 3)), "action": np.float32}
    steps = [[{"image": np.ones((2, 2, 3), np.uint8), "action": n}] * 2 for n in range(40)]
    tfds.dataset_builders.store_as_tfds_dataset(
        name="toy",
        version="1.0.0",
        features=tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step)}),
        split_datasets={"train": [(n, {"steps": each}) for n, each in enumerate(steps)]},
        data_dir=tmp_path,
        download_config=tfds.download.DownloadConfig(num_shards=4),
        disable_shuffling=True,
    )
    for file in tmp_path.rglob("*-0000[03]-of-*"):
        file.unlink()
    caplog.set_level("INFO")
    parts = map(all_of, source(tmp_path / "toy").open(tmp_path))
    assert [[e.action["action"][0] for e in part] for part in parts] == [[*range(10, 29)], [29]]
    assert "with 20 of its 40 episodes here" in caplog.text


@needs_shared
def test_rare_extremes_do_not_squeeze_ordinary_actions_into_a_few_bins():
    # Ordinary actions have a deviation of about 0.1, and the extremes are -5.5 and 22.
    action = source(CASES / "outliers").interface.action["action"]
    assert np.abs([action.low, action.high]).max() < 0.4
    with pytest.raises(InputError, match=r"256 bins from -5\.5 to 22"):
        source(CASES / "outliers", bound_percentile=0)


@needs_shared
@pytest.mark.parametrize(
    ("case", "part", "used", "said"),
    [
        ("zero_embedding", "instruction", "language_instruction", "embedding is all zeros"),
        ("list_of_objects", "image", "observation/image", "observation/objects (list"),
        ("array_record", "actions", ["action"], "train (2 episodes)"),
    ],
)
def test_a_fault_that_people_report_is_avoided_and_told(case, part, used, said, tmp_path, caplog):
    caplog.set_level("INFO")
    found = source(CASES / case, task="rlds")
    episode = all_of(found.open(tmp_path)[0])[-1]
    assert len(episode.observation["image"][:]) == len(episode.mask) > 1
    assert found.interface.origin["keys"][part] == used
    assert said in caplog.text


@needs_shared
@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("three_encodings", "--action_keys=action/actions,action/terminate_episode"),
        ("black_camera", "no camera to see by"),
    ],
)
def test_data_that_leave_the_policy_to_guess_are_refused(case, message):
    with pytest.raises(InputError, match=message):
        source(CASES / case, task="rlds")


@needs_shared
def test_failed_episodes_are_noticed_and_the_advice_leaves_them_out(tmp_path):
    with pytest.raises(InputError, match="2 of 4 episodes seem to be failures") as error:
        source(CASES / "failed_episodes", instruction_key="none")
    advised, keeping = str(error.value).split("'")[-4::2]
    found = source(CASES / "failed_episodes", instruction_key="none", episode_filter=keeping)
    every = all_of(found.training)
    found = source(CASES / "failed_episodes", instruction_key="none", episode_filter=advised)
    kept = all_of(found.open(tmp_path)[0])
    np.testing.assert_equal([each.action for each in kept], [each.action for each in every[::2]])


@needs_shared
def test_a_git_lfs_pointer_is_called_one():
    with pytest.raises(InputError, match=r"00001 is a Git LFS pointer.*git lfs pull"):
        source(CASES / "lfs_shard")
