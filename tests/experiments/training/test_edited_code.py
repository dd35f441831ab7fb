"""A user's files change after a run has trained with them."""

import json
import shutil
import sys

import flax.linen as nn
import gymnasium
import numpy as np
import pytest

from agents.dqn import DQN, DQNConfig
from agents.settings import InputError
from experiments.reporting import read_table
from experiments.runs import Experiment, load_run, train
from experiments.storage import recorded_outputs
from tests.programs import ROOT, contents

pytestmark = pytest.mark.long

TINY = {"total_steps": 80, "num_envs": 4, "eval_episodes": 1}
DQN_FLAGS = TINY | {"learning_starts": 40, "batch_size": 8, "replay_capacity": 100}
FILES = {
    "mine.py": """
from agents.dqn import DQN, DQNConfig
from experiments.runs import Experiment
from lab.nets import network

def make_agent(config, env):
    return DQN(config, network(env), loss=lambda inputs: 1 * inputs.default_loss)

EXPERIMENT = Experiment("mine", config=DQNConfig(), make_agent=make_agent)
""",
    "elsewhere/lab/nets.py": """
import flax.linen as nn

def network(env):
    return nn.Sequential([nn.Dense(8), nn.relu, nn.Dense(env.num_actions)])
""",
    "world.py": """
import gymnasium as gym, numpy as np

class World(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        return self.np_random.random(2, np.float32), 1.0 * action, action == 0, False, {}

gym.register("World-v0", World, max_episode_steps=5)
""",
}
ENV = "gymnasium:world.py:World-v0"


def write(folder, name="", old="", new=""):
    """Writes the files with one edit, and has Python import them anew."""
    assert not name or old in FILES[name]
    for each, text in FILES.items():
        (folder / each).parent.mkdir(parents=True, exist_ok=True)
        (folder / each).write_text(text.replace(old, new) if each == name else text)
    for module in ("lab", "lab.nets", "world"):
        sys.modules.pop(module, None)
    gymnasium.registry.pop("World-v0", None)


def enter(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder / "elsewhere")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.fixture
def folder(tmp_path, monkeypatch, trained=[]):  # noqa: B006
    """Has the files, and a copy of one run of them."""
    write(tmp_path)
    enter(tmp_path, monkeypatch)
    if trained:
        shutil.copytree(trained[0], "run")
    else:
        train("mine.py", env=ENV, workdir="run", **DQN_FLAGS)
        trained.append(shutil.copytree("run", tmp_path / "kept"))
    return tmp_path


def extend(steps=120):
    return train("mine.py", env=ENV, workdir="run", **DQN_FLAGS | {"total_steps": steps})


def test_a_run_keeps_every_file_of_the_users_that_it_imports(folder):
    copy = folder / "run" / json.loads((folder / "run/run.json").read_text())["code"]
    kept = {
        str(path): text.decode() for path, text in contents(copy).items() if path.suffix == ".py"
    }
    assert kept == {name.removeprefix("elsewhere/"): text for name, text in FILES.items()}


def test_a_policy_is_refused_by_code_that_gives_other_outputs(folder):
    before = contents(folder / "run")
    write(folder, "elsewhere/lab/nets.py", "relu", "tanh")
    with pytest.raises(
        InputError, match=r"no longer gives the .* a copy of your files in run/code"
    ):
        load_run("run", experiment="mine.py")
    with pytest.raises(InputError, match="acts or learns differently"):
        extend()
    assert contents(folder / "run") == before


@pytest.mark.parametrize("steps", [80, 120])
def test_another_loss_may_use_the_policy_but_not_pass_for_the_same_run(folder, steps):
    write(folder, "mine.py", "1 *", "2 *")
    assert load_run("run", experiment="mine.py").step == 80
    with pytest.raises(InputError, match=r"learns differently.*--init_from=run"):
        extend(steps)


@pytest.mark.parametrize(
    ("steps", "message"), [(80, "world.py has been edited"), (120, "since its code was edited")]
)
def test_an_environment_with_other_rewards_is_another_run(folder, steps, message):
    before = contents(folder / "run")
    write(folder, "world.py", "1.0 *", "2.0 *")
    with pytest.raises(InputError, match=message):
        extend(steps)
    assert contents(folder / "run") == before


def test_a_comment_changes_nothing_and_a_reward_makes_another_method(folder):
    write(folder, "world.py", "class World(gym.Env):", 'class World(gym.Env):  # A\n    """B."""')
    assert extend(80).step == 80
    train("mine.py", env=ENV, workdir="commented", seed=1, **DQN_FLAGS)
    write(folder, "world.py", "1.0 *", "2.0 *")
    train("mine.py", env=ENV, workdir="edited", seed=2, **DQN_FLAGS)
    methods = {row["seed"]: row["method"] for row in read_table("run", "commented", "edited")}
    assert methods[0] == methods[1] != methods[2]
    write(folder, "elsewhere/lab/nets.py", "(env):", "(env):  # A comment.")
    assert extend().summary["inexact_resumes"] == []


def test_an_agent_that_changes_in_a_notebook_is_not_given_the_old_result(tmp_path):
    def experiment(weight):
        def make_agent(config, env):
            return DQN(config, nn.Dense(2), loss=lambda inputs: weight * inputs.default_loss)

        return Experiment("cell", config=DQNConfig(), make_agent=make_agent, defaults=DQN_FLAGS)

    first = train(experiment(1.0), workdir=tmp_path)
    assert train(experiment(1.0), workdir=tmp_path).summary == first.summary
    with pytest.raises(InputError, match="learns differently"):
        train(experiment(2.0), workdir=tmp_path)


def test_a_policy_that_gives_only_actions_is_checked_too(tmp_path):
    text = (ROOT / "examples/ppo.py").read_text()
    (file := tmp_path / "ppo.py").write_text(text)
    train(file, workdir=tmp_path / "run", **TINY)
    file.write_text(text.replace("nn.tanh", "nn.relu"))
    with pytest.raises(InputError, match="no longer gives the action"):
        load_run(tmp_path / "run", experiment=file)


@pytest.mark.parametrize(
    ("change", "agrees"),
    [(lambda x: x * (1 + 1e-5), True), (lambda x: x + 0.05, False), (lambda x: x * np.nan, False)],
)
def test_rounding_is_no_edit_and_an_illegal_action_hides_none(change, agrees):
    values = np.random.default_rng(0).uniform(1, 2, (1, 9, 3))
    masked = (np.where([1, 1, 0], x, -1e9) for x in (values, change(values)))
    assert recorded_outputs._agree(*masked) == agrees
