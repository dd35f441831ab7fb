"""The studies in which an agent learns an Atari game."""

import time
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from agents.dqn import DQN
from envs.pool import training_seeds
from experiments.benchmarks.racing import Contestant, Race
from experiments.recipes.dqn import presets, programs
from experiments.training.agent_program import make_driver
from experiments.training.agent_settings import MakeAgent
from experiments.training.online_settings import OnlineSettings
from experiments.training.stopwatch import Stopwatch

_EPSILON = {"epsilon_start": 0.1, "epsilon_end": 0.1}
_DQN = presets.ATARI["dqn"].replace(replay_capacity=20_000, learning_starts=500, **_EPSILON)
# CleanRL's network normalises each whole feature map.
_PQN = presets.ATARI["pqn"].replace(normalization="feature_map", **_EPSILON)


def _sb3(race: Race, settings: OnlineSettings) -> Any:
    packages = "stable-baselines3 ale-py opencv-python-headless"
    return race.peer("sb3_dqn.py", packages, settings.flat() | device())


def _torch_pqn(race: Race, settings: OnlineSettings) -> Any:
    work = settings.flat() | {"envpool_arguments": settings.env.envpool_arguments()}  # type: ignore[attr-defined]
    return race.peer("torch_pqn.py", "torch envpool", work | device())


def device() -> dict[str, str]:
    """A peer computes where qdeck does, or stops."""
    return {"device": "cuda" if jax.default_backend() == "gpu" else "cpu"}


COMPARED, PEERS = {"dqn": _DQN, "pqn": _PQN}, {"dqn": _sb3, "pqn": _torch_pqn}


def speed(race: Race, values: dict[str, Any]) -> None:
    settings = _DQN.replace(**values)
    with _sb3(race, settings) as peer:
        ours = {"qdeck": qdeck(settings), "EnvPool alone": emulator(settings)}
        race.run(f"DQN on {settings.env.name}", peer | ours)


def pqn(race: Race, values: dict[str, Any]) -> None:
    settings = _PQN.replace(**values)
    with _torch_pqn(race, settings) as peer:
        race.run(f"PQN on {settings.env.name}", peer | {"qdeck": qdeck(settings)})


def overhead(race: Race, values: dict[str, Any]) -> None:
    settings = _DQN.replace(**{"num_envs": 128} | values)
    ours = qdeck(settings, make_agent=lambda config, env: DQN(config, _Tiny(env.num_actions)))
    contestants = {"EnvPool alone": emulator(settings), "qdeck": ours}
    race.run(f"DQN with a tiny network on {settings.env.name}", contestants, first_steps=1024)


def replay(race: Race, values: dict[str, Any]) -> None:
    for prioritized, title in ((False, "Uniform replay"), (True, "Prioritised replay")):
        settings = _DQN.replace(prioritized=prioritized, **values)
        sizes = {
            f"{size:,} steps": qdeck(settings.replace(replay_capacity=size, learning_starts=size))
            for size in (100_000, 1_000_000)
        }
        race.run(title, sizes)


STUDIES = {"speed": speed, "pqn": pqn, "overhead": overhead, "replay": replay}


class _Tiny(nn.Module):
    """A linear function of 7 × 7 pixels of each frame."""

    num_actions: int

    @nn.compact
    def __call__(self, frames: Array) -> Array:
        return nn.Dense(self.num_actions)(frames[:, :, ::12, ::12].reshape(len(frames), -1) / 255)


def qdeck(
    settings: OnlineSettings,
    make_agent: MakeAgent = programs.make_agent,
    stopwatch: Stopwatch | None = None,
) -> Contestant:
    """Its steps are summed over its seeds. Each turn ends after the same share of updates."""
    driver, envs = (
        make_driver(settings, make_agent, stopwatch or Stopwatch()),
        settings.play.num_envs,
    )
    driver.allocate()
    driver.start()
    # Playing a million steps would take minutes. Speed does not depend on what the frames show.
    step, cycle = settings.env.blank_step(envs * driver.members), driver.training.cycle
    while not driver.training.schedule.due(driver.step + envs):
        driver.act(step)
    multiple = envs * (cycle[0] if cycle else 1)

    def run(steps: int) -> float:
        first, start, own = driver.step, time.perf_counter(), -(-steps // driver.members)
        while driver.step < first + own + -own % multiple:
            driver.advance()
        driver.wait()
        return driver.members * (driver.step - first) / (time.perf_counter() - start)

    # On an accelerator, the updates around a change of the target are compiled apart.
    is_shared = driver.training.agent.prepare_period() and jax.default_backend() != "cpu"
    run(driver.members * (2 * envs + is_shared * 2 * driver.training.agent.prepare_period()))
    return run


def emulator(settings: OnlineSettings) -> Contestant:
    envs, actions = settings.play.num_envs, len(settings.env.action_meanings())
    pool, rng = settings.env.make(training_seeds(0, envs)), np.random.default_rng(0)
    pool.reset()

    def run(steps: int) -> float:
        rows, start = -(-steps // envs), time.perf_counter()
        for _ in range(rows):
            pool.step(rng.integers(actions, size=envs))
        return rows * envs / (time.perf_counter() - start)

    return run
