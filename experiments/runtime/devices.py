"""The devices that a run uses, and their memory."""

import ctypes
import platform
from pathlib import Path

import jax
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def replicated(platform: str | None = None) -> NamedSharding:
    """A whole copy on each device of the mesh, which is one GPU or TPU core if JAX has any."""
    return NamedSharding(Mesh(jax.local_devices(backend=platform)[:1], ("data",)), PartitionSpec())


def describe() -> list[str]:
    return [f"{device.platform}:{device.id} ({device.device_kind})" for device in _of(replicated())]


def free_bytes(sharding: NamedSharding) -> int:
    device = _of(sharding)[0]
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


def _of(sharding: NamedSharding) -> list[jax.Device]:
    return list(sharding.mesh.devices.flat)
