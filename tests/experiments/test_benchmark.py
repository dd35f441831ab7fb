import re

import pytest

from agents.settings import InputError
from experiments import benchmark


@pytest.mark.slow
def test_each_contestant_gets_a_line_with_its_ratio_to_the_first(capsys):
    benchmark.main(["--rounds=1", "--seconds=0.1"])
    rows = re.findall(r"(.+?) +([\d,.]+) steps/s +([\d.]+)×", capsys.readouterr().out)
    assert [row[0] for row in rows] == ["qdeck", "EnvPool alone"]
    ours, ceiling = (float(row[1].replace(",", "")) for row in rows)
    assert [float(row[2]) for row in rows] == pytest.approx([1, ceiling / ours], rel=0.6 / ours)


def test_a_peer_without_its_packages_gets_the_install_command(tmp_path):
    (tmp_path / "python").write_text("#!/bin/sh\necho No module named ale_py >&2\n")
    (tmp_path / "python").chmod(0o755)
    with pytest.raises(
        InputError, match=r"No module named ale_py\n.*pip install stable-baselines3"
    ):
        benchmark.main([f"--peer_python={tmp_path}/python"])
