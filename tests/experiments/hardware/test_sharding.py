import json

import pytest

from agents.settings import InputError
from experiments import dqn_atari
from tests.programs import python


@pytest.mark.slow
@pytest.mark.ci
def test_four_devices_do_what_one_does():
    found = json.loads(python("from tests.experiments.hardware.four_devices import main; main()"))
    ways = [f"{agent} {way}" for agent in ("DQN", "PQN") for way in ("jit", "pmap", "shard_map")]
    ways += ["sequence jit", "sequence pmap"]
    assert found["gradients"] == pytest.approx(dict.fromkeys(ways, 0), abs=1e-5)
    assert found["training"] < 1e-4
    assert found["pmap"] < 1e-4
    # Six seeds go to three of the four devices.
    assert found["seeds"] == [pytest.approx(0, abs=1e-6), [2, 2, 2]]
    assert found["gymnax"] == [pytest.approx(0, abs=1e-4), [0, 1, 2, 3]]


def test_a_typed_count_must_divide_over_the_devices_and_a_presets_takes_what_it_can():
    def devices(found, *flags):
        return dqn_atari.PROGRAM.parse_flags(flags).devices_each(found)

    # A device is used for every 128 examples of a batch.
    assert [devices(8), devices(8, "--batch_size=512"), devices(8, "--num_devices=8")] == [1, 4, 8]
    assert devices(4, "--preset=rainbow_data_efficient", "--batch_size=512") == 1
    with pytest.raises(InputError, match="as --num_envs=8, or use fewer with --num_devices=2"):
        devices(4, "--num_envs=6", "--batch_size=512")
    assert devices(4, "--num_envs=6", "--num_devices=2") == 2
