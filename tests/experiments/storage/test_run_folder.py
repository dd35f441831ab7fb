import shutil

import filelock
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agents.settings import InputError
from experiments import dqn_atari, dqn_cartpole
from tests.programs import TINY_CARTPOLE, contents, metrics, summary


def test_a_run_logs_at_its_period_and_sums_itself_up(cartpole_run):
    lines, summed = metrics(cartpole_run), summary(cartpole_run)
    assert [line["step"] for line in lines] == list(range(100, 1201, 100))
    scores = {line["step"]: line["eval_return"] for line in lines if "eval_return" in line}
    assert list(scores) == [400, 800, 1200]
    assert (summed["steps"], summed["updates"]) == (1200, (1200 - 100) // 8)
    assert summed["eval_return"] == scores[1200]
    assert summed["best_eval_return"] == scores[summed["best_step"]] == max(scores.values())
    assert summed["protocol"] == {"env": "CartPole", "max_episode_steps": 500, "epsilon": 0}
    assert summed["format_version"] == 3
    assert summed["steps_per_second"] > summed["steps"] / summed["wall_seconds"]
    assert {"jax", "envpool"} <= summed["versions"].keys()


def test_tensorboard_holds_the_same_numbers(cartpole_run):
    events = EventAccumulator(str(cartpole_run / "tensorboard")).Reload()
    losses = {event.step: event.value for event in events.Scalars("loss")}
    assert losses == {x["step"]: x["loss"] for x in metrics(cartpole_run) if "loss" in x}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seed=1", "--n_step=2"], "seed is 0 there and 1 here; n_step is 5 there and 2 here"),
        (["--total_steps=800"], "total_steps is 1200 there and 800 here"),
    ],
)
def test_other_settings_are_refused_with_the_differences(cartpole_run, flags, message):
    before = contents(cartpole_run)
    with pytest.raises(InputError, match=message):
        dqn_cartpole.main([*TINY_CARTPOLE, *flags, f"--workdir={cartpole_run}"])
    assert contents(cartpole_run) == before


def test_a_finished_run_is_left_alone(cartpole_run, capsys):
    before = contents(cartpole_run)
    dqn_cartpole.main([f"--config={cartpole_run}/config.yaml", f"--workdir={cartpole_run}"])
    assert "has finished" in capsys.readouterr().out
    assert contents(cartpole_run) == before


def test_a_folder_in_use_is_refused(cartpole_run, tmp_path):
    run = shutil.copytree(cartpole_run, tmp_path / "run")
    with filelock.FileLock(run / ".lock"), pytest.raises(InputError, match="Another process"):
        dqn_cartpole.main([*TINY_CARTPOLE, "--total_steps=2000", f"--workdir={run}"])
    assert contents(run) == contents(cartpole_run)


@pytest.mark.parametrize("name", ["metrics.jsonl", "config.yaml"])
def test_someone_elses_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("seed: 3")
    with pytest.raises(InputError, match="Choose another --workdir"):
        dqn_cartpole.main([*TINY_CARTPOLE, f"--workdir={tmp_path}"])
    assert list(contents(tmp_path).values()) == [b"seed: 3"]


def test_the_default_folder_is_the_same_only_for_the_same_run():
    def folder(**values):
        return dqn_atari.PROGRAM.default_path(dqn_atari.PROGRAM.parse_values(values)).as_posix()

    assert folder(env="pong", total_steps=5) == "runs/dqn_atari-Pong-dqn-seed0"
    assert folder(learning_rate="1e-3") == folder(learning_rate=0.001)
    assert len({folder(), folder(seed=1), folder(double=True), folder(n_step=3)}) == 4
