import pytest

from agents.settings import InputError
from experiments import plot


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
