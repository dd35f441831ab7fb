import json
import shutil

import imageio.v3 as imageio
import pytest

from agents.settings import InputError
from experiments import evaluate
from tests.programs import metrics, summary


@pytest.fixture
def play(capsys):
    def play(run, *flags):
        evaluate.main([f"--run={run}", *flags])
        return json.loads(capsys.readouterr().out)

    return play


def test_the_best_policy_repeats_its_scores_without_the_replay(cartpole_run, tmp_path, play):
    run = shutil.copytree(cartpole_run, tmp_path / "run")
    for folder in [run / "checkpoints/replay", *run.glob("checkpoints/*/state")]:
        shutil.rmtree(folder)
    result = play(run, "--episodes=2", "--seed=0")
    (line,) = (line for line in metrics(run) if line["step"] == summary(run)["best_step"])
    assert (result["step"], result["returns"]) == (line["step"], line["eval_returns"])


@pytest.mark.parametrize("name", ["game.mp4", "my game.GIF"])
def test_a_film_shows_the_first_game_under_the_protocol_given(pong_run, tmp_path, play, name):
    flags = ["--episodes=2", "--sticky_actions", "--max_episode_steps=45", "--video_seconds=2"]
    result = play(pong_run, *flags, f"--video={tmp_path / name}")
    assert (result["lengths"], result["timeouts"]) == ([45, 45], 2)
    assert result["protocol"]["sticky_actions"] == 0.25
    screens = imageio.imread(tmp_path / name, index=None)
    assert screens.shape[1:] == (210, 160, 3)
    # A GIF merges equal screens.
    assert 15 < len(screens) <= 30


def test_cartpole_can_be_filmed(cartpole_run, tmp_path, play):
    result = play(cartpole_run, "--episodes=1", f"--video={tmp_path}/a.mp4")
    assert len(imageio.imread(tmp_path / "a.mp4")) == result["lengths"][0]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--run=absent", "no run folder"),
        ("--checkpoint=7", r"best, latest or one of \[.*1200\]"),
        ("--video=game.txt", "must end in .mp4 or .gif"),
        ("--episodes=0", "at least 1"),
    ],
)
def test_mistakes_are_named(cartpole_run, play, flag, message):
    with pytest.raises(InputError, match=message):
        play(cartpole_run, flag)
