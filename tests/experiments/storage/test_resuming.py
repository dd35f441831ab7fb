import os
import shutil

import pytest

from agents.settings import InputError
from experiments import dqn_cartpole
from experiments.hardware import devices
from experiments.recipes import catalog
from experiments.runs import train
from tests.programs import TINY_CARTPOLE, metrics
from tests.stored.test_releases import unpack

pytestmark = pytest.mark.long


def default_path(program, flags):
    program = catalog.find(program)
    return program.default_path(program.parse_flags(flags.split()))


# As the release of format 1 named them.
@pytest.mark.parametrize(
    ("program", "flags", "name"),
    [
        ("dqn_atari", "--env=pong --optimize_for=cpu --n_step=3", "Pong-dqn-seed0-3755e8"),
        ("dqn_atari", "--preset=fast --total_steps=2e6 --n_step=3", "Breakout-fast-seed0-6ac6ad"),
        ("dqn_atari", "--preset=dopamine --seed=2 --bfloat16", "Breakout-dopamine-seed2-be0a9c"),
        ("dqn_cartpole", "--preset=pqn --learning_rate=0.01", "pqn-seed0-58b431"),
        ("option_keyboard", "--study=atari --n_step=2", "Pong-atari-seed0-7bdd3d"),
        ("option_keyboard", "--study=transfer --w=1,1", "transfer-seed0-cfc538"),
        ("sequence_policy", "--task=fetch --width=8", "fetch-small-seed0-a18974"),
    ],
)
def test_a_command_has_the_default_folder_that_it_always_had(program, flags, name):
    assert default_path(program, flags).as_posix() == f"runs/{program}-{name}"


def test_an_environments_name_cannot_lead_out_of_the_default_folder():
    flags = "--preset=vectors --env=gymnasium:../{}.py:Maze-v0"
    paths = {default_path("dqn", flags.format(name)) for name in ("a/b", "a-b")}
    assert [len(path.parts) for path in paths] == [2, 2]


def test_a_released_command_finds_and_resumes_its_run_though_the_preset_has_changed(
    tmp_path, monkeypatch
):
    flags = (
        "--env=Pong --preset=pqn --network=compact --normalization=feature_map --overlap "
        "--subtract_background --learning_rate_end=0.05 --num_envs=2 --rollout_length=8 "
        "--batch_size=16 --hidden_size=4 --log_every=100 --eval_episodes=1 --max_episode_steps=60 "
        "--anneal_steps=200 --checkpoint_every=0"
    )
    monkeypatch.chdir(tmp_path)
    unpack("format1_pqn_pong", path := default_path("dqn_atari", flags))
    # That was the preset's own value, and so no part of the name.
    assert default_path("dqn_atari", f"{flags} --eval_epsilon=0.001") == path
    assert default_path("dqn_atari", f"{flags} --eval_epsilon=0.002") != path
    for steps in (208, 216):
        catalog.find("dqn_atari").main([*flags.split(), f"--total_steps={steps}"])
    config = train("dqn_atari", config=path / "config.yaml", workdir=path).config
    assert [config[name] for name in ("epsilon_steps", "eval_epsilon", "loss_scale")] == [
        1e6,
        0.001,
        1,
    ]
    assert metrics(path)[-1]["epsilon"] == pytest.approx(1 - 0.999 * 216 / 1e6)


def test_extending_a_run_tells_both_learning_rates_and_the_flag_that_avoids_the_jump(
    tmp_path, caplog
):
    flags = [*TINY_CARTPOLE, "--anneal_steps=0", "--learning_rate=0.01", f"--workdir={tmp_path}"]
    dqn_cartpole.main([*flags, "--total_steps=100"])
    dqn_cartpole.main([*flags, "--total_steps=200"])
    # It falls to 5% at the end, and so is at 52.5% half-way.
    assert "raises the learning rate from 0.0005 to 0.00525" in caplog.text
    assert "--anneal_steps=100 " in caplog.text
    caplog.clear()
    dqn_cartpole.main([*flags, "--total_steps=300", "--anneal_steps=200"])
    assert "learning rate" not in caplog.text
    assert metrics(tmp_path)[-1]["learning_rate"] == pytest.approx(0.0005)
    with pytest.raises(InputError, match="anneal_steps is 200 there and 400 here"):
        dqn_cartpole.main([*flags, "--total_steps=400", "--anneal_steps=400"])


def test_a_released_config_repeats_its_run_though_the_preset_has_new_settings(tmp_path):
    unpack("format1_pqn_pong", tmp_path)
    program = catalog.find("dqn_atari")
    assert (
        program.parse_values({"config": tmp_path / "config.yaml"}).settings.record()["loss_scale"]
        == 1
    )
    assert program.parse_values({"preset": "pqn"}).settings.record()["loss_scale"] == 0.5


def test_another_number_of_cores_is_named(cartpole_run, tmp_path, monkeypatch, caplog):
    run, cores = shutil.copytree(cartpole_run, tmp_path / "run"), len(os.sched_getaffinity(0))
    monkeypatch.setattr(devices, "cores", lambda: cores + 1)
    dqn_cartpole.main([*TINY_CARTPOLE, "--total_steps=1204", f"--workdir={run}"])
    assert f"saved on {cores} CPU cores, and now has {cores + 1}" in caplog.text
    assert "learning rate" not in caplog.text
