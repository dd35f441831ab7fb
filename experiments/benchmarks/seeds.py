"""Many seeds at once in a gymnax environment, against rejax at the same settings."""

import time
from typing import Any

import jax

from envs import names
from experiments.benchmarks import racing
from experiments.recipes.dqn import programs
from experiments.training.device_driver import DeviceDriver
from experiments.training.online_settings import OnlineSettings
from experiments.training.stopwatch import Stopwatch

# rejax has one network: two dense layers of 64, with LayerNorm in its PQN. Nothing is evaluated.
_BOTH: dict[str, Any] = {
    **{"env": "CartPole-v1", "num_envs": 32, "batch_size": 128, "hidden_size": 64},
    **{"dueling": False, "learning_rate": 1e-3, "learning_rate_end": 1, "epsilon_steps": 0},
    **{"log_every": 50_000, "eval_every": 0, "checkpoint_every": 0},
}
_AGENTS: dict[str, dict[str, Any]] = {
    "DQN": {
        **{"preset": "vectors", "normalization": "none", "double": True, "n_step": 1},
        **{"replay_capacity": 50_000, "learning_starts": 1_024, "target_period": 1_024},
    },
    "PQN": {"preset": "pqn_vectors", "rollout_length": 32, "epochs": 4},
}


def compare(race: racing.Race, values: dict[str, Any]) -> None:
    values = _BOTH | values
    values["env"] = names.with_prefix(values["env"], names.GYMNAX)
    for agent, own in _AGENTS.items():
        period = {"update_period": values["num_envs"]} if agent == "DQN" else {}
        settings = programs.ANY.parse_values(values | own | period).settings
        work = settings.flat() | {"env": settings.env.name, "agent": agent}
        with race.peer("rejax_seeds.py", "rejax 'gymnax<1'", work) as peer:
            contestants = peer | {"qdeck": lambda _, settings=settings: _whole_run(settings)}
            rounds = [
                {name: run(None) for name, run in contestants.items()} for _ in range(race.rounds)
            ]
        title = f"{agent} on {settings.env.name}, {values['num_seeds']} seeds"
        for index, words in enumerate(("with compilation", "without compilation")):
            speeds = [{name: both[index] for name, both in each.items()} for each in rounds]
            racing.show(f"{title}, {words}", speeds)


def _whole_run(settings: OnlineSettings) -> tuple[float, float]:
    """Steps/s of all seeds, from nothing and from the end of the first compiled call."""
    jax.clear_caches()
    began, driver = time.perf_counter(), DeviceDriver(settings, programs.make_agent, Stopwatch())
    driver.allocate()
    driver.advance()
    first, compiled = driver.step, time.perf_counter()
    while driver.step < settings.run.total_steps:
        driver.advance()
    end, steps = time.perf_counter(), driver.members * driver.step
    return steps / (end - began), (steps - driver.members * first) / (end - compiled)
