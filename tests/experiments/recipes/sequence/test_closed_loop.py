import json

import imageio.v3 as imageio
import numpy as np
import pytest

from agents.settings import InputError
from experiments import evaluate, sequence_policy
from experiments.policies import load_policy
from experiments.runs import load_run
from tests.programs import TINY_SEQUENCE, start, summary


@pytest.mark.slow
def test_a_clone_learns_from_its_teachers_choices_and_plays_its_game(pong_run, tmp_path, capsys):
    flags = "--task=atari --demonstrations=2 --demonstration_steps=20 --eval_episodes=1".split()
    sequence_policy.main([*TINY_SEQUENCE, *flags, f"--data={pong_run}", f"--workdir={tmp_path}"])
    recorded, teacher = np.load(tmp_path / "episodes/00001.npz"), load_run(pong_run)
    assert recorded["lengths"].tolist() == [20, 20]
    stacks = recorded["observation/image"].transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(recorded["action/action"], teacher.policy(teacher.params, stacks))
    assert summary(tmp_path)["results"]["teacher_return"] == summary(pong_run)["eval_return"]

    evaluate.main([f"--run={tmp_path}", "--episodes=1", "--seed=0"])
    played = json.loads(capsys.readouterr().out)
    assert played["returns"] == summary(tmp_path)["eval_returns"]
    assert played["protocol"] == summary(pong_run)["protocol"]


def test_a_teacher_that_plays_no_atari_is_refused(cartpole_run, tmp_path):
    with pytest.raises(InputError, match="not an Atari game"):
        sequence_policy.main(["--task=atari", f"--data={cartpole_run}", f"--workdir={tmp_path}"])


@pytest.mark.slow
def test_the_arm_learns_to_follow_both_instructions_and_is_filmed(tmp_path):
    with start("sequence_policy", "--task=fetch", f"--workdir={tmp_path}") as process:
        said = process.communicate()[1]
    assert process.returncode == 0, said
    recorded = np.load(tmp_path / "episodes/00001.npz")
    assert len(np.unique(recorded["observation/natural_language_embedding"], axis=0)) == 2
    results = summary(tmp_path)["results"]
    assert results["success_rate"] >= 0.8
    assert results["swapped_success_rate"] <= 0.25
    assert imageio.imread(tmp_path / "fetch.mp4", index=0).shape == (288, 576, 3)


def finished(module, *flags):
    with start(module, *flags) as process:
        printed, said = process.communicate()
    assert process.returncode == 0, said
    return printed


def test_no_more_actions_are_played_than_a_chunk_has():
    with pytest.raises(InputError, match="an --action_chunk of at least 9"):
        sequence_policy.main(["--task=pick_and_place", "--played_actions=9"])


@pytest.mark.slow
def test_a_picking_run_takes_the_chosen_camera_and_is_scored_in_both_ways(tmp_path):
    flags = "--task=pick_and_place --demonstrations=4 --eval_episodes=2 --window=1".split()
    flags += "--image_keys=side --state_keys=none --played_actions=4".split()
    finished("sequence_policy", *TINY_SEQUENCE, *flags, f"--workdir={tmp_path}")
    interface = load_policy(tmp_path).interface
    assert [list(interface.observation), interface.camera_keys()] == [["image"], {"image": "side"}]
    assert imageio.imread(tmp_path / "pick_and_place.mp4", index=24).shape == (256, 512, 3)
    played = json.loads(finished("evaluate", f"--run={tmp_path}", "--episodes=2", "--seed=0"))
    assert played["returns"] == summary(tmp_path)["eval_returns"]
    scored = json.loads(finished("evaluate", f"--run={tmp_path}", f"--data={tmp_path}"))
    assert scored["steps"] == np.load(tmp_path / "episodes/00000.npz")["lengths"].sum()


@pytest.mark.slow
def test_the_arm_learns_to_pick_and_place(tmp_path):
    finished("sequence_policy", "--task=pick_and_place", f"--workdir={tmp_path}")
    assert summary(tmp_path)["results"]["success_rate"] >= 0.7
