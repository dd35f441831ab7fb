"""Compiling with the kernels that are fastest on a CPU. On an accelerator it is plain `jax.jit`."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

from agents.types import Tree

# YNNPACK has the fastest matrix products, and in jax 0.10 far from the fastest convolutions.
_CPU_KERNELS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
}
_ONE_CORE = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
}


def jit(function: Callable[..., Tree], one_core: bool = False, **options: Any) -> Any:
    """As `jax.jit`, but the result cannot be called under another.

    With `one_core`, XLA does not spread the work: the caller keeps the other cores busy.
    """
    wanted = (
        _CPU_KERNELS | (_ONE_CORE if one_core else {}) if jax.default_backend() == "cpu" else {}
    )
    known = {name: value for name, value in wanted.items() if _may_set(name, value)}
    return jax.jit(function, compiler_options=known, **options)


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
