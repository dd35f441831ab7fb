"""python -m experiments.benchmark [--peer_python=PATH] [flags]

Measures DQN's steps/s. The contestants take turns in one run, so that noise falls on all alike.
The work is CleanRL's: the Nature CNN, batch 32 and an update for every 4 steps, here at ε = 0.1.
"""

import contextlib
import dataclasses
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from agents.settings import Config, InputError, setting
from agents.types import Decision
from envs.pool import training_seeds
from experiments.recipes.dqn import presets, programs
from experiments.recipes.online.backend import BackendConfig
from experiments.recipes.online.settings import OnlineSettings, PlayConfig
from experiments.recipes.online.task import OnlineTask
from experiments.recipes.sequence import timed
from experiments.runtime import devices, entry, flags, run_folder
from experiments.runtime.stopwatch import Stopwatch

# Does about so many steps, and returns its steps/s.
Contestant = Callable[[int], float]

_EPSILON = 0.1
_PEER_INSTALL = "pip install stable-baselines3 ale-py opencv-python-headless"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    peer_python: str = setting("", f"Python of a separate environment with `{_PEER_INSTALL}`.")
    study: str = setting(
        "speed",
        "speed compares with the peer and with EnvPool alone; replay compares full replays of "
        "100k and 1M steps; acting compares RT-1's step with encoding its whole window again.",
        choices=("speed", "replay", "acting"),
    )
    env: str = setting("Breakout", "The game.")
    num_envs: int = setting(
        PlayConfig.num_envs, "Games that qdeck plays side by side.", at_least=1, at_most=4096
    )
    rounds: int = setting(7, "Turns that each contestant takes.", at_least=1)
    seconds: float = setting(4.0, "The length of a turn.", above=0)


def main(argv: Sequence[str]) -> None:
    given = flags.parse(argv, __doc__, [_Options(), BackendConfig()])
    backend = flags.take(given, BackendConfig())
    options = _Options(**given)
    settings = presets.ATARI["dqn"].replace(
        env=options.env,
        num_envs=options.num_envs,
        replay_capacity=20_000,
        learning_starts=500,
        epsilon_start=_EPSILON,
        epsilon_end=_EPSILON,
        **backend,
    )
    devices.keep_freed_memory()
    subject = "rt1" if options.study == "acting" else options.env
    print(f"{subject} on {', '.join(devices.describe())}: medians of {options.rounds} turns")
    if options.study == "acting":
        _race(timed.ways_to_act(), options, first_steps=2)
        return
    if options.study == "replay":
        for prioritized in (False, True):
            sizes = {
                f"{size:,} steps{', prioritised' if prioritized else ''}": settings.replace(
                    replay_capacity=size, learning_starts=size, prioritized=prioritized
                )
                for size in (100_000, 1_000_000)
            }
            _race({name: _qdeck(each) for name, each in sizes.items()}, options)
        return
    with contextlib.ExitStack() as stack:
        python = options.peer_python
        peer = stack.enter_context(_peer(python, settings)) if python else {}
        _race(peer | {"qdeck": _qdeck(settings), "EnvPool alone": _emulator(settings)}, options)


def _race(contestants: dict[str, Contestant], options: _Options, first_steps: int = 64) -> None:
    """Prints each one's speed, and its ratio to the first's in the same round."""
    steps = {name: int(run(first_steps) * options.seconds) + 1 for name, run in contestants.items()}
    rounds = [
        [run(steps[name]) for name, run in contestants.items()] for _ in range(options.rounds)
    ]
    for name, speeds in zip(contestants, zip(*rounds, strict=True), strict=True):
        ratios = [speed / others[0] for speed, others in zip(speeds, rounds, strict=True)]
        print(
            f"{name:<30}{statistics.median(speeds):9,.1f} steps/s"
            f"{statistics.median(ratios):8.2f}×  ({min(ratios):.2f} to {max(ratios):.2f})"
        )


def _qdeck(settings: OnlineSettings) -> Contestant:
    task, envs = OnlineTask(settings, programs.make_agent, Stopwatch()), settings.play.num_envs
    task.allocate()
    task.start()
    # Playing a million steps would take minutes. Speed does not depend on what the frames show.
    step, decision = settings.env.blank_step(envs), Decision(jnp.zeros(envs, jnp.int32))
    while task.step < settings.flat()["learning_starts"]:
        task.buffer.add(step)
        task.buffer.record(decision)

    def run(steps: int) -> float:
        first, start = task.step, time.perf_counter()
        while task.step < first + steps:
            task.advance()
        task.wait()
        return (task.step - first) / (time.perf_counter() - start)

    run(8 * envs)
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


@contextlib.contextmanager
def _peer(python: str, settings: OnlineSettings) -> Iterator[dict[str, Contestant]]:
    script = Path(__file__).with_name("benchmark_peer.py")
    work = json.dumps(settings.flat() | {"epsilon": _EPSILON})
    command = [str(run_folder.local(python)), "-I", str(script), work]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as process,
    ):

        def answer() -> str:
            assert process.stdout is not None
            if line := process.stdout.readline():
                return line.strip()
            errors.seek(0)
            cause = "".join(errors.read().splitlines()[-1:])
            raise InputError(f"The peer stopped: {cause}\nIt needs: {python} -m {_PEER_INSTALL}")

        def run(steps: int) -> float:
            steps += -steps % 4
            print(steps, file=process.stdin, flush=True)
            return steps / float(answer())

        yield {f"Stable-Baselines3 {answer()}": run}


if __name__ == "__main__":
    entry.run(main)
