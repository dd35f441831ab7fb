import jax
import pytest

from agents.settings import InputError
from agents.training import Training
from experiments import dqn, dqn_atari
from experiments.recipes.dqn import presets
from experiments.recipes.dqn.programs import make_agent
from experiments.settings.config import forms
from experiments.storage.run_folder import RunFolder

# The Nature CNN's layers with their biases, before the hidden one.
CONVOLUTIONS = (8 * 8 * 4 + 1) * 32 + (4 * 4 * 32 + 1) * 64 + (3 * 3 * 64 + 1) * 64
NATURE = CONVOLUTIONS + 3137 * 512 + 513 * 4
# Noise doubles a layer. There are two streams: 4 actions and the value, with 51 atoms each.
RAINBOW = CONVOLUTIONS + 2 * (2 * 3137 * 512 + 513 * 5 * 51)
FAST = 65 * 16 + 145 * 32 + (49 * 32 + 1 + 2) * 256 + 257 * 4
# Dopamine pads, so that the maps are 21, 11 and 11 wide. Its dueling streams share a hidden layer.
PADDED = 11 * 11 * 64
IQN = CONVOLUTIONS + 65 * PADDED + (PADDED + 1) * 512 + 513 * 4
# Each stage has five convolutions of 3 × 3. Pooling leaves 6 × 6 × 64 features.
IMPALA = 37 * 32 + 4 * 289 * 32 + 289 * 64 + 9 * 577 * 64
# One grey frame, and a scale and an offset for each channel before the 12 residual convolutions.
R2D2_TORSO = 10 * 16 + 4 * 145 * 16 + 145 * 32 + 9 * 289 * 32 + 8 * 80 + (11 * 11 * 32 + 1) * 512


def model(channels, width):
    """SPR's two convolutions, with a plane for each of 4 actions, and its predictor."""
    return (9 * (2 * channels + 4) + 2) * channels + (width + 1) * width


SIZES = {
    "dqn": NATURE,
    "nature": NATURE,
    "dopamine": CONVOLUTIONS + (PADDED + 1) * 512 + 513 * 4,
    "rainbow": RAINBOW,
    "rainbow_data_efficient": 101 * 32 + 801 * 64 + 2 * (2 * 577 * 256 + 257 * 5 * 51),
    "der": CONVOLUTIONS + 2 * ((PADDED + 1) * 512 + 513 * 5 * 51),
    "drq": CONVOLUTIONS + (PADDED + 1) * 512 + 513 * 5,
    "spr": CONVOLUTIONS + 2 * (2 * 3137 * 256 + 257 * 5 * 51) + model(64, 512) + 2 * 64,
    "sr_spr": CONVOLUTIONS + (PADDED + 1) * 512 + 513 * 5 * 51 + model(64, 512),
    "bbf": 1_552_192 + 15_489 * 2048 + 2049 * 5 * 51 + model(128, 2048),
    "iqn": IQN,
    "munchausen_iqn": IQN,
    "btr": IMPALA + 65 * 2304 + 2 * (2 * 2305 * 512 + 513 * 5),
    "pqn": NATURE + 2 * (32 + 64 + 64 + 512),
    "fast": FAST,
    "fast_long": FAST,
    "r2d2": R2D2_TORSO + (512 + 18 + 1 + 512 + 1) * 4 * 512 + 2 * 513 * 512 + 513 * 19,
}


def values(program, *flags):
    return program.PROGRAM.parse_flags(flags).settings.record()


@pytest.mark.parametrize("name", presets.ATARI)
def test_each_preset_has_its_network_and_can_update_it(name):
    settings = forms(presets.ATARI[name])[0]
    env = settings.spec()
    agent = make_agent(settings.agent_config(), env)
    params = Training(agent, env).shapes.state.params["params"]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == SIZES[name]


def test_presets_have_their_sources_protocols_and_schedules():
    nature, rainbow, pqn = (presets.ATARI[name] for name in ("nature", "rainbow", "pqn"))
    assert not nature.env.fire_reset
    assert not rainbow.env.fire_reset
    assert (nature.play.eval_epsilon, rainbow.play.eval_epsilon, pqn.play.eval_epsilon) == (
        0.05,
        0,
        0,
    )
    assert (pqn.run.total_steps, pqn.agent.loss_scale) == (50_000_000, 0.5)
    # ε falls from 1 to 0.001 over a tenth of the run, however long that is.
    agent = make_agent(pqn.replace(total_steps=1000).agent_config(), pqn.spec())
    assert [agent.epsilon(step) for step in (50, 100)] == pytest.approx([0.5005, 0.001])


@pytest.mark.parametrize(
    ("env", "preset"),
    [
        ("Acrobot-v1", "vectors"),
        ("MiniGrid-Empty-6x6-v0", "integers"),
        ("gymnasium:Taxi", "integers"),
        ("pong", "dqn"),
    ],
)
def test_the_default_preset_suits_the_observation(env, preset):
    assert values(dqn, f"--env={env}")["preset"] == preset


def test_on_atari_dqn_has_the_settings_of_dqn_atari():
    flags = "--env=Pong", "--preset=dopamine", "--colour"
    assert values(dqn, *flags) == values(dqn_atari, *flags) | {"experiment": "dqn"}
    with pytest.raises(InputError, match="--sticky_actions has no meaning for --env=Acrobot-v1"):
        values(dqn, "--env=Acrobot-v1", "--sticky_actions")


def test_a_presets_algorithm_does_not_depend_on_the_length(tmp_path):
    program = dqn_atari.PROGRAM

    def n_step(*flags):
        request = program.parse_flags(["--preset=fast", *flags])
        return program.resumed_in(RunFolder(tmp_path), request).settings.agent.n_step

    assert [n_step(), n_step("--total_steps=2e6")] == [5, 5]
    RunFolder(tmp_path).begin(program.parse_flags(["--preset=fast", "--nodouble"]).settings, {})
    with pytest.raises(InputError, match="double is False there"):
        n_step()


@pytest.mark.parametrize("flags", [[], ["--n_step=3"], ["--n_step=5"], ["--noisy"]])
def test_the_default_folder_does_not_depend_on_the_length(flags):
    program = dqn_atari.PROGRAM
    short, long = (
        program.default_path(program.parse_flags(["--preset=fast", *flags, f"--total_steps={n}"]))
        for n in (1e5, 2e6)
    )
    assert short == long
