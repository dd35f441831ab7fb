"""What training needs under `jax.pmap` and `jax.shard_map`."""

import jax
from jax.extend.mlir.dialects import chlo
from jax.interpreters import mlir

from agents.types import Tree


def mean(tree: Tree, axis_name: str | None) -> Tree:
    """The mean over the devices on an axis. Without one, `tree` as it is.

    Apply it to the loss and then to the gradients. `pmap` needs the second. Under `shard_map` the
    second alone would give the sum over devices.
    """
    return jax.lax.pmean(tree, axis_name) if axis_name else tree


def mend_philox() -> None:
    """XLA's own `mulhi` does not compile on several CPU devices. This one gives the same bits."""
    mlir.register_lowering(jax.lax.mulhi_p, _mulhi, platform="cpu")


def _mulhi(context: Tree, *operands: Tree) -> Tree:
    if context.avals_out[0].dtype != "uint32":
        return [chlo.mulhi(*mlir.lower_fun(jax.numpy.broadcast_arrays)(context, *operands))]
    with jax.enable_x64():
        wide = mlir.lower_fun(lambda x, y: [(x.astype("u8") * y.astype("u8") >> 32).astype("u4")])
        return wide(context, *operands)
