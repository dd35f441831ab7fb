"""The study `accelerator`: what one card does on Atari, beside the emulator and two peers."""

import gc
import time
from collections.abc import Callable
from typing import Any

import jax

from agents.settings import InputError
from experiments.benchmarks import atari
from experiments.benchmarks.racing import Contestant, Race
from experiments.hardware import devices
from experiments.recipes.dqn import presets
from experiments.training.stopwatch import Stopwatch

# Nothing more is started after this, so that the study ends within eight minutes.
_SECONDS = 420
# The replay's size does not affect the speed.
_SHORT = {"replay_capacity": 20_000, "learning_starts": 1_024, "eval_episodes": 0}

Make = Callable[[Stopwatch], Contestant]


def study(race: Race, values: dict[str, Any], names: list[str], seeds: list[int]) -> None:
    """The contestants run one after another, since the card may not hold them all."""
    print(f"{jax.devices()[0].device_kind}, with {devices.cores()} CPU cores")
    print(f"{'':<36}{'steps/s':>10}{'ratio':>8}  {'to':<28}waiting for emulators, for the card")
    table = _Table(race, time.monotonic() + _SECONDS)
    settings = {name: _settings(name, values) for name in names}
    for name, own in settings.items():
        alone = f"EnvPool alone, {own.play.num_envs} environments"
        table.add(alone, lambda _, own=own: atari.emulator(own))  # type: ignore[misc]
        if race.peer_python and name in atari.PEERS:
            with atari.PEERS[name](race, own) as peer:
                for label, run in peer.items():
                    table.add(label, lambda _, run=run: run)  # type: ignore[misc]
            table.add(f"{name}, float32", _ours(own), alone, *peer)
        else:
            table.add(f"{name}, float32", _ours(own), alone)
    for name in [name for name in names if name == "drq"] or names[:1]:
        for count in (count for count in seeds if count > 1):
            many = _ours(settings[name].replace(num_seeds=count))
            table.add(f"{name}, float32, {count} seeds", many, f"{name}, float32")
    for name, own in settings.items():
        table.add(f"{name}, bfloat16", _ours(own.replace(bfloat16=True)), f"{name}, float32")


class _Table:
    def __init__(self, race: Race, deadline: float) -> None:
        self._race, self._deadline = race, deadline
        self._speeds: dict[str, float] = {}

    def add(self, name: str, make: Make, *others: str) -> None:
        """Measures a contestant, and prints its ratio to each of the `others`."""
        if name in self._speeds:
            return
        if time.monotonic() > self._deadline:
            print(f"{name:<36}not run: the time is up")
            return
        try:
            self._speeds[name], waits = self._measure(make)
        except InputError as error:
            print(f"{name:<36}not run: {error}")
            return
        finally:
            gc.collect()
        speed, known = self._speeds[name], [x for x in others if x in self._speeds]
        ratios = [f"{speed / self._speeds[x]:7.2f}×  {x.split(',')[0]:<28}" for x in known] or [""]
        print(f"{name:<36}{speed:10,.0f}{ratios[0]:<38}{waits}".rstrip(), flush=True)
        for ratio in ratios[1:]:
            print(f"{'':<46}{ratio}".rstrip())

    def _measure(self, make: Make) -> tuple[float, str]:
        watch = Stopwatch(enabled=True, waits=False)
        run = make(watch)
        steps = self._race.steps_for(run)
        watch.seconds.clear()
        start = time.perf_counter()
        speed = self._race.median(run, steps)
        total = time.perf_counter() - start
        parts = ("emulation", "acting") if watch.seconds else ()
        return speed, ", ".join(f"{watch.seconds[part] / total:.0%}" for part in parts)


def _settings(name: str, values: dict[str, Any]) -> Any:
    if name not in presets.ATARI:
        raise InputError(f"--presets: there is no {name}. Choose from {', '.join(presets.ATARI)}.")
    preset = atari.COMPARED.get(name, presets.ATARI[name])
    return preset.replace(**{k: x for k, x in _SHORT.items() if k in preset.flat()} | values)


def _ours(settings: Any) -> Make:
    return lambda watch: atari.qdeck(settings, stopwatch=watch)
