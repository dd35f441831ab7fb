import functools
import json
import shutil

import jax
import numpy as np
import pytest

from agents.keyboard.replayed import ReplayedKeyboard, ReplayedKeyboardConfig, points_and_lives
from agents.settings import InputError
from envs.atari import AtariConfig
from envs.pool import Pool
from experiments import evaluate, export, option_keyboard
from experiments.recipes.keyboard import atari
from experiments.recipes.online.task import OnlineTask
from experiments.runs import Experiment, load_run, train
from experiments.runtime.stopwatch import Stopwatch
from tests.programs import TINY_ATARI_KEYBOARD, outcome, summary


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("atari") / "run"
    option_keyboard.main([*TINY_ATARI_KEYBOARD, f"--workdir={path}"])
    return path


@pytest.mark.parametrize(("game", "met"), [("Pong", [0, 1, 0]), ("SpaceInvaders", [1, 0, 1])])
def test_cumulants_are_points_won_points_lost_and_lives_lost(game, met):
    pool, total, split = Pool(AtariConfig(env=game), [1]), np.zeros(3), jax.jit(points_and_lives)
    pool.reset()
    for _ in range(600):
        step = pool.step(np.array([1]))
        (cumulants,) = np.asarray(split(None, None, step))
        assert cumulants.tolist() == [step.reward[0] > 0, step.reward[0] < 0, step.life_lost[0]]
        total += cumulants
    assert (total > 0).tolist() == met


def test_a_base_policy_learns_only_from_its_own_games():
    values = {"num_envs": 4, "policy_shares": "3,1", "hidden_size": 4, "batch_size": 8}
    study = atari.ATARI.replace(**values, learning_starts=10_000, replay_capacity=400, n_step=2)
    assert study.agent.followed(4).tolist() == [0, 0, 0, 1]
    task = OnlineTask(study, ReplayedKeyboard, Stopwatch())
    task.allocate()
    task.start()
    for _ in range(80):
        task.advance()
    (batch, envs), index = task.buffer.sample(jax.random.key(0), np.arange(40), 0)
    stored = task.state()["memory.ring.reward"]
    row, env = np.divmod(np.asarray(index), 4)
    np.testing.assert_array_equal(envs, env)
    assert batch.reward.any()
    np.testing.assert_allclose(batch.reward, stored[row + 1, env] + 0.99 * stored[row + 2, env])


def test_own_cumulants_give_the_successor_features_worked_out_by_hand(tmp_path):
    def cumulants(observation, action, step):
        return jax.nn.one_hot(action, 3)[:, :2]

    config = ReplayedKeyboardConfig(
        policy_weights="1,0;0,1", policy_shares="1,1", tasks="1,0;0,1", discount=0.5, n_step=1
    )
    make_agent = functools.partial(ReplayedKeyboard, cumulants=cumulants)
    flags = {"env": "Freeway", "frame_size": 12, "num_envs": 2, "hidden_size": 8, "batch_size": 32}
    flags |= {"learning_starts": 40, "update_period": 1, "target_period": 20, "epsilon": 1}
    flags |= {"learning_rate": 0.01, "total_steps": 500, "max_episode_steps": 50}
    run = train(
        Experiment("own", config=config, make_agent=make_agent),
        workdir=tmp_path,
        eval_episodes=1,
        **flags,
    )

    seen = Pool(AtariConfig(env="Freeway", frame_size=12), [1]).reset().observation
    psi = run.agent.policy(run.params, seen, np.ones((1, 2)))["successor_features"][0]
    # Policy i takes action i for ever after the first, which adds γ / (1 − γ) = 1 to cumulant i.
    np.testing.assert_allclose(psi, np.eye(3)[None, :, :2] + np.eye(2)[:, None], atol=0.1)
    assert [run.policy(run.params, seen, w=w)[0] for w in ([1, -1], [-1, 1], [-1, -1])] == [0, 1, 2]


def test_it_resumes_exactly_and_scores_each_w(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints/200")
    (copy / "summary.json").unlink()
    option_keyboard.main([*TINY_ATARI_KEYBOARD, f"--workdir={copy}"])
    assert outcome(copy) == outcome(run)
    assert list(summary(run)["results"]) == ["1,-1,0", "-1,1,0", "0,-1,-1"]


def test_evaluate_plays_any_w(run, capsys):
    evaluate.main([f"--run={run}", "--episodes=2", "--seed=0", "--w=-1,1,0"])
    assert json.loads(capsys.readouterr().out)["mean_return"] == summary(run)["results"]["-1,1,0"]
    with pytest.raises(InputError, match="each of the 3 cumulants"):
        evaluate.main([f"--run={run}", "--w=1,-1"])


def test_it_exports(run, tmp_path):
    import onnxruntime

    export.main([f"--run={run}", f"--output={tmp_path}/a.onnx"])
    seen, w = Pool(AtariConfig(env="Pong"), [1, 2]).reset().observation, np.float32([[1, 2, 3]] * 2)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    psi, action = session.run(["successor_features", "action"], {"observation": seen, "w": w})
    loaded = load_run(run)
    np.testing.assert_allclose(psi, loaded.agent.keyboard.features(loaded.params, seen), atol=1e-4)
    assert action.tolist() == (psi @ w[0]).max(axis=1).argmax(axis=1).tolist()
