"""Universal successor features as a study, and in a user's experiment."""

import functools
import json
import shutil

import numpy as np
import pytest

from agents.keyboard import UniversalFeatures, UniversalFeaturesConfig
from agents.settings import InputError
from experiments import evaluate, export, option_keyboard
from experiments.keyboards import load_keyboard
from experiments.runs import Experiment, load_run, train
from tests.experiments.recipes.keyboard import levers
from tests.programs import outcome, summary

SHORT_TRIP = "--study=trip --total_steps=20000 --checkpoint_every=19000".split()
TINY_SCAVENGER = (
    "--study=universal --env_args=arena_size=4,num_objects=8 --max_episode_steps=9 --num_envs=2 "
    "--hidden_size=8 --batch_size=8 --rollout_length=4 --total_steps=200 --log_every=100 "
    "--checkpoint_every=100 --eval_episodes=4 --tasks=1,-1;2,2"
).split()


@pytest.fixture(scope="module")
def trip(tmp_path_factory):
    path = tmp_path_factory.mktemp("trip") / "run"
    option_keyboard.main([*SHORT_TRIP, f"--workdir={path}"])
    return path


def resumed(run, flags, folder):
    """A copy of `run` that has lost its last checkpoint, and has been trained again."""
    copy = shutil.copytree(run, folder)
    shutil.rmtree(copy / f"checkpoints/{summary(run)['steps']}")
    (copy / "summary.json").unlink()
    option_keyboard.main([*flags, f"--workdir={copy}"])
    return copy


def test_it_averages_more_on_the_trip_mdp_than_gpi_over_its_training_tasks_can(trip):
    results = summary(trip)["results"]
    angles = [np.arctan2(*map(float, w.split(",")[::-1])) for w in results]
    np.testing.assert_allclose(np.degrees(angles), 1.8 * np.arange(51), atol=1e-3)
    assert summary(trip)["eval_return"] == pytest.approx(np.mean(list(results.values())))
    assert 0.94 <= summary(trip)["eval_return"] <= 0.95235


def test_evaluate_scores_any_w_over_any_set_of_policies(trip, capsys):
    def score(*flags):
        evaluate.main([f"--run={trip}", "--episodes=1", "--w=2,2", *flags])
        return json.loads(capsys.readouterr().out)["mean_return"]

    # Exploring costs 0.2, and the middle place pays 2√2. Coffee alone pays 2.
    assert score() == pytest.approx(8**0.5 - 0.2)
    assert score("--gpi_over=policies") == 2
    assert score("--gpi_over=policies", "--gpi_policies=1,1") == score()
    with pytest.raises(InputError, match="gpi_policies` needs a weight for each of the 2"):
        score("--gpi_policies=1")


def test_its_export_takes_w(trip, tmp_path):
    import onnxruntime

    export.main([f"--run={trip}", f"--output={tmp_path}/a.onnx"])
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    seen = {"state": np.int32([0] * 3), "cumulants": np.zeros((3, 2), np.float32)}
    seen["action_mask"] = np.int8([[1, 0, 0, 0, 0, 0, 1, 1]] * 3)
    w = np.float32([[1, 0], [1, 1], [0, 1]])
    psi, action = session.run(["successor_features", "action"], seen | {"w": w})
    assert action.tolist() == [0, 7, 6]
    # Exploring leads to coffee, to food, or to the place between them.
    places = np.array([[1, 0], [0, 1], [0.5**0.5] * 2])
    np.testing.assert_allclose(psi[1, :, 7], places - 0.05, atol=0.1)
    run = load_run(trip)
    assert run.policy(run.params, seen, w=w).tolist() == [0, 7, 6]
    (metadata,) = session.get_modelmeta().custom_metadata_map.values()
    assert json.loads(metadata)["gpi_policies"] == [[1, 0], [0, 1], "w"]


def test_it_is_no_keyboard_for_another_study(trip, tmp_path):
    with pytest.raises(InputError, match=r"Load it with experiments\.runs\.load_run"):
        load_keyboard(trip)
    with pytest.raises(InputError, match="holds no keyboard"):
        train("option_keyboard", study="basis", keyboard=trip, workdir=tmp_path)


def test_it_resumes_exactly(trip, tmp_path):
    assert outcome(resumed(trip, SHORT_TRIP, tmp_path / "run")) == outcome(trip)


@pytest.mark.slow
def test_it_resumes_exactly_on_scavenger(tmp_path):
    whole = tmp_path / "whole"
    option_keyboard.main([*TINY_SCAVENGER, f"--workdir={whole}"])
    assert outcome(resumed(whole, TINY_SCAVENGER, tmp_path / "run")) == outcome(whole)


def test_a_users_cumulants_are_learned_and_scored(tmp_path):
    experiment = Experiment(
        "mine",
        config=UniversalFeaturesConfig(discount=0.5, learning_rate=0.01, hidden_size=16),
        make_agent=functools.partial(UniversalFeatures, cumulants=levers.pulled),
        defaults={"env": "gymnasium:Levers-v0", "total_steps": 4000, "eval_episodes": 1},
    )
    run = train(experiment, tasks="3,1;-1,2;-1,-1", workdir=tmp_path)
    # Ten pulls of the first lever, of the second, and of the third, which has no cumulant.
    assert run.summary["results"] == {"3,1": 30, "-1,2": 20, "-1,-1": 0}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--env=Pong", "Pong is an Atari game"),
        ("--env=CartPole-v1", "no entry named cumulants"),
        ("--env_args=arena_size=big", "must be whole numbers"),
        ("--env_args=egocentric=maybe", "must be true or false"),
        ("--env_args=w=[a,b]", "must be a list of numbers"),
    ],
)
def test_a_mistake_is_named_before_any_work(flag, message, tmp_path):
    with pytest.raises(InputError, match=message):
        option_keyboard.main(["--study=universal", flag, f"--workdir={tmp_path}/run"])
    assert not list(tmp_path.iterdir())
