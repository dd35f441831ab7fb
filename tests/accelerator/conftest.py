"""XLA's GPU compiler needs no card, only its description. It needs the extra `cuda`."""

import jax
import pytest
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from experiments.hardware import devices
from experiments.training.seeds import SeedGroups

# The figures are those that openxla/xla gives for an H100 SXM.
_LIMITS = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 << 20,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": 84_942_979_072,
    "cuda_compute_capability": "{major: 9 feature_extension: ACCELERATED_FEATURES}",
}
_H100 = (
    f"gpu_device_info {{{' '.join(f'{name}: {value}' for name, value in _LIMITS.items())}}} "
    'platform_name: "CUDA" dnn_version_info {major: 9 minor: 10} device_description_str: "H100"'
)


@pytest.fixture
def cards(monkeypatch):
    """Call it with a number. Drivers are then made for so many H100s, and can compile, not run."""
    pytest.importorskip("jax_cuda13_plugin")
    host = devices.first("cpu")

    def use(count):
        found = topologies.get_topology_desc(
            platform="cuda", target_config=_H100, topology=f"1x1x{count}"
        ).devices
        first = NamedSharding(Mesh(found[:1], ("data",)), PartitionSpec())
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(devices, "here", lambda: found)
        monkeypatch.setattr(devices, "everywhere", lambda: found)
        monkeypatch.setattr(devices, "first", lambda platform=None: host if platform else first)
        monkeypatch.setattr(devices, "free_bytes", lambda _: 63 * 10**9)
        monkeypatch.setattr(SeedGroups, "place", lambda _, groups: groups)

    return use
