import json

import pytest

from tests.programs import python


def test_four_devices_do_what_one_does():
    found = json.loads(python("from tests.experiments.runtime.four_devices import main; main()"))
    ways = [f"{agent} {way}" for agent in ("DQN", "PQN") for way in ("jit", "pmap", "shard_map")]
    ways += ["sequence jit", "sequence pmap"]
    assert found["gradients"] == pytest.approx(dict.fromkeys(ways, 0), abs=1e-5)
    assert found["training"] < 1e-4
    # Six seeds go to three of the four devices.
    assert found["seeds"] == [pytest.approx(0, abs=1e-6), [2, 2, 2]]
    assert "as --num_envs=8, or use fewer with --num_devices=2" in found["refusal"]
