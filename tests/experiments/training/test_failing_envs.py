"""What was learned outlives an error in a user's environment."""

import sys

import gymnasium
import numpy as np
import pytest

from agents.settings import InputError
from experiments.runs import load_run, train
from tests.programs import outcome

pytestmark = pytest.mark.long

FLAGS = {"total_steps": 160, "num_envs": 4, "learning_starts": 40, "batch_size": 8, "n_step": 1}
FLAGS |= {"hidden_size": 4, "replay_capacity": 100, "eval_episodes": 2, "log_every": 40}


class Bandit(gymnasium.Env):
    """It raises once `calls_left` have been made."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    calls_left = np.inf

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        Bandit.calls_left -= 1
        if Bandit.calls_left < 0:
            raise ConnectionError("the simulator has gone")
        return np.zeros(1, np.float32), float(action), True, False, {}


gymnasium.register("FailingBandit-v0", Bandit)


def trained(folder, calls=np.inf, **flags):
    Bandit.calls_left = calls
    return train("dqn", env="gymnasium:FailingBandit-v0", workdir=folder, **FLAGS | flags)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("whole"))


def test_every_other_step_of_a_bandit_is_an_action(whole):
    assert [(line["step"], line["actions"]) for line in whole.metrics][::3] == [(40, 20), (160, 80)]


@pytest.mark.parametrize(("calls", "saved"), [(50, 100), (81, 160)], ids=["training", "evaluation"])
def test_an_error_saves_the_run_which_then_resumes_exactly(whole, tmp_path, calls, saved):
    with pytest.raises(ConnectionError):
        trained(tmp_path, calls)
    assert load_run(tmp_path, "latest").step == saved
    # An error while the environments are restored must not begin new episodes.
    with pytest.raises(ConnectionError):
        trained(tmp_path, 10)
    assert outcome(trained(tmp_path).path) == outcome(whole.path)


def test_an_exit_saves_and_is_no_success(tmp_path):
    with pytest.raises(RuntimeError, match=r"sys\.exit before the run had finished"):
        trained(tmp_path, on_metrics=lambda line: line["step"] == 80 and sys.exit())
    assert load_run(tmp_path, "latest").step == 80


def test_an_error_in_a_callback_saves_too(whole, tmp_path):
    with pytest.raises(ZeroDivisionError):
        trained(tmp_path, on_metrics=lambda line: 1 / (line["step"] - 80))
    assert load_run(tmp_path, "latest").step == 80
    assert outcome(trained(tmp_path).path) == outcome(whole.path)


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(
    ("env_args", "part"), [("prize=1e39", "reward"), ("noise=1e39", "observation")]
)
def test_an_environment_on_the_device_that_is_not_finite_is_named(env_args, part, tmp_path):
    env = "gymnax:tests.device_worlds:NoisyLine"
    message = f"NoisyLine's {part} must be finite"
    with pytest.raises(InputError, match=message):
        train("dqn", env=env, env_args=env_args, workdir=tmp_path / "a", **FLAGS)
    assert not list(tmp_path.glob("a/checkpoints/*/progress.json"))
    run = train("dqn", env=env, workdir=tmp_path / "b", **FLAGS)
    assert 160 * 3 / 4 - 4 <= run.metrics[-1]["actions"] <= 160 * 4 / 5
    with pytest.raises(InputError, match=message):
        run.evaluate(env_args=env_args, eval_epsilon=1)
