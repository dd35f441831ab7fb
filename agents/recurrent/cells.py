"""An LSTM and a GRU over whole sequences, [time, batch, ...], that start afresh with each episode.

Only the product with the state is inside the loop over time. The product with the inputs, and the
gradients of both kernels, are each one large product outside it.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from agents.types import Tree

# A state is a tuple of arrays [batch, size], of which the first is the output. A cell takes it, and
# the inputs' and the output's shares of its gates, to the next state.
Cell = Callable[[Tree, Array, Array], Tree]


class LSTM(nn.Module):
    """Hochreiter and Schmidhuber (1997). Its state is the output and the cell.

    The gates lie in the order input, candidate, forget, output.
    """

    forget_bias: float

    @nn.compact
    def __call__(self, carry: Tree, x: Array, first: Array) -> tuple[Array, Tree]:
        size = carry[0].shape[1]
        # As one layer over the input and the output, joined.
        share = x.shape[2] / (x.shape[2] + size)
        bias = _bias((0, 0, self.forget_bias, 0))
        x = nn.Dense(4 * size, kernel_init=_lecun(share), bias_init=bias, name="input")(x)
        kernel = self.param("kernel", _lecun(1 - share), (size, 4 * size))
        return unroll(_lstm, kernel, jnp.zeros(4 * size), carry, x, first)


class GRU(nn.Module):
    """Cho et al. (2014), with the reset gate after the product. Its state is the output alone.

    The gates lie in the order reset, keep, candidate.
    """

    forget_bias: float

    @nn.compact
    def __call__(self, carry: Tree, x: Array, first: Array) -> tuple[Array, Tree]:
        size = carry[0].shape[1]
        x = nn.Dense(3 * size, bias_init=_bias((0, self.forget_bias, 0)), name="input")(x)
        kernel = self.param("kernel", _orthogonal_blocks, (size, 3 * size))
        bias = self.param("candidate_bias", nn.initializers.zeros, (size,))
        return unroll(_gru, kernel, jnp.concatenate([jnp.zeros(2 * size), bias]), carry, x, first)


def unroll(
    cell: Cell, kernel: Array, bias: Array, carry: Tree, x: Array, first: Array
) -> tuple[Array, Tree]:
    """The outputs [time, batch, size], and the last state. A state is 0 before a `first` step."""
    if len(x) > 1:
        return _unroll(cell, kernel, jnp.broadcast_to(bias[None, None], x.shape), carry, x, first)
    # An exported policy must have no loop, and TFLite cannot index a batch of any size.
    carry, _ = _step(cell, kernel, carry, (bias[None], x.squeeze(0), first.squeeze(0)))
    return carry[0][None], carry


def _step(cell: Cell, kernel: Array, carry: Tree, inputs: Tree) -> tuple[Tree, Tree]:
    bias, x, first = inputs
    before = tuple(jnp.where(first[:, None], 0, each) for each in carry)
    after = cell(before, x, before[0] @ kernel + bias)
    return after, (before[0], after[0])


def _scan(cell: Cell, kernel: Array, first: Array, bias: Array, carry: Tree, x: Array) -> Tree:
    step = functools.partial(_step, cell, kernel)
    carry, (before, outputs) = jax.lax.scan(step, carry, (bias, x, first))
    return (outputs, carry), before


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _unroll(cell: Cell, kernel: Array, bias: Array, carry: Tree, x: Array, first: Array) -> Tree:
    """`bias` has an entry for each step, so that its gradient is that of each step's product."""
    return _scan(cell, kernel, first, bias, carry, x)[0]


def _forward(cell: Cell, kernel: Array, bias: Array, carry: Tree, x: Array, first: Array) -> Tree:
    scan = functools.partial(_scan, cell, kernel, first)
    result, pull_back, before = jax.vjp(scan, bias, carry, x, has_aux=True)
    return result, (pull_back, before)


def _backward(cell: Cell, saved: Tree, g: Tree) -> Tree:
    pull_back, before = saved
    d_bias, d_carry, d_x = pull_back(g)
    return jnp.einsum("tbi,tbo->io", before, d_bias), d_bias, d_carry, d_x, None


_unroll.defvjp(_forward, _backward)


def _lstm(carry: Tree, x: Array, h: Array) -> Tree:
    enter, candidate, keep, show = jnp.split(x + h, 4, axis=1)
    cell = nn.sigmoid(keep) * carry[1] + nn.sigmoid(enter) * jnp.tanh(candidate)
    return nn.sigmoid(show) * jnp.tanh(cell), cell


def _gru(carry: Tree, x: Array, h: Array) -> Tree:
    (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = (jnp.split(y, 3, axis=1) for y in (x, h))
    candidate = jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)
    return (candidate + nn.sigmoid(x_keep + h_keep) * (carry[0] - candidate),)


def _lecun(scale: float) -> Callable[..., Array]:
    return nn.initializers.variance_scaling(scale, "fan_in", "truncated_normal")


def _bias(gates: Tree) -> Callable[..., Array]:
    return lambda key, shape, dtype: jnp.array(gates, dtype).repeat(shape[0] // len(gates))


def _orthogonal_blocks(key: Array, shape: tuple[int, int]) -> Array:
    blocks = jax.random.orthogonal(key, shape[0], (shape[1] // shape[0],))
    return jnp.concatenate(blocks, axis=1)
