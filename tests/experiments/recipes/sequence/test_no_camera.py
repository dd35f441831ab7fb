"""Data that have only the robot's state, as robomimic's usual files do."""

import json
import shutil

import h5py
import numpy as np
import onnxruntime
import pytest

from agents.settings import InputError
from experiments import evaluate, export, sequence_policy
from experiments.policies import load_policy
from experiments.recipes.sequence.served import Served
from tests.programs import TINY_SEQUENCE, outcome
from tests.recorded import source, write_npz

FLAGS = [*TINY_SEQUENCE, *"--task=dataset --bins=4 --learning_rate=0.02 --warmup_updates=0".split()]
# The action is the object's side, and the instruction's sign.
CASES = [(side, sign) for side in (-1.0, 1.0) for sign in (-1.0, 1.0)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with h5py.File(file := tmp_path_factory.mktemp("data") / "low_dim.hdf5", "w") as out:
        for number, (side, sign) in enumerate(CASES):
            demo = out.create_group(f"data/demo_{number}")
            demo["actions"] = demo["obs/actions"] = [[side, sign]] * 4
            demo["obs/object"] = demo["next_obs/object"] = [[side]] * 4
            demo["obs/robot0_eef_pos"], demo["states"] = np.zeros((2, 4, 3))
            demo["obs/language_embedding"] = [[sign]] * 4
    return file


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    sequence_policy.main([*FLAGS, f"--data={data}", f"--workdir={path}", "--total_steps=720"])
    return path


def test_the_state_is_all_that_is_observed_but_the_action(data):
    assert source(data).interface.state_keys() == {"obs/object": 1, "obs/robot0_eef_pos": 3}


def test_the_served_policy_follows_the_state_and_the_instruction(run):
    served = Served(load_policy(run))
    for side, sign in CASES:
        seen = {"obs/object": [side], "obs/language_embedding": [sign]}
        answer = served.connect()(served.example | seen)
        assert answer["actions"].tolist() == [[0.75 * side, 0.75 * sign]]


def test_it_is_evaluated_and_exported(run, tmp_path, capsys):
    evaluate.main([f"--run={run}"])
    assert json.loads(capsys.readouterr().out)["token_accuracy"] == 1
    export.main([f"--run={run}", "--format=onnx", f"--output={tmp_path}/x.onnx"])
    inputs = {
        "observation/state": np.float32([[1, 0, 0, 0]]),
        "observation/natural_language_embedding": np.float32([[-1]]),
        "history/tokens": np.zeros((1, 3, 1, 16), np.float32),
        "history/length": np.int32([0]),
    }
    (action,) = onnxruntime.InferenceSession(tmp_path / "x.onnx").run(["action/actions"], inputs)
    assert action.tolist() == [[0.75, -0.75]]


def test_a_run_goes_on_with_a_copy_of_its_data_and_with_no_other(data, run, tmp_path):
    copy = shutil.copy(data, tmp_path / "moved.h5")
    flags = [*FLAGS, f"--data={copy}", f"--workdir={shutil.copytree(run, tmp_path / 'run')}"]
    sequence_policy.main([*flags, "--total_steps=732", "--checkpoint_every=0"])
    assert load_policy(tmp_path / "run", "latest").config["data"] == str(copy)
    with h5py.File(copy, "a") as out:
        out["data/demo_3/obs/object"][2] = 0
    with pytest.raises(InputError, match="has changed"):
        sequence_policy.main([*flags, "--total_steps=744"])


@pytest.mark.slow
def test_it_resumes_exactly(data, run, tmp_path):
    for steps in (84, 720):
        flags = [f"--data={data}", f"--workdir={tmp_path}", f"--total_steps={steps}"]
        sequence_policy.main([*FLAGS, *flags])
    assert outcome(tmp_path)[0] == outcome(run)[0]


@pytest.mark.slow
def test_fine_tuning_may_add_the_first_camera_and_remove_the_last(data, run, tmp_path):
    flags = [*FLAGS, "--learning_rate=1e-30", "--total_steps=12", "--accuracy_steps=0"]
    start = run
    for name, own in (("sees", write_npz(tmp_path / "x.npz")), ("blind", data)):
        places = [f"--data={own}", f"--init_from={start}", f"--workdir={tmp_path / name}"]
        sequence_policy.main([*flags, *places])
        start = tmp_path / name
    old, new = (load_policy(path).params["params"]["transformer"] for path in (run, start))
    np.testing.assert_allclose(*(x["layer0"]["gate"]["kernel"] for x in (old, new)))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"joints": np.ones((4, 2))}, r"needs --state_keys(.|\n)*joints"),
        ({"state": np.ones(4), "image": np.ones((4, 9, 9))}, "image is no camera.*image_keys=none"),
    ],
)
def test_a_policy_is_not_left_blind_by_accident(tmp_path, arrays, message):
    np.savez(tmp_path / "x.npz", action=np.arange(4.0), **arrays)
    with pytest.raises(InputError, match=message):
        source(tmp_path / "x.npz")
