import re
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

from agents import dqn
from agents.actor_critic import SAC, SACConfig
from agents.settings import InputError
from agents.types import Decision
from experiments.recipes import catalog
from experiments.reporting import read_table
from experiments.runs import Experiment, load_run, train
from tests.programs import IN_CI, ROOT, outcome
from tests.worlds import AIM, DIALS

SMALL_SAC = {"hidden_size": 32, "critic_size": 32, "batch_size": 32, "learning_starts": 200}
SMALL_PPO = {"rollout_length": 16, "epochs": 4, "learning_rate": 5e-3, "num_envs": 8}


def played(run, tmp_path, **inputs):
    run.export(tmp_path / "policy.onnx")
    return onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], inputs)[0]


@pytest.mark.parametrize(
    ("agent", "flags"),
    [
        ("sac", SMALL_SAC | {"learning_rate": 5e-3, "num_envs": 8, "total_steps": 2000}),
        ("ppo", SMALL_PPO | {"total_steps": 12_000}),
        pytest.param(
            "sac",
            SMALL_SAC | {"preset": "crossq", "learning_rate": 5e-3, "total_steps": 6000},
            marks=IN_CI,
        ),
    ],
    ids=["sac", "ppo", "crossq"],
)
def test_the_exported_file_takes_raw_observations_and_acts_in_the_environments_units(
    agent, flags, tmp_path
):
    run = train(agent, env=AIM, normalize_observations=True, **flags, workdir=tmp_path / "run")
    # The best score is −0.01. With its eyes shut a policy scores −0.34.
    assert run.summary["eval_return"] > -0.1
    seen = np.float32([[970], [1030]])
    action = played(run, tmp_path, observation=seen)
    np.testing.assert_allclose(action[:, 0, 0], [17, 23], atol=1)
    assert (action[:, 1, 0] > 0.15).all()
    assert (action[:, 1, 0] <= np.float32(0.4)).all()
    np.testing.assert_allclose(run.policy(run.params, seen), action, atol=1e-4)
    assert -3 < run.evaluate(eval_epsilon=1, episodes=60)["mean_return"] < -1


def test_ppo_turns_each_dial_to_its_best_legal_number(tmp_path):
    run = train("ppo", env=DIALS, **SMALL_PPO, total_steps=3000, workdir=tmp_path / "run")
    assert run.summary["eval_return"] == 8
    inputs = {"observation": np.zeros((1, 1), np.float32)}
    mask = np.array([[1, 1, 0, 1, 1, 1, 1]], bool)
    assert played(run, tmp_path, **inputs, action_mask=mask).tolist() == [[[0], [8]]]
    assert run.evaluate(eval_epsilon=1, episodes=200)["mean_return"] == pytest.approx(6, abs=0.3)


@pytest.mark.parametrize(
    ("agent", "flags"),
    [
        pytest.param(
            "ppo", SMALL_PPO | {"env": "CheetahRun-v1", "anneal_steps": 1024}, marks=IN_CI
        ),
        pytest.param(
            "sac",
            SMALL_SAC | {"env": "Hopper-v4", "num_envs": 8, "num_seeds": 2},
            marks=IN_CI,
        ),
        pytest.param(
            "sac",
            SMALL_SAC | {"env": "gymnax:Pendulum-v1", "preset": "crossq", "num_envs": 8},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["dm_control", "seeds", "gymnax"],
)
def test_a_run_with_statistics_resumes_exactly(agent, flags, tmp_path):
    flags |= {"normalize_observations": True, "normalize_rewards": True, "max_episode_steps": 30}
    flags |= {"log_every": 200, "eval_every": 400, "eval_episodes": 2}
    train(agent, **flags, total_steps=800, workdir=tmp_path / "whole")
    for steps in (400, 800):
        run = train(agent, **flags, total_steps=steps, workdir=tmp_path / "halves")
    assert outcome(tmp_path / "halves") == outcome(tmp_path / "whole")
    again = load_run(run.path, "latest").evaluate(episodes=2, seed=0)["returns"]
    assert again == pytest.approx(run.summary["eval_returns"][:2], rel=1e-4)


@pytest.mark.parametrize(
    ("agent", "env", "preset"),
    [
        ("sac", "Pendulum-v1", "classic"),
        ("sac", "Humanoid-v5", "mujoco"),
        ("ppo", "WalkerWalk-v1", "mujoco"),
        ("ppo", "Acrobot-v1", "classic"),
        ("ppo", "gymnax:Breakout-MinAtar", "minatar"),
        ("ppo", "Pong", "atari"),
    ],
)
def test_the_default_preset_suits_the_environment(agent, env, preset):
    assert catalog.find(agent).parse_values({"env": env}).settings.preset == preset


class Wrong(SAC):
    def act(self, state, key, observation, step):
        action = super().act(state, key, observation, step).action
        return Decision(action[:, 0] if self.config.discount else action * jnp.nan)


def own_dqn(config, env):
    return dqn.DQN(config, (lambda *_: jnp.zeros((1, env.num_actions)), lambda w, x: x @ w))


WRONG = Experiment("wrong", config=SACConfig(**SMALL_SAC), make_agent=Wrong)
OWN_DQN = Experiment("own", config=dqn.DQNConfig(), make_agent=own_dqn)


@pytest.mark.parametrize(
    ("agent", "flags", "message"),
    [
        ("sac", {"env": AIM, "env_args": {"high": 1e300}}, "infinite or huge"),
        ("sac", {"env": "CartPole-v1"}, "SAC needs continuous actions.*experiments.ppo"),
        ("sac", {"preset": "crossq", "polyak": 0.1}, "no effect"),
        ("ppo", {"env": "CartPole-v1", "initial_deviation": 2}, "for continuous actions"),
        ("ppo", {"env": "FrozenLake-v1", "normalize_observations": True}, "--nonormalize_obs"),
        ("dqn", {"env": "HalfCheetah-v4"}, "python -m experiments.sac"),
        (OWN_DQN, {"env": AIM}, "python -m experiments.sac"),
        (WRONG, {"env": AIM}, r"float actions \[1, 2, 1\] .* gives float32 \[1, 1\]"),
        (WRONG, {"env": AIM, "discount": 0}, "chose action .*nan"),
    ],
)
def test_a_mistake_is_named(agent, flags, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(agent, **flags, workdir=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("env", [AIM, "gymnax:Pendulum-v1"])
def test_a_seed_whose_actions_overflow_leaves_the_others_to_finish(env, tmp_path):
    flags = SMALL_PPO | {"vary": "initial_deviation=1,3e38", "total_steps": 600}
    with pytest.raises(RuntimeError, match="seed_index 1 stopped being finite"):
        train("ppo", env=env, **flags, workdir=tmp_path)
    assert [row["state"] for row in read_table(tmp_path)] == ["finished", "diverged"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "flags", "least"),
    [
        ("sac", {"env": "Pendulum-v1", "total_steps": 8000}, -200),
        pytest.param(
            "ppo", {"env": "InvertedPendulum-v4", "total_steps": 60_000}, 950, marks=pytest.mark.ci
        ),
        ("ppo", {"env": "CartPole-v1"}, 475),
    ],
)
def test_it_learns_and_its_onnx_file_scores_the_same_alone(agent, flags, least, tmp_path):
    run = train(agent, **flags, workdir=tmp_path / "run")
    assert run.summary["eval_return"] > least
    run.export(tmp_path / "policy.onnx")
    command = [sys.executable, "-I", ROOT / "examples/play_exported.py", tmp_path / "policy.onnx"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # Its ten episodes are others, and Pendulum's score depends much on the start.
    assert float(re.search(r"mean (\S+)", said)[1]) > least - 60


@pytest.mark.slow
def test_the_report_draws_published_scores_and_marks_their_version(tmp_path):
    train("ppo", env="Hopper-v4", **SMALL_PPO, total_steps=256, eval_episodes=1, workdir=tmp_path)
    rows = {row["method"]: row for row in read_table(tmp_path, table="scores")}
    assert rows["PPO (CleanRL, v4)"]["mean"] == 2383
    assert "v3" in str(rows["SAC (Tianshou, v3)"].values())
