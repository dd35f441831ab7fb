"""A run stores no secret, passes none on, and replaces no file of the user's."""

import json
from pathlib import Path

import onnx
import pytest

from agents.settings import InputError
from envs import secret_names
from experiments import dqn
from experiments.runs import load_run, train
from launch import sweep
from tests.programs import contents

SERVED = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

def make(api_key):
    assert api_key.startswith("hunter2")
    return CartPoleEnv()

gymnasium.register("Served-v0", make)
"""


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_secret_is_refused_from_a_flag_a_file_and_python(cartpole_run):
    Path("a.yaml").write_text("env: gymnasium:Taxi\nenv_args: {db: {password: hunter2}}\n")
    for call in (
        lambda: dqn.main(["--env=gymnasium:Taxi", "--env_args=token=hunter2", "--show_config"]),
        lambda: dqn.main(["--config=a.yaml"]),
        lambda: train("dqn", env="gymnasium:Taxi", env_args={"apiKey": "hunter2"}),
        lambda: sweep.main(["--experiment=dqn", "--workdir=s", "--", "--config=a.yaml"]),
        lambda: load_run(cartpole_run).evaluate(env_args="secret=hunter2"),
    ):
        with pytest.raises(InputError, match="environment variable") as refusal:
            call()
        assert "hunter2" not in str(refusal.value)
    assert list(Path().iterdir()) == [Path("a.yaml")]


def test_a_run_that_has_stored_a_secret_goes_on_and_exports_without_it(monkeypatch):
    Path("served.py").write_text(SERVED)
    flags = {"env": "gymnasium:served.py:Served-v0", "workdir": "run", "total_steps": 4}
    flags |= {"num_envs": 2, "hidden_size": 4, "eval_episodes": 1, "max_episode_steps": 5}
    with monkeypatch.context() as patch:
        patch.setattr(secret_names, "refuse", lambda _: None)
        train("dqn", env_args="api_key=hunter2", **flags)
    with pytest.raises(InputError, match="api_key=hidden there and api_key=hidden here"):
        train("dqn", env_args="api_key=hunter22", **flags)
    train("dqn", env_args="api_key=hunter2", **flags).export("a.onnx")
    assert b"hunter2" not in Path("a.onnx").read_bytes()
    metadata = json.loads(onnx.load("a.onnx").metadata_props[0].value)
    assert metadata["gymnasium_arguments"]["api_key"] == "hidden"


@pytest.mark.parametrize("name", ["config.yaml", "run.json", "stopped.json", "figure.png"])
def test_a_new_run_leaves_a_users_file_in_its_folder(name):
    Path(name).write_text("# mine\nexperiment: dqn\npreset: mlp\n")
    before = contents(Path())
    with pytest.raises(InputError, match=r"another --workdir"):
        train("dqn", env="CartPole-v1", workdir=".")
    assert contents(Path()) == before
