"""The devices that a run uses, and their memory."""

import contextlib
import contextvars
import ctypes
import logging
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from agents.settings import InputError
from agents.types import Tree
from experiments.hardware import gpus

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# See openxla.org/xla/determinism. With the first flag, Triton's products have no default kernel.
_DETERMINISTIC = (
    "--xla_gpu_exclude_nondeterministic_ops=true --xla_gpu_autotune_level=0 "
    "--xla_gpu_enable_triton_gemm=false"
)

_EACH: contextvars.ContextVar[int | None] = contextvars.ContextVar("devices", default=None)


@contextlib.contextmanager
def limited(count: int) -> Iterator[None]:
    """Within this, each process uses its first `count` devices."""
    token = _EACH.set(count)
    try:
        yield
    finally:
        _EACH.reset(token)


def have_started() -> bool:
    """Whether JAX has used a device. It has no public way to ask."""
    from jax._src.xla_bridge import backends_are_initialized

    return backends_are_initialized()


def make_deterministic() -> None:
    """Has XLA use only GPU kernels that repeat their results, chosen without timing them."""
    before = os.environ.get("XLA_FLAGS", "")
    if _DETERMINISTIC in before:
        return
    # XLA reads the variable once, when JAX first uses a device.
    if have_started() and jax.default_backend() == "gpu":
        raise InputError(
            "--deterministic must be set before JAX first uses the GPU. Start Python again with "
            f"XLA_FLAGS='{_DETERMINISTIC}'."
        )
    os.environ["XLA_FLAGS"] = f"{before} {_DETERMINISTIC}".strip()


def warn_of_unused_gpu() -> None:
    """Unless the CPU was asked for."""
    is_on_cpu = jax.default_backend() == "cpu" and not jax.config.jax_platforms  # type: ignore[attr-defined]
    if is_on_cpu and gpus.find() and (cards := gpus.query("name")):
        logging.getLogger(__name__).warning(
            f"This machine has an {cards[0]}, and JAX cannot use it, so this runs on the CPU. In "
            "qdeck's folder, run: pip install -c constraints.txt -e '.[cuda]'. That needs NVIDIA's "
            "driver 580 or later. JAX_PLATFORMS=cpu chooses the CPU without this message."
        )


def cores() -> int:
    """Those that this process may run on. XLA splits its sums over as many threads."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def here() -> list[jax.Device]:
    """This process's. They are GPUs or TPU cores if JAX has any."""
    return jax.local_devices()[: _EACH.get()]


def everywhere() -> list[jax.Device]:
    """Those of all processes, in the processes' order."""
    processes = range(jax.process_count())
    return [d for each in processes for d in jax.local_devices(each)[: _EACH.get()]]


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
        limits = _limits()
        if (jobs := int(os.environ.get("QDECK_JOBS_ON_HOST", "1"))) > 1:
            limits = [limit // jobs for limit in (*limits, psutil.virtual_memory().total)]
        return min([psutil.virtual_memory().available, *(limit - used for limit in limits)])
    statistics = device.memory_stats()
    return statistics["bytes_limit"] - statistics["bytes_in_use"]


def size(shapes: Tree) -> int:
    """The bytes of a tree of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def check_fits(what: str, needed: int, place: NamedSharding, remedy: str) -> None:
    if needed > (free := free_bytes(place)):
        raise InputError(
            f"{what} would take {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. {remedy}"
        )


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
