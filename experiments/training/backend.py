"""The one place that chooses how to compute: for a CPU, or for an accelerator."""

import dataclasses
from typing import ClassVar

import jax
from jax.sharding import NamedSharding

from agents.observations import EnvSpec
from agents.settings import Config, setting
from experiments.hardware import devices
from experiments.hardware.sharding import DataParallel


@dataclasses.dataclass(frozen=True, kw_only=True)
class BackendConfig(Config):
    topic: ClassVar[str] = "Hardware"

    optimize_for: str = setting(
        "auto",
        "cpu computes the built-in network in pieces that fit a core's cache. accelerator computes "
        "it whole, shares work between updates, and evaluates while it trains. auto follows the "
        "device.",
        choices=("auto", "cpu", "accelerator"),
    )
    replay_on: str = setting(
        "auto",
        "Where the replay buffer is stored. auto picks the device if the buffer takes under 70% of "
        "its free memory.",
        choices=("auto", "device", "host"),
    )
    bfloat16: bool = setting(
        False, "Compute the built-in network in bfloat16. Parameters and Q-values stay float32."
    )


class Backend:
    def __init__(self, config: BackendConfig) -> None:
        self._config, choice = config, config.optimize_for
        self.device, self.parallel = devices.first(), DataParallel()
        self.is_cpu = jax.default_backend() == "cpu"
        self.for_accelerator = not self.is_cpu if choice == "auto" else choice != "cpu"

    def computing(self, env: EnvSpec) -> EnvSpec:
        """`env`, as it tells the built-in networks how to compute."""
        how = {"cpu_kernels": not self.for_accelerator, "bfloat16": self._config.bfloat16}
        return dataclasses.replace(env, **how)  # type: ignore[arg-type]

    def place_memory(self, size: int, remedy: str) -> NamedSharding:
        """Where `size` bytes of experience go."""
        choice = self._config.replay_on
        fits = size < 0.7 * devices.free_bytes(self.device)
        on_device = choice == "device" or (choice == "auto" and fits)
        place = self.device if on_device else devices.first("cpu")
        devices.check_fits("Experience", size, place, remedy)
        return place
