import dataclasses
import json
import signal
import subprocess
import threading
import time

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from agents.dqn import DQN, DQNConfig, PQNConfig, make_network
from agents.settings import Config, InputError, setting
from experiments import dqn, evaluate
from experiments.recipes import catalog
from experiments.runs import Experiment, load_run, train
from experiments.settings import entry
from experiments.training.host_driver import HostDriver
from tests.programs import outcome

pytestmark = pytest.mark.long

TINY = {"total_steps": 200, "num_envs": 4, "learning_starts": 40, "batch_size": 8}
TINY |= {"eval_episodes": 1, "log_every": 100, "replay_capacity": 100}

FILE = """
from __future__ import annotations
import dataclasses
from agents.dqn import DQN, DQNConfig, make_network
from experiments.runs import Experiment

@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(DQNConfig):
    hidden_size: int = 8
    note: float = 1.0

def make_agent(config, env):
    return DQN(config, make_network(config, env))

EXPERIMENT = Experiment("mine", config=Config(), make_agent=make_agent)
"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Own(DQNConfig):
    widths: tuple[int, ...] = setting((8,), "Units in each layer.", at_least=1)
    spare: bool = False
    target_period: int = 1000


def make_agent(config, env):
    layers = [*map(nn.Dense, config.widths), nn.Dense(env.num_actions)]
    return DQN(config, nn.Sequential(layers), optimizer=optax.sgd(config.learning_rate))


OWN = Experiment("own", config=Own(), make_agent=make_agent, defaults=TINY)


def values(experiment, *flags):
    return experiment.parse_flags(flags).settings.record()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(OWN, workdir=tmp_path_factory.mktemp("own"))


def test_a_value_is_the_presets_then_the_configs_then_a_files_then_a_flags(tmp_path):
    config = Own(learning_rate=1e-4, n_step=7, discount=0.5)
    experiment = Experiment("a", config=config, make_agent=make_agent, defaults={"n_step": 8})
    (tmp_path / "a.yaml").write_text("discount: 0.6\nwidths: [3, 4]\nbatch_size: 5")
    found = values(experiment, "--preset=rainbow", f"--config={tmp_path}/a.yaml", "--batch_size=6")
    # Rainbow has 51 atoms, a rate of 6.25e-5 and a target period of 8,000.
    names = "c51", "learning_rate", "target_period", "n_step", "discount", "widths", "batch_size"
    assert [found[name] for name in names] == [51, 1e-4, 1000, 8, 0.6, (3, 4), 6]
    pqn = Experiment("b", config=PQNConfig(), make_agent=make_agent)
    assert [values(pqn, f"--env={x}")["preset"] for x in ("Acrobot", "Pong")] == [
        "pqn_vectors",
        "pqn",
    ]


def test_a_setting_that_the_run_also_has_is_shared():
    kind = dataclasses.make_dataclass("A", [("num_envs", int, 3)], bases=(Config,), frozen=True)
    experiment = Experiment("a", config=kind(), make_agent=make_agent)
    for flags, count in (([], 3), (["--num_envs=5"], 5)):
        settings = experiment.parse_flags(flags).settings
        assert settings.agent.num_envs == settings.play.num_envs == count


def test_help_is_grouped_and_says_whose_a_flag_is(capsys):
    def topic(flag):
        return [x for x in text[: text.index(f"  --{flag}=")].splitlines() if x.endswith(":")][-1]

    for program in (dqn.PROGRAM, OWN):
        with pytest.raises(SystemExit):
            program.main(["--help"])
    text = capsys.readouterr().out
    assert [*map(topic, ("n_step", "td_lambda", "noop_max", "widths"))] == [
        "DQN and R2D2:",
        "PQN only:",
        "Atari games:",
        "This experiment's own:",
    ]


@pytest.mark.parametrize(
    ("flag", "ours"),
    [("lr", "learning_rate"), ("gamma", "discount"), ("buffer_size", "replay_capacity")],
)
def test_other_codebases_flags_lead_to_ours(flag, ours):
    with pytest.raises(InputError, match=f"Did you mean {ours}"):
        dqn.main([f"--{flag}=1"])
    with pytest.raises(InputError, match=f"Did you mean {ours}"):
        train("dqn", **{flag: 1})


@pytest.mark.parametrize(
    "flags",
    [
        {"spare": True},
        {"dueling": True},
        {"noisy": 0.5},
        {"hidden_size": 512},
        {"optimizer": "radam"},
        {"bfloat16": True},
    ],
)
def test_a_flag_that_the_agent_never_uses_is_refused(flags, tmp_path):
    with pytest.raises(
        InputError, match=f"{next(iter(flags))}=.* would (be ignored|have no effect)"
    ):
        train(OWN, workdir=tmp_path, **flags)
    assert not list(tmp_path.iterdir())


def test_an_agent_may_copy_its_config_and_gain_a_metric_when_it_resumes(tmp_path):
    def experiment(metrics):
        def make_agent(config, env):
            config = dataclasses.replace(config, double=False)
            return DQN(config, nn.Dense(2), loss=lambda inputs: (inputs.default_loss, metrics))

        return Experiment("a", config=DQNConfig(), make_agent=make_agent, defaults=TINY)

    train(experiment({"old": 1.0}), workdir=tmp_path)
    first, *_, last = train(experiment({"new": 0.0}), workdir=tmp_path, total_steps=240).metrics
    assert (first["old"], last["new"], "old" in last) == (1, 0, False)


def test_a_network_with_too_many_outputs_is_refused(tmp_path):
    experiment = Experiment("a", config=DQNConfig(), make_agent=lambda c, _: DQN(c, nn.Dense(5)))
    with pytest.raises(InputError, match=r"CartPole-v1 has 2 actions, .* gives \[3, 5\]"):
        train(experiment, workdir=tmp_path)


def test_a_config_that_is_declared_wrongly_is_named():
    class Undecorated(DQNConfig):
        penalty: float = setting(0.1, "")

    @dataclasses.dataclass(frozen=True)
    class Untyped(DQNConfig):
        n_step = 3

    for config, message in (
        (Undecorated(), "Put @dataclasses"),
        (Untyped(), "a type"),
        (Own, "an instance"),
    ):
        with pytest.raises(InputError, match=message):
            Experiment("a", config=config, make_agent=make_agent)
    with pytest.raises(InputError, match="cannot be named 'dqn'"):
        Experiment("dqn", config=Own(), make_agent=make_agent)


def test_train_gives_the_summary_the_metrics_and_the_policy(run, capsys):
    assert run.summary["steps"] == run.step == 200
    assert [line["step"] for line in run.metrics] == [100, 200]
    seen, layers = np.float32([[1, 2, 3, 4]]), run.params["params"]
    x = seen @ layers["layers_0"]["kernel"] + layers["layers_0"]["bias"]
    q = x @ layers["layers_1"]["kernel"] + layers["layers_1"]["bias"]
    np.testing.assert_allclose(run.q_values(run.params, seen), q, rtol=1e-5)
    assert train(OWN, workdir=run.path).summary == run.summary
    assert "has finished" in capsys.readouterr().out


def test_train_repeats_itself_in_any_thread_and_counts_time_from_the_call(run, tmp_path):
    thread, began = threading.Thread(target=lambda: train(OWN, workdir=tmp_path)), time.time()
    thread.start()
    thread.join()
    assert outcome(tmp_path) == outcome(run.path)
    assert load_run(tmp_path, experiment=OWN).summary["wall_seconds"] < time.time() - began


def test_an_interrupt_saves_and_is_raised_again(run, tmp_path, monkeypatch):
    def advance(task, advance=HostDriver.advance):
        advance(task)
        if task.step == 120:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(HostDriver, "advance", advance)
    with pytest.raises(KeyboardInterrupt):
        train(OWN, workdir=tmp_path)
    assert load_run(tmp_path, "latest", experiment=OWN).step == 120
    assert outcome(train(OWN, workdir=tmp_path).path) == outcome(run.path)


def test_a_file_is_loaded_only_when_named_and_its_changes_are_noticed(tmp_path, capsys):
    file, folder = tmp_path / "my idea.py", tmp_path / "run"
    file.write_text(FILE)
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "a"], ["rev-parse", "HEAD"]):
        commit = subprocess.check_output([*git, *command], text=True).strip()
    train(file, workdir=folder, **TINY)
    described = json.loads((folder / "run.json").read_text())
    assert [described[key] for key in ("experiment", "file", "git_commit")] == [
        "mine",
        file.name,
        commit,
    ]
    with pytest.raises(InputError, match=r"imports no code.*--experiment=my idea\.py"):
        evaluate.main([f"--run={folder}"])
    with pytest.raises(InputError, match="from the experiment mine, not own"):
        load_run(folder, experiment=OWN)
    evaluate.main([f"--run={folder}", f"--experiment={file}", "--episodes=1"])
    assert json.loads(capsys.readouterr().out)["step"] == 200

    file.write_text(FILE + "# An edit.")
    train(file, workdir=folder, **TINY | {"total_steps": 240})
    (later,) = json.loads((folder / "run.json").read_text())["resumed_with"]
    assert (folder / later["code"] / file.name).read_text() == file.read_text()
    file.write_text(FILE.replace("1.0", "2.0"))
    with pytest.raises(InputError, match=r"note is 1\.0 there and 2\.0 here"):
        train(file, workdir=folder, **TINY | {"total_steps": 280})


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("", InputError, "must define EXPERIMENT"),
        (FILE + "EXPERIMENT.main()", InputError, "under `if __name__"),
        ("open('missing.csv')", FileNotFoundError, r"missing\.csv"),
    ],
)
def test_a_mistake_in_a_file_is_named_and_its_own_errors_pass(text, error, message, tmp_path):
    (tmp_path / "a.py").write_text(text)
    with pytest.raises(error, match=message) as raised:
        catalog.find(tmp_path / "a.py")
    assert error is InputError or entry.is_from_users_code(raised.value)


def test_a_torso_is_loaded_under_a_new_head_only_when_asked(tmp_path, caplog):
    def make_agent(config, env):
        return DQN(config, make_network(config, env))

    experiment = Experiment(
        "a", config=DQNConfig(hidden_size=8), make_agent=make_agent, defaults=TINY
    )
    source = train(experiment, env="MountainCar-v0", max_episode_steps=20, workdir=tmp_path / "a")
    # Another observation and another number of actions. Nothing is learned in 20 steps.
    flags = {"total_steps": 20, "seed": 1, "init_from": source.path, "workdir": tmp_path / "b"}
    with pytest.raises(InputError, match=r"has another network.*--init_partial"):
        train(experiment, **flags)
    new = train(experiment, **flags, init_partial=True)
    for layer in ("hidden", "hidden_norm", "value_output"):
        jax.tree.map(
            np.testing.assert_array_equal, *(x.params["params"][layer] for x in (new, source))
        )
    # The input layer's bias would fit, and is of no use without its kernel.
    assert source.params["params"]["input"]["bias"].any()
    assert not new.params["params"]["input"]["bias"].any()
    assert "Left at their initial values: params.input, params.output." in caplog.text
