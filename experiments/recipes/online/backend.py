"""The one place that chooses how to compute: for a CPU, or for an accelerator."""

import dataclasses
from typing import ClassVar

import jax
from jax.sharding import NamedSharding

from agents.networks.compute import Compute
from agents.settings import Config, setting
from experiments.runtime import devices
from experiments.runtime.sharding import DataParallel


@dataclasses.dataclass(frozen=True, kw_only=True)
class BackendConfig(Config):
    topic: ClassVar[str] = "Hardware"

    optimize_for: str = setting(
        "auto",
        "accelerator fuses many updates in one call, and cpu has convolutions of its own. auto "
        "follows the device.",
        choices=("auto", "cpu", "accelerator"),
        formerly="path",
    )
    replay_on: str = setting(
        "auto",
        "Where experience is kept. auto takes the device if it fills under 70% of what is free.",
        choices=("auto", "device", "host"),
    )
    bfloat16: bool = setting(
        False, "Compute the built-in network in bfloat16. Parameters and Q-values stay float32."
    )


class Backend:
    def __init__(self, config: BackendConfig) -> None:
        self._config, choice = config, config.optimize_for
        self.device, self.parallel = devices.first(), DataParallel()
        # A CPU differentiates a convolution many times more slowly inside a compiled loop.
        self.fused = jax.default_backend() != "cpu" if choice == "auto" else choice != "cpu"
        self.compute = Compute(cpu_kernels=not self.fused, bfloat16=config.bfloat16)

    def place_memory(self, size: int, remedy: str) -> tuple[NamedSharding, bool]:
        """Where `size` bytes of experience go, and whether acting should read them there."""
        choice = self._config.replay_on
        fits = size < 0.7 * devices.free_bytes(self.device)
        on_device = choice == "device" or (choice == "auto" and fits)
        place = self.device if on_device else devices.first("cpu")
        devices.check_fits("Experience", size, place, remedy)
        return place, on_device and self.fused
