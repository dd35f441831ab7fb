import pytest

from experiments import dqn_cartpole
from tests.programs import TINY_CARTPOLE, outcome, summary


@pytest.mark.slow
def test_profiling_names_each_part_and_changes_no_result(cartpole_run, tmp_path, capsys):
    dqn_cartpole.main([*TINY_CARTPOLE, "--profile", "--trace", f"--workdir={tmp_path}"])
    parts = {"emulation", "acting", "learning", "saving", "evaluation", "compilation"}
    assert {line.split()[0] for line in capsys.readouterr().out.splitlines()} == parts
    assert summary(tmp_path)["profile_seconds"].keys() == parts
    assert list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    assert outcome(tmp_path) == outcome(cartpole_run)
