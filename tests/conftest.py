import jax
import pytest

from experiments import dqn_atari, dqn_cartpole
from tests.programs import TINY_CARTPOLE, TINY_PONG

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """A finished run. Copy it before changing it."""
    path = tmp_path_factory.mktemp("cartpole") / "run"
    dqn_cartpole.main([*TINY_CARTPOLE, f"--workdir={path}"])
    return path


@pytest.fixture(scope="session")
def pong_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("pong") / "run"
    dqn_atari.main([*TINY_PONG, f"--workdir={path}"])
    return path
