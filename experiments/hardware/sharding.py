"""Data parallelism: every device has the whole state, and a slice of each batch.

Updates are plain `jit` over such arrays, so means and random numbers are those of the whole batch.
"""

import jax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from agents.types import Tree
from experiments.hardware import devices


class DataParallel:
    """Moves arrays between this process and the whole run. No method waits for another process.

    `axis` is the batch's. With None, every device has the whole array.
    """

    def __init__(self) -> None:
        self._mesh = Mesh(devices.everywhere(), ("data",))
        self._here = Mesh(devices.here(), ("data",))
        self.size = self._mesh.size

    def sharding(self, axis: int | None = None) -> NamedSharding:
        return _along(self._mesh, axis)

    def join(self, own: Tree, axis: int | None = None) -> Tree:
        """Arrays of the whole run, from this process's part of each."""
        placed = jax.device_put(own, _along(self._here, axis))
        return _regroup(placed, self._here, self._mesh, axis)

    def own(self, whole: Tree, axis: int | None = None) -> Tree:
        """The inverse of `join`."""
        return _regroup(whole, self._mesh, self._here, axis)


def one_copy(whole: Tree) -> Tree:
    """What every device has, as arrays of this process's first."""
    return jax.tree.map(lambda x: x.addressable_data(0), whole)


def _along(mesh: Mesh, axis: int | None) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*([] if axis is None else [*[None] * axis, "data"])))


def _regroup(tree: Tree, old: Mesh, new: Mesh, axis: int | None) -> Tree:
    """The same buffers, as arrays of another mesh."""

    def regroup(x: Array) -> Array:
        shape = [n * new.size // old.size if i == axis else n for i, n in enumerate(x.shape)]
        buffers = [shard.data for shard in x.addressable_shards]
        return jax.make_array_from_single_device_arrays(tuple(shape), _along(new, axis), buffers)

    return tree if old.size == new.size else jax.tree.map(regroup, tree)
