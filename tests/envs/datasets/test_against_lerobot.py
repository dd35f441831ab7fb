"""Against LeRobot's own writer and reader, each version in an environment of its own.

QDECK_LEROBOT3_PYTHON names a Python with `lerobot[dataset]`, and QDECK_LEROBOT2_PYTHON one with
`lerobot==0.3.3`.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from envs.datasets.lerobot import LeRobotReader
from tests.recorded import G1, needs_shared

pytestmark = pytest.mark.slow


def peer(version, *arguments):
    if not (python := os.environ.get(f"QDECK_LEROBOT{version}_PYTHON")):
        pytest.skip(f"QDECK_LEROBOT{version}_PYTHON is not set")
    command = [python, Path(__file__).with_name("lerobot_peer.py"), *arguments]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def check_equal(version, folder, output, episodes=None):
    peer(version, "read", folder, output, json.dumps(episodes))
    reader = LeRobotReader(folder)
    with np.load(output) as theirs:
        assert {"action", "observation.state", "task"} < set(theirs)
        ours = [each for chunk in reader.chunks("train") for each in reader.read(chunk, [*theirs])]
        for key, wanted in theirs.items():
            # In pieces, so that each begins with a seek.
            parts = [e.columns[key][at : at + 5] for e in ours for at in range(0, len(e.mask), 5)]
            assert np.array_equal(np.concatenate(parts), wanted), key


@pytest.mark.parametrize(("version", "videos"), [(2, 8), (3, 2)])
def test_what_lerobot_writes_is_read_as_it_reads_it(version, videos, tmp_path):
    peer(version, "write", tmp_path / "toy")
    assert len(list(tmp_path.rglob("*.mp4"))) == videos
    check_equal(version, tmp_path / "toy", tmp_path / "theirs.npz")


@needs_shared
def test_a_real_data_set_is_read_as_lerobot_reads_it(tmp_path):
    check_equal(2, G1, tmp_path / "theirs.npz", [29, 30])
