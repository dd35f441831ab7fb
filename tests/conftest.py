import gc
import os
import signal
import sys

import gymnasium
import jax
import pytest

from experiments import dqn_atari, dqn_cartpole, option_keyboard, record
from tests.programs import ROOT, TINY_CARTPOLE, TINY_KEYBOARD, TINY_PONG, TRAINING_ENV

# Runs are compared bit for bit, which a GPU does not promise. JAX_PLATFORMS=cuda,cpu overrides it.
jax.config.update("jax_platforms", os.environ.setdefault("JAX_PLATFORMS", "cpu"))
jax.config.update("jax_numpy_rank_promotion", "raise")

# A shell's background job ignores SIGINT, and so would the commands that tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# JAX and TensorFlow keep so many objects that collecting at Python's default rate slows the suite.
gc.set_threshold(100_000)


def pytest_configure(config):
    """Most of the suite's time is compilation, which takes a third as long without optimising.

    The slow tests compile as users do.
    """
    if config.option.markexpr in ("", "slow", "ci"):
        return
    shared = f"--xla_backend_optimization_level=0 {os.environ.get('XLA_FLAGS', '')}".strip()
    # XLA aborts on a flag that it does not know, and only this version's knows these.
    if jax.__version__.startswith("0.10."):
        quicker = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        os.environ["XLA_FLAGS"] = TRAINING_ENV["XLA_FLAGS"] = f"{quicker} {shared}"
        # JAX reads the variable now. TensorFlow, whose XLA is another, will read it later.
        jax.devices()
    os.environ["XLA_FLAGS"] = shared


def pytest_sessionfinish():
    """Skips pytest's last collections of garbage. They can outlast a worker's 5 s to exit."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _compile_once(tmp_path_factory):
    """Many tests, and the interpreters that they start, compile the same few programs."""
    # A folder for each worker, since JAX does not write its entries atomically.
    settings = {
        "jax_compilation_cache_dir": str(tmp_path_factory.mktemp("compiled")),
        "jax_persistent_cache_min_compile_time_secs": 0.05,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))
        yield


@pytest.fixture(autouse=True)
def _forget_users_modules(tmp_path_factory):
    """Tests import different files under one name, such as maze, so none may stay imported."""
    folders = (str(tmp_path_factory.getbasetemp()), str(ROOT / "examples"))
    path, modules, envs = set(sys.path), set(sys.modules), set(gymnasium.registry)
    yield
    sys.path[:] = [each for each in sys.path if each in path or not each.startswith(folders)]
    forgotten = set()
    for name in sys.modules.keys() - modules:
        spec = getattr(sys.modules[name], "__spec__", None)
        places = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
        if any(str(place).startswith(folders) for place in places):
            forgotten.add(name)
    for name in forgotten:
        del sys.modules[name]
    for name in gymnasium.registry.keys() - envs:
        entry = gymnasium.registry[name].entry_point
        if (entry.__module__ if callable(entry) else entry.partition(":")[0]) in forgotten:
            del gymnasium.registry[name]


@pytest.fixture(scope="session")
def cartpole_run(tmp_path_factory):
    """A finished run. Copy it before changing it."""
    path = tmp_path_factory.mktemp("cartpole") / "run"
    dqn_cartpole.main([*TINY_CARTPOLE, f"--workdir={path}"])
    return path


@pytest.fixture(scope="session")
def cartpole_data(cartpole_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("recorded") / "data"
    record.main([f"--run={cartpole_run}", "--replay", f"--output={path}"])
    return path


@pytest.fixture(scope="session")
def pong_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("pong") / "run"
    dqn_atari.main([*TINY_PONG, f"--workdir={path}"])
    return path


@pytest.fixture(scope="session")
def keyboard_run(tmp_path_factory):
    """Two seeds of the paper's five base policies, well trained in a small arena."""
    path = tmp_path_factory.mktemp("keyboard") / "run"
    option_keyboard.main([*TINY_KEYBOARD, f"--workdir={path}"])
    return path
