import json

import imageio.v3 as imageio
import numpy as np
import pytest

from agents.settings import InputError
from experiments import evaluate, sequence_policy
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
