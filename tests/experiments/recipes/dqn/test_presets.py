import jax
import pytest

from agents.settings import InputError
from experiments import dqn_atari
from experiments.recipes.dqn import presets
from experiments.recipes.dqn.methods import make_method
from experiments.runtime.config import forms
from experiments.runtime.run_folder import RunFolder

# The Nature CNN's layers with their biases, before the hidden one.
CONVOLUTIONS = (8 * 8 * 4 + 1) * 32 + (4 * 4 * 32 + 1) * 64 + (3 * 3 * 64 + 1) * 64
NATURE = CONVOLUTIONS + 3137 * 512 + 513 * 4
# Noise doubles a layer. There are two streams: 4 actions and the value, with 51 atoms each.
RAINBOW = CONVOLUTIONS + 2 * (2 * 3137 * 512 + 513 * 5 * 51)
SIZES = {
    "dqn": NATURE,
    "nature": NATURE,
    "dopamine": NATURE,
    "rainbow": RAINBOW,
    "rainbow_data_efficient": 101 * 32 + 801 * 64 + 2 * (2 * 577 * 256 + 257 * 5 * 51),
    "pqn": NATURE + 2 * (32 + 64 + 64 + 512),
    "fast": 65 * 16 + 145 * 32 + (49 * 32 + 1 + 2) * 256 + 257 * 4,
}


@pytest.mark.parametrize("name", presets.ATARI)
def test_each_preset_has_its_network_and_can_update_it(name):
    settings = forms(presets.ATARI[name])[-1]
    method, step = make_method(settings), settings.env.blank_step(settings.play.num_envs)

    def one_update(key):
        batch, _ = method.sample(method.memory.init(step), key, 0, 0)
        return method.agent.update(method.agent.init(key, step.observation), key, batch)[0]

    params = jax.eval_shape(one_update, jax.random.key(0)).params["params"]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == SIZES[name]


def test_fast_has_another_form_for_long_runs_but_an_extended_run_keeps_its_own(tmp_path):
    def n_step(*flags):
        request = dqn_atari.PROGRAM.understand(["--preset=fast", *flags])
        return request.within(RunFolder(tmp_path)).settings.agent.n_step

    assert [n_step(), n_step("--total_steps=999999"), n_step("--total_steps=1e6")] == [5, 5, 3]
    assert n_step("--total_steps=1e6", "--n_step=7") == 7
    RunFolder(tmp_path).begin(dqn_atari.PROGRAM.understand(["--preset=fast"]).recipe, {})
    assert n_step("--total_steps=1e6") == 5
    RunFolder(tmp_path).begin(
        dqn_atari.PROGRAM.understand(["--preset=fast", "--nodouble"]).recipe, {}
    )
    with pytest.raises(InputError, match="double is False there"):
        n_step()


@pytest.mark.parametrize("flags", [[], ["--n_step=3"], ["--n_step=5"], ["--noisy"]])
def test_the_default_folder_does_not_depend_on_the_length(flags):
    program = dqn_atari.PROGRAM
    short, long = (
        program.default_path(program.understand(["--preset=fast", *flags, f"--total_steps={n}"]))
        for n in (1e5, 2e6)
    )
    assert short == long
