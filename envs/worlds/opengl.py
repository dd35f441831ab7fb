"""Rendering MuJoCo's scenes without a screen.

EnvPool's wheel has its own copy of EGL, and MuJoCo looks for the system's. They share a context
only if the system's is loaded first. Otherwise MuJoCo ends the process at the first frame.
"""

import contextlib
import ctypes
import sys
from collections.abc import Sequence
from typing import Any

from agents.settings import InputError

_problem = ""


def load() -> None:
    """Call it before EnvPool is imported."""
    global _problem
    if sys.platform != "linux":
        return
    _problem = "Rendering needs EGL. On Debian or Ubuntu: apt install libegl1 libgl1-mesa-dri"
    with contextlib.suppress(OSError):
        ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL)
        _problem = "To render, import envs before envpool." if "envpool" in sys.modules else ""


def require() -> None:
    if _problem:
        raise InputError(_problem)


def make_pool(task: str, seeds: Sequence[int], size: int, **options: Any) -> Any:
    """An EnvPool task for each seed, which renders squares of `size` pixels."""
    require()
    import envpool

    options |= {"render_mode": "rgb_array", "render_width": size, "render_height": size}
    return envpool.make(task, "gymnasium", num_envs=len(seeds), seed=list(seeds), **options)
