import shutil

import chex
import jax
import numpy as np
import pytest

from agents.observations import Image, checked
from agents.settings import InputError
from experiments import dqn_cartpole
from experiments.runs import load_run
from tests.programs import TINY_CARTPOLE, python


def test_a_loaded_policy_is_the_network_that_its_parameters_describe(cartpole_run):
    run = load_run(cartpole_run, "latest")
    assert (run.step, run.config["hidden_size"], run.config["preset"]) == (1200, 16, "dqn")
    layers = run.params["params"]
    x = seen = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    kernels = {"input": layers["input"]["kernel"], "hidden": layers["hidden"]["kernel"].T}
    for name, kernel in kernels.items():
        x = x @ kernel + layers[name]["bias"]
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        x = np.maximum(x * layers[f"{name}_norm"]["scale"] + layers[f"{name}_norm"]["bias"], 0)
    q = x @ layers["output"]["kernel"] + layers["output"]["bias"]
    np.testing.assert_allclose(run.q_values(run.params, seen), q, atol=1e-5)
    np.testing.assert_array_equal(jax.jit(run.policy)(run.params, seen), q.argmax(1))


@pytest.mark.slow
@pytest.mark.ci
def test_a_run_from_a_machine_with_other_devices_loads_and_goes_on(cartpole_run, tmp_path):
    code = """
import sys, jax
jax.config.update("jax_num_cpu_devices", 4)
from agents.observations import Image, checked
from agents.settings import InputError
from experiments import dqn_cartpole
dqn_cartpole.main(sys.argv[1:])
"""
    flags = [*TINY_CARTPOLE, f"--workdir={tmp_path}"]
    python(code, *flags, "--total_steps=400")
    assert load_run(tmp_path).step == 400
    dqn_cartpole.main(flags)
    # Four devices add up a batch's gradients in another order.
    params = (load_run(run, "latest").params for run in (tmp_path, cartpole_run))
    chex.assert_trees_all_close(*params, atol=1e-5)


def test_a_moved_run_can_start_another(cartpole_run, tmp_path):
    source = shutil.copytree(cartpole_run, tmp_path / "an öld run")
    flags = ["--total_steps=40", "--seed=5", f"--init_from={source}", f"--workdir={tmp_path}/new"]
    dqn_cartpole.main([*TINY_CARTPOLE, *flags])
    # Nothing is learned in 40 steps.
    jax.tree.map(
        np.testing.assert_array_equal, load_run(tmp_path / "new").params, load_run(source).params
    )


FRAMES = np.random.default_rng(0).integers(256, size=(2, 4, 84, 84), dtype=np.uint8)


@pytest.mark.parametrize(
    ("seen", "message"),
    [
        (FRAMES / 255, "do not divide them by 255"),
        (FRAMES - 128.0, "from -128 to 127"),
        (FRAMES[0], r"must be \[batch, 4, 84, 84\], not \[4, 84, 84\]. Add a batch axis"),
        (FRAMES.transpose(0, 2, 3, 1), r"not \[2, 84, 84, 4\]"),
        ({"image": FRAMES}, "must be an array of uint8"),
    ],
)
def test_an_observation_that_would_be_misread_is_refused(pong_run, seen, message):
    run = load_run(pong_run)
    for function in (run.q_values, run.policy):
        with pytest.raises(InputError, match=message):
            function(run.params, seen)


def test_floats_on_the_scale_of_pixels_are_taken_but_not_under_jit(pong_run):
    run = load_run(pong_run)
    with pytest.raises(InputError, match="do not divide them by 255"):
        jax.jit(run.q_values)(run.params, np.float32(FRAMES / 255))
    assert checked(Image(FRAMES.shape[1:]), FRAMES / 255 * 255).max() == 255
