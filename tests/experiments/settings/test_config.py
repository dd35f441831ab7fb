import random

import pytest
from ruamel.yaml import YAML

from agents.settings import InputError
from experiments import dqn_atari, dqn_cartpole
from experiments.recipes.dqn import presets
from tests.programs import start


@pytest.fixture
def show(capsys):
    def show(*flags, program=dqn_atari):
        program.main([*flags, "--show_config"])
        return YAML(typ="safe").load(capsys.readouterr().out)

    return show


def test_flags_override_the_file_which_overrides_the_preset(show, tmp_path):
    (tmp_path / "a.yaml").write_text("preset: nature\nbatch_size: 64\nn_step: 3\n")
    shown = show(f"--config={tmp_path}/a.yaml", "--n_step=5")
    assert (shown["target_period"], shown["batch_size"], shown["n_step"]) == (10_000, 64, 5)


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbflearning_rate: 3e-4\r\ntotal_steps: 1e6\r\ndouble: yes\r\n",
        b"---\nlearning-rate: '0.0003'  # small\ntotal_steps: 1_000_000\ndouble: True",
        b'{"learning_rate": 3.0e-4, "total_steps": 1000000.0, "double": true}',
        "learning_rate: 3E-4\ntotal_steps: 1e+6\ndouble: on\n".encode("utf-16"),
    ],
)
def test_yaml_as_people_save_it(show, tmp_path, text):
    (tmp_path / "a.yaml").write_bytes(text)
    shown = show(f"--config={tmp_path}/a.yaml")
    assert (shown["learning_rate"], shown["total_steps"], shown["double"]) == (3e-4, 10**6, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat: 1", "no setting 'learning_rat'. Did you mean learning_rate"),
        ("seed: 1\nseed: 2", "line 2: seed is a duplicate key"),
        ("n_step: 1\nn-step: 2", "sets n_step twice"),
        ("agent:\n  double: true", "not nested"),
        ("seed=3", "must hold lines such as"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("format_version: 99", "Upgrade qdeck"),
        ("experiment: dqn_cartpole", "for the experiment dqn_cartpole"),
        ("learning_rate: .nan", "--learning_rate must be a finite number"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(show, tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        show(f"--config={tmp_path}/a.yaml")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lerning_rate=1", "Did you mean learning_rate"),
        ("--learning_rate=inf", "--learning_rate must be a finite"),
        ("--discount=1.5", "--discount must be at most 1"),
        ("--num_envs=0", "--num_envs must be at least 1"),
        ("--total_steps=1e12", "--total_steps must be at most"),
        ("--env=Brekout", "Did you mean Breakout"),
        ("--preset=rainbo", "Did you mean rainbow"),
        ("--preset=pqn --prioritized", "--prioritized has no meaning.*--preset=pqn"),
        ("--preset=rainbow --quantile", "--c51 and --quantile"),
        ("--preset=pqn --batch_size=100", "must divide a rollout"),
        ("Breakout", "is not a flag"),
    ],
)
def test_bad_flags_are_refused_by_name(show, flags, message):
    with pytest.raises(InputError, match=message):
        show(*flags.split())


def test_flags_as_people_type_them(show):
    shown = show("--env", "ms pacman", "--total-steps", "2e6", "--sticky_actions", "--c51", "11")
    wanted = {"env": "MsPacman", "total_steps": 2_000_000, "sticky_actions": 0.25, "c51": 11}
    assert shown.items() >= wanted.items()
    assert show("--preset=rainbow", "--nonoisy", "--double=false").items() >= {
        ("noisy", 0),
        ("double", False),
    }


@pytest.mark.parametrize(
    ("program", "preset"),
    [(dqn_atari, name) for name in presets.ATARI]
    + [(dqn_cartpole, name) for name in presets.CARTPOLE],
)
def test_shown_settings_come_back_whole_through_config(show, tmp_path, program, preset):
    rate = 10 ** random.Random(preset).uniform(-9, 0)
    shown = show(f"--preset={preset}", f"--learning_rate={rate}", program=program)
    YAML().dump(shown, tmp_path / "a.yaml")
    assert show(f"--config={tmp_path}/a.yaml", program=program) == shown
    assert shown["learning_rate"] == rate


def test_a_preset_that_a_runs_config_would_undo_is_refused(cartpole_run):
    with pytest.raises(InputError, match="nothing of --preset=pqn would be left"):
        dqn_cartpole.main([f"--config={cartpole_run}/config.yaml", "--preset=pqn"])


def test_a_file_cannot_name_the_folder(tmp_path):
    (tmp_path / "a.yaml").write_text("workdir: x")
    with pytest.raises(InputError, match="only the command line can: --workdir"):
        dqn_cartpole.main([f"--config={tmp_path}/a.yaml"])


def test_a_run_too_short_to_learn_says_so(tmp_path, caplog):
    dqn_cartpole.main(["--total_steps=64", "--eval_episodes=0", f"--workdir={tmp_path}"])
    assert "Nothing will be learned" in caplog.text
    assert "--learning_starts=1000" in caplog.text


def test_a_replay_beyond_the_free_memory_is_refused_before_a_folder_is_made(tmp_path):
    with pytest.raises(InputError, match=r"would take 7,?\d{3}.\d GB.*Lower --replay_capacity"):
        dqn_atari.main(["--replay_capacity=1e9", f"--workdir={tmp_path}/run"])
    assert not list(tmp_path.iterdir())


def test_a_mistake_ends_in_one_line_and_a_failing_exit():
    process = start("dqn_atari", "--config=absent.yaml")
    assert process.communicate() == ("", "Error: absent.yaml: No such file or directory.\n")
    assert process.returncode == 1


@pytest.mark.parametrize("seed", range(5))
def test_any_text_comes_back_from_a_stored_config(seed, tmp_path):
    text = "".join(random.Random(seed).choices(["  ", " ", "a" * 9, ": ", "#", "'", "é"], k=80))
    (tmp_path / "a.yaml").write_text(
        dqn_atari.PROGRAM.parse_values({"init_from": text}).settings.to_yaml()
    )
    command = dqn_atari.PROGRAM.parse_values({"config": tmp_path / "a.yaml"})
    assert command.settings.record()["init_from"] == text
