import dataclasses

import jax
import numpy as np
import pytest

from envs.pool import Pool, training_seeds
from experiments import formats
from experiments.recipes.dqn import presets
from experiments.recipes.dqn.programs import make_agent
from experiments.training import exported
from experiments.training.stored import Stored
from tests.runtimes import FORMATS, q_values

pytestmark = pytest.mark.long

ATARI, CARTPOLE = presets.ATARI, presets.CARTPOLE
# Between them: every network, head and normalisation, with and without each other part.
POLICIES = {
    "nature_padded": ATARI["dopamine"],
    "nature_rainbow": ATARI["rainbow"].replace(subtract_background=True),
    "nature_pqn": ATARI["pqn"],
    "compact_fast": ATARI["fast_long"],
    "data_efficient_c51": ATARI["dqn"].replace(network="data_efficient", c51=True),
    "impala_quantile": ATARI["dqn"].replace(network="impala", quantile=True, dueling=True),
    "impala_btr": ATARI["btr"].replace(impala_width=1, rescale_values=True, share_hidden=True),
    "mlp_on_images": ATARI["dqn"].replace(network="mlp", noisy=True),
    "mlp_cartpole": CARTPOLE["dqn"],
}
# These differ least from the others.
SLOW = ("nature_padded", "impala_quantile", "mlp_on_images")


@pytest.fixture(
    scope="module",
    params=[pytest.param(x, marks=pytest.mark.slow if x in SLOW else ()) for x in POLICIES],
)
def policy(request):
    """Random parameters, with observations and the values that training's own kernels give."""
    settings, rng = POLICIES[request.param].replace(hidden_size=32), np.random.default_rng(0)
    pool = Pool(settings.env, training_seeds(0, 16))
    pool.reset()
    for _ in range(8):
        seen = pool.step(rng.integers(2, size=16)).observation
    agent = settings.build(make_agent, dataclasses.replace(settings.spec(), cpu_kernels=True))

    def draw(leaf):
        fan_in = np.prod(leaf.shape[:-1]) if leaf.ndim > 1 else 4
        return rng.normal(0, fan_in**-0.5, leaf.shape).astype(np.float32)

    params = jax.tree.map(draw, jax.eval_shape(agent.init, jax.random.key(0), seen).params)
    if "statistics" in params:
        params["statistics"]["background"]["mean"] = seen.mean(0, np.float32, keepdims=True)
    wanted = np.asarray(jax.jit(agent.q_values)(params, seen))
    assert np.ptp(wanted, axis=0).max() > 1e-3
    return (
        Stored(
            settings,
            0,
            params,
            settings.build(make_agent, settings.spec()),
            settings.spec(),
            make_agent,
        ),
        seen,
        wanted,
    )


@pytest.mark.parametrize("format", FORMATS)
def test_each_runtime_agrees_with_jax_at_batch_1_and_16(policy, format, tmp_path):
    stored, seen, wanted = policy
    path = tmp_path / "policy"
    formats.export(exported.make_model(stored, format), format, path)
    run = q_values(format, path)
    for batch in (1, 16):
        np.testing.assert_allclose(run(seen[:batch]), wanted[:batch], rtol=0, atol=1e-4)
