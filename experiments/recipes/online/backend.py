"""The one place that chooses how to compute: for a CPU, or for an accelerator."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, ClassVar

import jax
from jax.sharding import NamedSharding

from agents.networks.compute import Compute
from agents.networks.convolution import channels_last
from agents.settings import Config, setting
from agents.types import Tree
from experiments.runtime import devices
from experiments.runtime.sharding import DataParallel

# YNNPACK has the fastest matrix products, and in jax 0.10 far from the fastest convolutions.
_CPU_KERNELS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
}
_ONE_CORE = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class BackendConfig(Config):
    topic: ClassVar[str] = "Hardware"

    optimize_for: str = setting(
        "auto",
        "cpu computes the built-in network in pieces that fit a core's cache, and accelerator "
        "computes it whole. auto follows the device.",
        choices=("auto", "cpu", "accelerator"),
        formerly="path",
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
        # Whether batches that cross between devices do so in stacks. A CPU's cache holds just one.
        self.stacked = not self.is_cpu if choice == "auto" else choice != "cpu"
        self.compute = Compute(cpu_kernels=not self.stacked, bfloat16=config.bfloat16)

    def tuned(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """`function`, in which any network's convolutions are fast inside a loop."""
        return channels_last(function) if self.is_cpu else function

    def jit(self, function: Callable[..., Tree], one_core: bool = False, **options: Any) -> Any:
        """As `jax.jit`, with the fastest kernels. The result cannot be called under another.

        With `one_core`, XLA does not spread the work: the caller keeps the other cores busy.
        """
        wanted = (_CPU_KERNELS | (_ONE_CORE if one_core else {})) if self.is_cpu else {}
        known = {name: value for name, value in wanted.items() if _may_set(name, value)}
        return jax.jit(self.tuned(function), compiler_options=known, **options)

    def place_memory(self, size: int, remedy: str) -> tuple[NamedSharding, bool]:
        """Where `size` bytes of experience go, and whether acting should read them there."""
        choice = self._config.replay_on
        fits = size < 0.7 * devices.free_bytes(self.device)
        on_device = choice == "device" or (choice == "auto" and fits)
        place = self.device if on_device else devices.first("cpu")
        devices.check_fits("Experience", size, place, remedy)
        return place, on_device and self.stacked


@functools.cache
def _may_set(option: str, value: Any) -> bool:
    """XLA's options come and go, so a jax that lacks one does without. `XLA_FLAGS` comes first."""
    if option in os.environ.get("XLA_FLAGS", ""):
        return False
    try:
        jax.jit(lambda: None, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
