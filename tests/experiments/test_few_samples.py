"""SPR's and BBF's parts in a run."""

import jax
import numpy as np
import pytest

from agents.settings import InputError
from experiments import dqn
from experiments.runs import load_run
from experiments.training import duration
from tests.programs import outcome

SMALL_BBF = (
    "--env=CartPole-v1 --preset=bbf --network=mlp --hidden_size=8 --augment=0 --c51=5 --spr=2 "
    "--batch_size=4 --learning_starts=50 --replay_ratio=1 --total_steps=300 --reset_updates=100 "
    "--horizon_updates=60 --log_every=20 --eval_episodes=1 --log_dormant"
).split()


@pytest.mark.long
def test_a_resume_across_a_reset_is_exact(tmp_path):
    dqn.main([*SMALL_BBF, f"--workdir={tmp_path}/a"])
    counts = []
    for stop in (140, 160, 0):
        dqn.main([*SMALL_BBF, f"--workdir={tmp_path}/b", f"--stop_at={stop}"])
        state = load_run(tmp_path / "b", "latest").state(memory=False).agent
        counts.append(max(x for x in jax.tree.leaves(state.optimizer) if np.ndim(x) == 0))
    # The optimiser's count shows the one reset, after 100 updates.
    assert counts[1] < 20 < counts[0] < 100 < counts[2]
    assert (
        outcome(tmp_path / "a")[0]["params_sha256"] == outcome(tmp_path / "b")[0]["params_sha256"]
    )


def test_a_reset_period_longer_than_the_run_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"--reset_updates=1000 .*fewer than two such periods"):
        dqn.main([*SMALL_BBF, "--reset_updates=1000", f"--workdir={tmp_path}/run"])
    assert not (tmp_path / "run").exists()


def test_a_run_of_days_says_so(monkeypatch, caplog):
    settings = dqn.PROGRAM.parse_flags(SMALL_BBF).settings
    spec = settings.spec()
    training = settings.training(settings.build(dqn.PROGRAM.make_agent, spec), spec)
    duration.warn_of_days(training, 10**5)
    assert not caplog.text
    monkeypatch.setattr(duration, "_speed", lambda: 1e9)
    duration.warn_of_days(training, 10**12)
    assert "This run will take at least" in caplog.text
