import csv
import signal

import pytest

from agents.settings import InputError
from experiments import report
from experiments.storage.run_folder import saved_steps
from launch import local, sweep
from tests.programs import AWKWARD, TINY_PONG, contents, launch, summary, wait_for

pytestmark = pytest.mark.long


@pytest.mark.slow
def test_a_sweep_that_is_interrupted_finishes_with_four_runs_and_a_report(tmp_path, capsys):
    root = tmp_path / AWKWARD
    fixed = [*TINY_PONG[1:], "--checkpoint_every=50", "--max_episode_steps=30"]
    grid = "--experiment=dqn_atari --grid=env=Pong,Breakout --grid=seed=0,1 --parallel=2".split()
    flags = [*grid, f"--workdir={root}", "--", *fixed]
    with launch("sweep", *flags) as process:
        wait_for(lambda: saved_steps(root / "env=Pong_seed=0"), process)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[0]
    assert process.returncode == 130
    assert "2 waiting" in said

    sweep.main(flags)
    runs = sorted(root.glob("env=*"))
    assert len({summary(run)["params_sha256"] for run in runs}) == 4
    assert "Resuming from step" in (root / "env=Pong_seed=0/log.txt").read_text()

    before = contents(root)
    sweep.main(flags)
    assert "Running 0 of 4" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"discount is 0\.99 there and 0\.9 here"):
        sweep.main([*flags, "--discount=0.9"])
    assert contents(root) == before

    report.main([str(root), f"--output={tmp_path}/report.html"])
    rows = list(csv.DictReader((tmp_path / "report.csv").read_text().splitlines()))
    scores = {row["run"]: float(row["evaluation_score"]) for row in rows}
    assert scores == {str(run): summary(run)["eval_return"] for run in runs}


def test_a_failed_point_does_not_stop_the_next(cartpole_run, tmp_path, capsys, monkeypatch):
    train = local.command

    def command(sweep, point, root):
        """The second point copies a finished run, which is quicker than to train one."""
        copy = ["cp", "-r", f"{cartpole_run}/.", str(root / point.name)]
        return train(sweep, point, root) if point == sweep.points[0] else copy

    monkeypatch.setattr(local, "command", command)
    (tmp_path / AWKWARD).symlink_to(cartpole_run)
    flags = ["--experiment=dqn_cartpole", f"--workdir={tmp_path}/sweep"]
    flags += ["--grid=hidden_size=8,16", "--", f"--init_from={tmp_path / AWKWARD}"]
    with pytest.raises(SystemExit, match="Not every point has finished"):
        sweep.main([*flags, "--total_steps=40", "--nodueling", "--eval_episodes=0"])
    sweep.main(["--status", f"--workdir={tmp_path}/sweep"])
    failed, _, counts = capsys.readouterr().out.splitlines()[-3:]
    assert f"failed    Error: --init_from={tmp_path / AWKWARD} has another network" in failed
    assert counts == "1 failed, 1 finished"
