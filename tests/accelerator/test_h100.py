import pytest

from experiments.hardware import devices
from experiments.recipes import catalog
from tests.accelerator.programs import compiled, driver, fresh_bytes, launches

pytestmark = pytest.mark.slow


def copies_no_replay(made, programs):
    """A small memory is outweighed by an update's own arrays."""
    held = made.members * devices.size(made.training.shapes.memory)
    return all(fresh_bytes(each) < max(held / 2, 250e6) for each in programs.values())


@pytest.mark.ci
def test_dqn_takes_at_most_45_launches_for_each_update(cards):
    cards(1)
    made = driver("dqn_atari")
    programs = compiled(made)
    assert made.training.cycle == (1, 8)
    assert copies_no_replay(made, programs)
    # About one step in thirty has a change of the target within it, and shares no target pass.
    steps = [range(first, first + 8) for first in range(8, 8008, 8)]
    share = sum(map(made.training.can_share, steps)) / len(steps)
    together, apart = launches(programs["learn"]), launches(compiled(made, shared=False)["learn"])
    assert (share * together + (1 - share) * apart) / 8 <= 45


@pytest.mark.ci
def test_pqn_never_waits_for_the_host(cards):
    cards(1)
    made = driver("dqn_atari", preset="pqn")
    programs = compiled(made)
    assert launches(programs["learn"]) < 110 * made.training.cycle[1]
    assert launches(programs["act"]) < 50


@pytest.mark.ci
def test_eight_seeds_of_drq_take_under_one_and_a_half_times_the_launches_of_one(cards):
    cards(1)
    totals = []
    for count in (1, 8):
        made = driver("dqn_atari", preset="drq", num_seeds=count)
        programs = compiled(made)
        assert copies_no_replay(made, programs)
        totals.append(sum(map(launches, programs.values())))
    assert totals[1] < 1.5 * totals[0]


@pytest.mark.ci
@pytest.mark.parametrize("preset", ["quick_vectors", "pqn_vectors"])
def test_a_block_of_gymnax_steps_never_waits_for_the_host(cards, preset):
    cards(1)
    made = driver("dqn", env="gymnax:CartPole-v1", preset=preset, num_seeds=8)
    assert launches(compiled(made)["learn"]) < 200 * len(made._block)


@pytest.mark.ci
def test_four_cards_share_each_batch_and_sum_their_gradients(cards):
    cards(4)
    programs = compiled(driver("dqn_atari", batch_size=512))
    assert "all-reduce" in programs["learn"].as_text()
    assert launches(programs["learn"]) < 8 * 70


@pytest.mark.ci
def test_impalas_pooling_compiles_with_deterministic_kernels(cards):
    cards(1)
    made = driver("dqn_atari", network="impala", frame_size=24, update_period=32)
    assert "select-and-scatter" not in compiled(made, deterministic=True)["learn"].as_text()


@pytest.mark.ci
def test_the_small_sequence_policy_compiles(cards):
    cards(1)
    assert (
        launches(compiled(driver("sequence_policy", preset="small", task="fetch"))["learn"]) < 1000
    )


PRESETS = [
    (experiment, preset)
    for experiment in ("dqn", "sac", "ppo", "sequence_policy")
    for preset in catalog.find(experiment).presets
]
ENVS = {"images": "Pong", "small_images": "Pong", "minatar": "gymnax:Breakout-MinAtar"}


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(("experiment", "preset"), PRESETS)
def test_every_preset_compiles_and_copies_no_replay(cards, experiment, preset, deterministic):
    cards(1)
    flags = {"task": "fetch"} if experiment == "sequence_policy" else {}
    flags |= {"env": env} if (env := ENVS.get(preset.removeprefix("pqn_"))) else {}
    made = driver(experiment, preset=preset, **flags)
    programs = compiled(made, deterministic)
    assert all(map(launches, programs.values()))
    assert experiment == "sequence_policy" or copies_no_replay(made, programs)
