"""The studies `sac` and `ppo`: each on MuJoCo, against Stable-Baselines3 and SBX."""

import contextlib
import resource
from typing import Any

from experiments.benchmarks import atari
from experiments.benchmarks.racing import Race
from experiments.recipes import catalog

_PEERS = {"stable_baselines3": "Stable-Baselines3", "sbx": "SBX"}


def compare(race: Race, agent: str, values: dict[str, Any]) -> None:
    program: Any = catalog.find(agent)
    short = {"learning_starts": 500} if agent == "sac" else {}
    settings = program.parse_values({"preset": "mujoco"} | short | values).settings
    with contextlib.ExitStack() as stack:
        peers: dict[str, Any] = {}
        for library, name in _PEERS.items():
            work = settings.record() | atari.device() | {"library": library, "name": name}
            peers |= stack.enter_context(race.peer("sb3_continuous.py", "sbx-rl envpool", work))
        ours = atari.qdeck(settings, program.make_agent)
        race.run(f"{agent.upper()} on {settings.env.name}", peers | {"qdeck": ours})
        peaks = {name: ask(0) for name, ask in peers.items()}
    peaks["qdeck"] = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print("Peak memory:", ", ".join(f"{name} {x / 1e6:,.0f} MB" for name, x in peaks.items()))
