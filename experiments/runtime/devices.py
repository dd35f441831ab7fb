"""The devices that a run uses, and their memory."""

import ctypes
import platform
from pathlib import Path

import jax
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


_each: int | None = None


def use(count: int) -> None:
    """Limits each process to its first `count` devices."""
    global _each
    _each = count


def here() -> list[jax.Device]:
    """This process's. They are GPUs or TPU cores if JAX has any."""
    return jax.local_devices()[:_each]


def everywhere() -> list[jax.Device]:
    """Those of all processes, in the processes' order."""
    return [d for each in range(jax.process_count()) for d in jax.local_devices(each)[:_each]]


def first(platform: str | None = None) -> NamedSharding:
    """This process's first device, as a mesh of one."""
    return NamedSharding(Mesh(jax.local_devices(backend=platform)[:1], ("data",)), PartitionSpec())


def by_seed(seeds: int) -> NamedSharding:
    """A first axis of `seeds`, over as many of this process's devices as divide it."""
    count = max(n for n in range(1, len(here()) + 1) if seeds % n == 0)
    return NamedSharding(Mesh(here()[:count], ("seeds",)), PartitionSpec("seeds"))


def describe() -> list[str]:
    return [f"{device.platform}:{device.id} ({device.device_kind})" for device in everywhere()]


def free_bytes(sharding: NamedSharding) -> int:
    """On the first of its devices."""
    device = sharding.mesh.devices.flat[0]
    if device.platform == "cpu":
        used = psutil.Process().memory_info().rss
        return min([psutil.virtual_memory().available, *(limit - used for limit in _limits())])
    statistics = device.memory_stats()
    return statistics["bytes_limit"] - statistics["bytes_in_use"]


def keep_freed_memory() -> None:
    """Stops glibc from returning XLA's scratch memory to the system after every call.

    Faulting those pages in again costs a CPU update up to a third of its time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 256 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def _limits(root: Path = Path("/")) -> list[int]:
    """What Docker or Slurm allows: the limit of this process's cgroup (v2), and of those above."""
    listing = root / "proc/self/cgroup"
    lines = listing.read_text().splitlines() if listing.exists() else []
    groups = [Path(line.removeprefix("0::/")) for line in lines if line.startswith("0::/")]
    files = (root / "sys/fs/cgroup" / up / "memory.max" for g in groups for up in (g, *g.parents))
    texts = (file.read_text().strip() for file in files if file.exists())
    return [int(text) for text in texts if text != "max"]
