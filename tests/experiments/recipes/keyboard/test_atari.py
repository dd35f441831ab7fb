import json
import shutil

import jax
import numpy as np
import pytest

from agents.settings import InputError
from envs.atari import AtariConfig, AtariCumulantsConfig
from envs.pool import Pool
from experiments import evaluate, export, option_keyboard
from experiments.recipes.keyboard import atari
from experiments.runtime.stopwatch import Stopwatch
from tests.programs import TINY_ATARI_KEYBOARD, outcome, summary


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("atari") / "run"
    option_keyboard.main([*TINY_ATARI_KEYBOARD, f"--workdir={path}"])
    return path


@pytest.mark.parametrize(("game", "met"), [("Pong", [0, 1, 0]), ("SpaceInvaders", [1, 0, 1])])
def test_cumulants_are_points_won_points_lost_and_lives_lost(game, met):
    plain, split = (Pool(kind(env=game), [1]) for kind in (AtariConfig, AtariCumulantsConfig))
    plain.reset(), split.reset()
    total = np.zeros(3)
    for _ in range(600):
        step, (cumulants,) = plain.step(np.array([1])), split.step(np.array([1])).reward
        assert cumulants.tolist() == [step.reward[0] > 0, step.reward[0] < 0, step.life_lost[0]]
        total += cumulants
    assert (total > 0).tolist() == met


def test_a_base_policy_learns_only_from_its_own_games():
    values = {"num_envs": 4, "policy_shares": "3,1", "hidden_size": 4, "batch_size": 8}
    study = atari.ATARI.replace(**values, learning_starts=10_000, replay_capacity=400, n_step=2)
    assert study.followed().tolist() == [0, 0, 0, 1]
    task = atari.AtariKeyboard(study, Stopwatch())
    task.allocate()
    task.start()
    for _ in range(80):
        task.advance()
    (batch, envs), index = task.frames.sample(jax.random.key(0), np.arange(40), 0)
    stored = task.state()["memory.ring.reward"]
    row, env = np.divmod(np.asarray(index), 4)
    np.testing.assert_array_equal(envs, env)
    assert batch.reward.any()
    np.testing.assert_allclose(batch.reward, stored[row + 1, env] + 0.99 * stored[row + 2, env])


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
    recipe, _, params = atari.load(run, "best")
    np.testing.assert_allclose(psi, recipe.settings.keyboard().features(params, seen), atol=1e-4)
    assert action.tolist() == (psi @ w[0]).max(axis=1).argmax(axis=1).tolist()
