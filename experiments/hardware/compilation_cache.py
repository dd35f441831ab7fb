"""A folder of compiled programs, which the jobs of a sweep share."""

import contextlib
import hashlib
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from experiments.hardware import devices

# With a limit, JAX locks the folder for each read and write. It compiles what it cannot read.
_BYTES = 2 << 30


@contextlib.contextmanager
def using(folder: str) -> Iterator[None]:
    """With no folder, JAX's own settings hold."""
    settings = folder and {
        "jax_compilation_cache_dir": str(Path(folder).expanduser() / machine()),
        "jax_compilation_cache_max_size": _BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.02,
    }
    before = _swap(settings or {})
    try:
        yield
    finally:
        _swap(before)


def machine() -> str:
    """XLA's code for a CPU needs that one's instructions, and splits its sums over its cores."""
    listing = Path("/proc/cpuinfo")
    text = listing.read_text() if listing.exists() else platform.processor()
    kinds = sorted(set(re.findall(r"(?m)^(?:flags|Features|model name).*", text))) or [text]
    digest = hashlib.sha256("".join(kinds).encode()).hexdigest()[:8]
    return f"{platform.machine()}-{digest}-{devices.cores()}"


def _swap(settings: dict[str, object]) -> dict[str, object]:
    before = {name: getattr(jax.config, name) for name in settings}
    for name, value in settings.items():
        jax.config.update(name, value)
        compilation_cache.reset_cache()
    return before
