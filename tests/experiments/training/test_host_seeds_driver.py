import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import psutil
import pytest

from agents import dqn
from agents.settings import InputError
from experiments import dqn_atari
from experiments.hardware import devices
from experiments.reporting import read_table
from experiments.runs import Experiment, load_run, train
from experiments.storage.run_folder import saved_steps
from tests.programs import outcome, start, summary, wait_for
from tests.worlds import CORRIDOR

# The replay wraps, and games end by lost lives and at the time limit.
BREAKOUT = (
    "--env=Breakout --sticky_actions --total_steps=600 --num_envs=2 --hidden_size=16 "
    "--batch_size=8 --replay_capacity=200 --learning_starts=100 --n_step=3 --target_period=50 "
    "--epsilon_steps=300 --max_episode_steps=120 --log_every=100 --checkpoint_every=200 "
    "--eval_every=0 --eval_episodes=1 --learning_rate=1e-5 --optimizer_epsilon=1e-3"
).split()
MLP = ["--network=mlp", "--frame_size=16"]


def same_as_alone(together, alone, index):
    own, wanted = load_run(together, "latest", seed_index=index), load_run(alone, "latest")
    jax.tree.map(
        lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6), own.params, wanted.params
    )
    for name in ("train_return", "games", "actions", "eval_return", "loss"):
        assert own.metrics[-1]["seeds"][name][index] == pytest.approx(
            wanted.metrics[-1][name], 1e-3
        )


@pytest.mark.slow
def test_a_seed_of_atari_learns_what_its_own_run_does_and_resumes_exactly(tmp_path):
    flags, runs = [*BREAKOUT, *MLP], [tmp_path / name for name in ("whole", "halves", "alone")]
    dqn_atari.main([*flags, "--num_seeds=2", "--seed=3", f"--workdir={runs[0]}"])
    for steps in (400, 600):
        own = f"--total_steps={steps}", "--eval_every=0", f"--workdir={runs[1]}"
        dqn_atari.main([*flags, "--num_seeds=2", "--seed=3", *own])
    dqn_atari.main([*flags, "--seed=4", f"--workdir={runs[2]}"])
    assert summary(runs[0])["params_sha256"] == summary(runs[1])["params_sha256"]
    same_as_alone(runs[0], runs[2], 1)
    rows = read_table(runs[0])
    assert [(row["seed"], row["evaluation_score"]) for row in rows] == [
        *zip([3, 4], summary(runs[0])["seed_returns"], strict=True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("optimize_for", [pytest.param("cpu", marks=pytest.mark.ci), "accelerator"])
def test_four_seeds_of_atari_are_four_runs_and_survive_a_kill(tmp_path, optimize_for):
    flags = [*BREAKOUT, "--network=compact", "--prioritized", f"--optimize_for={optimize_for}"]
    whole, killed, many = tmp_path / "whole", tmp_path / "killed", [*flags, "--num_seeds=4"]
    dqn_atari.main([*many, f"--workdir={whole}"])
    with start("dqn_atari", *many, f"--workdir={killed}") as process:
        wait_for(lambda: 400 in saved_steps(killed), process)
        process.send_signal(signal.SIGKILL)
    dqn_atari.main([*many, f"--workdir={killed}"])
    assert outcome(killed) == outcome(whole)
    for seed in range(4):
        dqn_atari.main([*flags, f"--seed={seed}", f"--workdir={tmp_path}/{seed}"])
        same_as_alone(whole, tmp_path / str(seed), seed)


def table_agent(config, env):
    table = lambda *_: jnp.zeros((4, 3)), lambda q, seen: q[seen["cell"]]
    return dqn.DQN(config, table, optimizer=optax.sgd(config.learning_rate))


TABLE = Experiment(
    "table",
    config=dqn.DQNConfig(n_step=1, target_period=40, learning_starts=40, update_period=2),
    make_agent=table_agent,
    defaults={"env": CORRIDOR, "num_envs": 4, "batch_size": 16, "epsilon_end": 1}
    | {"total_steps": 1600, "eval_episodes": 2, "replay_capacity": 500},
)


@pytest.mark.parametrize("optimize_for", ["cpu", "accelerator"])
def test_each_value_of_a_setting_learns_its_own_optimum_in_gymnasium(tmp_path, optimize_for):
    flags = {"vary": "discount=0.5,0.9", "learning_rate": 1, "optimize_for": optimize_for}
    run = train(TABLE, **flags, num_seeds=2, workdir=tmp_path)
    assert run.summary["seed_returns"] == [1] * 4
    for index, discount in ((1, 0.5), (2, 0.9)):
        params = load_run(tmp_path, experiment=TABLE, seed_index=index).params
        wanted = discount ** np.array([[3, 2], [2, 1], [1, 0]])
        np.testing.assert_allclose(params[:3, :2], wanted, atol=0.01)


def test_seeds_that_do_not_fit_are_refused_with_the_number_that_would(tmp_path, monkeypatch):
    # Each has a million frames of 84 × 84 bytes, which is 7.06 GB, and 0.1 GB besides.
    monkeypatch.setattr(devices, "free_bytes", lambda _: 25 * 10**9)
    before = psutil.Process().memory_info().rss
    with pytest.raises(InputError, match="3 of the 8 seeds would fit"):
        train("dqn_atari", num_seeds=8, workdir=tmp_path / "run")
    assert psutil.Process().memory_info().rss < before + 10**9
    assert not (tmp_path / "run").exists()


def test_one_seed_is_listed_as_many_are(cartpole_run):
    assert summary(cartpole_run)["seed_returns"] == [summary(cartpole_run)["eval_return"]]


def test_a_varied_shape_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"needs a Python number.*--grid=hidden_size"):
        train("dqn", env="Acrobot-v1", vary="hidden_size=8,16", workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
