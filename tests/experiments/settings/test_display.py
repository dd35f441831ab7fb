import re
import time
import types

from experiments import dqn_cartpole
from experiments.settings import display
from tests.programs import TINY_CARTPOLE


def test_the_time_left_comes_from_the_speed_of_learning_alone(tmp_path, monkeypatch, capsys):
    """On a made-up clock, on which each reading takes a second."""
    ticks = iter(range(10**9))
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks))
    monkeypatch.setattr(display, "_SECONDS_BETWEEN_LINES", 0)
    dqn_cartpole.main([*TINY_CARTPOLE, "--total_steps=300", f"--workdir={tmp_path}"])
    lines = dict(re.findall(r"step (\d+) of 300, (.*)", capsys.readouterr().err))
    # Updates begin after step 100.
    assert {lines[str(step)] for step in range(4, 104, 4)} == {"warming up"}
    assert re.fullmatch(r"\d steps/s, return [\d.]+, loss [\d.]+, \d\d:\d\d left", lines["240"])


def test_a_long_wait_is_shown_every_few_seconds(monkeypatch, capsys):
    ticks = iter(range(10**9))
    monkeypatch.setattr(display, "time", types.SimpleNamespace(monotonic=lambda: next(ticks) / 2))
    with display.Wait("Restoring") as wait:
        for done in range(1, 21):
            wait.move_to(done, 20)
    assert capsys.readouterr().err == "Restoring: 10% after 1 s\nRestoring: 60% after 6 s\n"
