"""The studies in which an agent learns an Atari game."""

import time
from typing import Any

import flax.linen as nn
import numpy as np
from jax import Array

from agents.dqn import DQN
from envs.pool import training_seeds
from experiments.benchmarks.racing import Contestant, Race
from experiments.recipes.dqn import presets, programs
from experiments.training.host_driver import HostDriver
from experiments.training.online_settings import MakeAgent, OnlineSettings
from experiments.training.stopwatch import Stopwatch

_EPSILON = {"epsilon_start": 0.1, "epsilon_end": 0.1}
_DQN = presets.ATARI["dqn"].replace(replay_capacity=20_000, learning_starts=500, **_EPSILON)


def speed(race: Race, values: dict[str, Any]) -> None:
    settings = _DQN.replace(**values)
    packages = "stable-baselines3 ale-py opencv-python-headless"
    with race.peer("sb3_dqn.py", packages, settings.flat()) as peer:
        ours = {"qdeck": _qdeck(settings), "EnvPool alone": _emulator(settings)}
        race.run(f"DQN on {settings.env.name}", peer | ours)


def pqn(race: Race, values: dict[str, Any]) -> None:
    """CleanRL's network normalises each whole feature map."""
    settings = presets.ATARI["pqn"].replace(normalization="feature_map", **_EPSILON, **values)
    rollout = settings.agent.rollout_length * settings.play.num_envs
    work = settings.flat() | {"envpool_arguments": settings.env.envpool_arguments()}
    with race.peer("torch_pqn.py", "torch envpool", work) as peer:
        race.run(f"PQN on {settings.env.name}", peer | {"qdeck": _qdeck(settings, rollout)})


def overhead(race: Race, values: dict[str, Any]) -> None:
    settings = _DQN.replace(**{"num_envs": 128} | values)
    ours = _qdeck(settings, make_agent=lambda config, env: DQN(config, _Tiny(env.num_actions)))
    contestants = {"EnvPool alone": _emulator(settings), "qdeck": ours}
    race.run(f"DQN with a tiny network on {settings.env.name}", contestants, first_steps=1024)


def replay(race: Race, values: dict[str, Any]) -> None:
    for prioritized, title in ((False, "Uniform replay"), (True, "Prioritised replay")):
        settings = _DQN.replace(prioritized=prioritized, **values)
        sizes = {
            f"{size:,} steps": _qdeck(settings.replace(replay_capacity=size, learning_starts=size))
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


def _qdeck(
    settings: OnlineSettings, multiple: int = 1, make_agent: MakeAgent = programs.make_agent
) -> Contestant:
    """Each turn is a `multiple` of so many steps."""
    driver, envs = HostDriver(settings, make_agent, Stopwatch()), settings.play.num_envs
    driver.allocate()
    driver.start()
    # Playing a million steps would take minutes. Speed does not depend on what the frames show.
    step = settings.env.blank_step(envs)
    while not driver.training.schedule.due(driver.step + envs):
        driver.act(step)

    def run(steps: int) -> float:
        first, start = driver.step, time.perf_counter()
        while driver.step < first + steps + -steps % multiple:
            driver.advance()
        driver.wait()
        return (driver.step - first) / (time.perf_counter() - start)

    run(2 * envs)
    return run


def _emulator(settings: OnlineSettings) -> Contestant:
    envs, actions = settings.play.num_envs, len(settings.env.action_meanings())
    pool, rng = settings.env.make(training_seeds(0, envs)), np.random.default_rng(0)
    pool.reset()

    def run(steps: int) -> float:
        rows, start = -(-steps // envs), time.perf_counter()
        for _ in range(rows):
            pool.step(rng.integers(actions, size=envs))
        return rows * envs / (time.perf_counter() - start)

    return run
