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


@pytest.mark.slow
def test_the_accelerator_study_compares_seeds_and_bfloat16_with_one_seed_in_float32(capsys):
    flags = "--study=accelerator --presets=fast --seed_counts=2 --rounds=1 --seconds=0.2"
    benchmark.main(flags.split())
    rows = re.findall(r"(?m)^(fast.+?) +([\d,]+) +([\d.]+)× .*%$", capsys.readouterr().out)
    assert [row[0] for row in rows] == ["fast, float32", "fast, float32, 2 seeds", "fast, bfloat16"]
    one, *others = (float(row[1].replace(",", "")) for row in rows)
    ratios = [float(row[2]) for row in rows[1:]]
    assert ratios == pytest.approx([each / one for each in others], abs=0.03)


def test_a_peer_without_its_packages_gets_the_install_command(tmp_path):
    (tmp_path / "python").write_text("#!/bin/sh\necho No module named ale_py >&2\n")
    (tmp_path / "python").chmod(0o755)
    with pytest.raises(
        InputError, match=r"No module named ale_py\n.*pip install stable-baselines3"
    ):
        benchmark.main([f"--peer_python={tmp_path}/python"])
