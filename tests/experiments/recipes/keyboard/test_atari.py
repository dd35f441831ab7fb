"""The keyboard that learns from a replay: on Atari, and in a user's experiment."""

import json
import shutil

import jax
import numpy as np
import pytest

from agents.keyboard.cumulants import points_and_lives
from agents.settings import InputError
from envs.atari import AtariConfig
from envs.pool import Pool
from experiments import evaluate, export, option_keyboard
from experiments.keyboards import load_keyboard
from experiments.runs import load_run, train
from tests.experiments.recipes.keyboard import levers
from tests.programs import TINY_ATARI_KEYBOARD, outcome, summary

LEVERS = f"gymnasium:{levers.__name__}:Levers-v0"


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    flags = {"num_envs": 2, "hidden_size": 8, "batch_size": 32, "learning_starts": 40}
    flags |= {"update_period": 2, "target_period": 20, "epsilon": 1, "learning_rate": 0.02}
    flags |= {"total_steps": 600, "replay_capacity": 600, "eval_episodes": 1}
    return train(levers.EXPERIMENT, env=LEVERS, workdir=tmp_path_factory.mktemp("own"), **flags)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("atari") / "run"
    option_keyboard.main([*TINY_ATARI_KEYBOARD, f"--workdir={path}"])
    return path


@pytest.mark.parametrize(("game", "met"), [("Pong", [0, 1, 0]), ("SpaceInvaders", [1, 0, 1])])
def test_cumulants_are_points_won_points_lost_and_lives_lost(game, met):
    pool = Pool(AtariConfig(env=game), [1])
    pool.reset()
    steps = [pool.step(np.array([1]))._replace(observation=None) for _ in range(300)]
    steps = jax.tree.map(lambda *x: np.concatenate(x), *steps)
    cumulants = np.asarray(jax.jit(points_and_lives)(None, None, steps))
    np.testing.assert_array_equal(
        cumulants.T, [steps.reward > 0, steps.reward < 0, steps.life_lost]
    )
    assert cumulants.any(axis=0).tolist() == met


def test_own_cumulants_give_the_successor_features_worked_out_by_hand(own_run):
    keyboard = load_keyboard(own_run.path, experiment=levers.EXPERIMENT)
    seen = {name: x[None] for name, x in levers.OBSERVATION.items()}
    # Policy i pulls lever i for ever after the first, which adds γ / (1 − γ) = 1 to cumulant i.
    expected = np.eye(3)[None, :, :2] + np.eye(2)[:, None]
    np.testing.assert_allclose(keyboard.features(seen)[0, :, :3], expected, atol=0.1)
    assert own_run.summary["results"] == {"1,0": 10, "0,1": 10}
    for w, action in (([1, -1], 0), ([-1, 1], 1), ([-1, -1], 2)):
        assert keyboard.act(seen, w)[0] == own_run.policy(own_run.params, seen, w=w)[0] == action
    assert keyboard.act(seen | {"action_mask": np.int8([[0, 1, 0, 0]])}, [1, -1])[0] == 1


def test_a_users_experiment_is_evaluated_on_any_w_and_exports_its_weights(
    own_run, tmp_path, capsys
):
    import onnx

    flags = [f"--run={own_run.path}", f"--experiment={levers.__file__}", f"--env={LEVERS}"]
    evaluate.main([*flags, "--episodes=1", "--w=3,-1"])
    # The environment pays 0 for that lever.
    assert json.loads(capsys.readouterr().out)["mean_return"] == 30
    export.main([*flags, f"--output={tmp_path}/a.onnx"])
    metadata = json.loads(onnx.load(tmp_path / "a.onnx").metadata_props[0].value)
    assert metadata["policy_weights"] == [[1, 0], [0, 1]]
    assert "pulled" in metadata["cumulants"]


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
    with pytest.raises(InputError, match="must have a length of 3"):
        evaluate.main([f"--run={run}", "--w=1,-1"])


def test_it_loads_as_any_keyboard_and_exports(run, tmp_path):
    import onnxruntime

    keyboard = load_keyboard(run)
    keyboard.export(tmp_path / "a.onnx")
    seen, w = Pool(AtariConfig(env="Pong"), [1, 2]).reset().observation, np.float32([[1, 2, 3]] * 2)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    psi, action = session.run(["successor_features", "action"], {"observation": seen, "w": w})
    np.testing.assert_allclose(psi, jax.jit(keyboard.features)(seen), atol=1e-4)
    assert action.tolist() == (psi @ w[0]).max(axis=1).argmax(axis=1).tolist()
    assert action.tolist() == jax.jit(keyboard.act)(seen, w[0]).tolist()
    assert keyboard.policy_weights.tolist() == [[1, -1, -1], [-1, 1, 1]]
    assert load_run(run).step == 200


def test_what_does_not_fit_is_refused(run, own_run, tmp_path):
    keyboard, frames = load_keyboard(run), np.full((1, 4, 84, 84), 200, np.uint8)
    own = load_keyboard(own_run.path, experiment=levers.EXPERIMENT)
    for call, message in [
        (lambda: keyboard.features(frames / 255), "do not divide them by 255"),
        (lambda: keyboard.act(frames[0], (1, 0, 0)), "Add a batch axis"),
        (lambda: keyboard.save(tmp_path), "Copy that folder"),
        (lambda: load_keyboard(run, seed_index=1), "has one seed"),
        (lambda: load_keyboard(own_run.path), "experiment=EXPERIMENT"),
        (lambda: own.features({"room": [2], "action_mask": [[1] * 4]}), "integers from 0 to 1"),
        (lambda: own.export(tmp_path / "a.onnx"), f"with --env={LEVERS}"),
        (lambda: train("option_keyboard", study="basis", keyboard=run, workdir=tmp_path), "atari"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
