import html

import pytest

from agents.settings import InputError
from experiments import dqn, plot
from experiments.runtime.run_folder import RunFolder


def test_each_run_is_drawn_under_its_name(cartpole_run, pong_run, tmp_path):
    plot.main([str(cartpole_run), str(pong_run), f"--output={tmp_path}/a.svg", "--against=steps"])
    drawing = (tmp_path / "a.svg").read_text()
    assert "dqn_cartpole, dqn, seed 0" in drawing
    assert "Pong, pqn, seed 0" in drawing
    assert "<!-- 1200 -->" in drawing


def test_a_folder_that_is_no_run_leaves_no_picture(tmp_path):
    with pytest.raises(InputError, match="no run folder"):
        plot.main([str(tmp_path), f"--output={tmp_path}/a.png"])
    assert not list(tmp_path.iterdir())


def test_a_label_has_the_settings_that_differ_and_a_users_text_as_it_is(tmp_path):
    for size in ("3", r'"$\\x$"'):
        flags = ["--preset=dqn", "--env=gymnasium:absent.py:A-v0", f"--env_args=size={size}"]
        (folder := tmp_path / str(len(size))).mkdir()
        RunFolder(folder).begin(dqn.PROGRAM.understand(flags).recipe, {})
    plot.main([*map(str, tmp_path.iterdir()), f"--output={tmp_path}/a.svg"])
    drawing = html.unescape((tmp_path / "a.svg").read_text())
    assert "gymnasium:absent.py:A-v0, dqn, env_args=size=3, seed 0" in drawing
    assert r'env_args=size="$\\x$", seed 0' in drawing
