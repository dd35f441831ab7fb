"""What an update needs when `jax.pmap` or `jax.shard_map` shares its batch between devices."""

import jax

from agents.types import Tree


def mean(tree: Tree, axis_name: str | None) -> Tree:
    """The mean over the devices on an axis. Without one, `tree` as it is.

    Apply it to the loss and then to the gradients. `pmap` needs the second. Under `shard_map` the
    second alone would give the sum over devices.
    """
    return jax.lax.pmean(tree, axis_name) if axis_name else tree
