"""python -m experiments.benchmark [--study=NAME] [--peer_python=PATH] [flags]

Measures steps/s. The contestants take turns in one run, so that noise falls on all alike.
docs/speed.md says what work each study does, and what its peer needs.
"""

import dataclasses
import os
from collections.abc import Sequence

from agents.settings import Config, InputError, setting
from experiments.benchmarks import (
    accelerator,
    atari,
    continuous,
    loader,
    offline,
    racing,
    reporting,
    seeds,
)
from experiments.hardware import devices
from experiments.recipes.sequence import timed
from experiments.settings import entry, flags
from experiments.training.backend import BackendConfig

# The flags that each study takes, besides --rounds.
_ONLINE = ("env", "num_envs", *vars(BackendConfig()))
_STUDIES = {
    "speed": (*_ONLINE, "seconds", "peer_python"),
    "pqn": (*_ONLINE, "seconds", "peer_python"),
    "sac": (*_ONLINE, "seconds", "peer_python"),
    "ppo": (*_ONLINE, "seconds", "peer_python"),
    "overhead": (*_ONLINE, "seconds"),
    "seeds": (*_ONLINE, "peer_python", "num_seeds", "total_steps"),
    "replay": (*_ONLINE, "seconds"),
    "accelerator": ("env", "seconds", "peer_python", "presets", "seed_counts"),
    "acting": ("seconds",),
    "loader": ("data", "peer_python"),
    "offline": ("data", "seconds", "peer_python"),
    "report": ("data",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    peer_python: str = setting(
        "", "The Python of a separate virtual environment with the library to compare against."
    )
    study: str = setting(
        "speed",
        "speed compares DQN with Stable-Baselines3, pqn with a PyTorch loop, and seeds many seeds "
        "at once with rejax. overhead compares a tiny network with EnvPool alone, replay full "
        "replays of 100k and 1M steps, and acting RT-1's step with encoding its window again. "
        "loader compares the reading of video with LeRobot's. report times experiments.report "
        "on 3,000 made-up Atari runs. accelerator measures a GPU: several presets, in bfloat16 "
        "too, and many seeds. sac and ppo compare those with Stable-Baselines3 and SBX, and "
        "offline compares CQL with d3rlpy.",
        choices=tuple(_STUDIES),
    )
    env: str = setting(
        "Breakout",
        "The environment. For seeds, a gymnax id: by default, CartPole-v1. For sac and ppo, by "
        "default HalfCheetah-v4.",
    )
    num_envs: int = setting(
        32,
        "Environments that qdeck steps in parallel. By default 128 for pqn and overhead, 16 for "
        "ppo, and 1 for sac.",
        at_least=1,
    )
    num_seeds: int = setting(16, "For seeds: how many.", at_least=1)
    total_steps: int = setting(200_000, "For seeds: the length of each seed's run.", at_least=1)
    data: str = setting(
        "",
        "For loader: a LeRobot data set of v3.0. For offline: episodes with discrete actions. For "
        "report: a folder to keep the runs in.",
    )
    presets: str = setting("dqn,pqn,drq,btr", "For accelerator: which to time.")
    seed_counts: tuple[int, ...] = setting(
        (1, 8, 32), "For accelerator: seeds at once, of drq or the first preset.", at_least=1
    )
    rounds: int = setting(7, "Turns that each contestant takes. For accelerator, 3.", at_least=1)
    seconds: float = setting(4.0, "The length of a turn. For accelerator, 1.", above=0)


def main(argv: Sequence[str]) -> None:
    given = flags.parse(argv, __doc__, [_Options(), BackendConfig()])
    study = _Options(study=given.get("study", "speed")).study
    given = ({"rounds": 3, "seconds": 1} if study == "accelerator" else {}) | given
    options = _Options(**{name: given[name] for name in given.keys() & vars(_Options()).keys()})
    if unused := sorted(given.keys() - {"study", "rounds", *_STUDIES[study]}):
        raise InputError(f"--{unused[0]} has no meaning for --study={study}. Leave it out.")
    values = {name: given[name] for name in _ONLINE if name in given}
    race = racing.Race(options.rounds, options.seconds, options.peer_python)
    # JAX would take most of a GPU's memory at once, and leave none for a peer.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    devices.warn_of_unused_gpu()
    devices.keep_freed_memory()
    print(f"On {', '.join(devices.describe())}: medians of {options.rounds} turns")
    if study == "acting":
        race.run("rt1", timed.ways_to_act(), first_steps=2)
    elif study == "accelerator":
        names = options.presets.replace(",", " ").split()
        accelerator.study(race, values, names, list(options.seed_counts))
    elif study in ("sac", "ppo"):
        continuous.compare(race, study, values)
    elif study == "offline":
        offline.compare(race, options.data)
    elif study == "loader":
        loader.compare(race, options.data)
    elif study == "report":
        reporting.measure(options.rounds, options.data)
    elif study == "seeds":
        lengths = {"num_seeds": options.num_seeds, "total_steps": options.total_steps}
        seeds.compare(race, values | lengths)
    else:
        atari.STUDIES[study](race, values)


if __name__ == "__main__":
    entry.run(main)
