"""The one place that chooses how to compute: for a CPU, or for an accelerator."""

import dataclasses

import jax
from jax.sharding import NamedSharding

from agents.settings import Config, InputError, setting
from experiments.runtime import devices
from experiments.runtime.sharding import DataParallel


@dataclasses.dataclass(frozen=True, kw_only=True)
class BackendConfig(Config):
    path: str = setting(
        "auto",
        "accelerator fuses many updates in one call. auto takes it on a GPU or TPU.",
        choices=("auto", "cpu", "accelerator"),
    )
    replay_on: str = setting(
        "auto",
        "Where experience is kept. auto takes the device if it fills under 70% of what is free.",
        choices=("auto", "device", "host"),
    )
    bfloat16: bool = setting(False, "Compute the network in bfloat16. Parameters stay float32.")


class Backend:
    def __init__(self, config: BackendConfig) -> None:
        self._config = config
        on_cpu = jax.default_backend() == "cpu"
        self.device, self.parallel = devices.first(), DataParallel()
        # A CPU differentiates a convolution many times more slowly inside a compiled loop.
        self.fused = config.path == "accelerator" or (config.path == "auto" and not on_cpu)
        self.network_options = {"cpu_kernels": not self.fused, "bfloat16": config.bfloat16}

    def place_memory(self, size: int, flag: str) -> tuple[NamedSharding, bool]:
        """Where `size` bytes of experience go, and whether acting should read them there."""
        choice = self._config.replay_on
        fits = size < 0.7 * devices.free_bytes(self.device)
        on_device = choice == "device" or (choice == "auto" and fits)
        place = self.device if on_device else devices.first("cpu")
        if size > (free := devices.free_bytes(place)):
            raise InputError(
                f"Experience would take {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. "
                f"Lower --{flag}."
            )
        return place, on_device and self.fused
