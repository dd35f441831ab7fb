"""Convolutions that stay fast inside a compiled loop on a CPU.

XLA's fast CPU kernel takes channels last. It rearranges other convolutions, such as those of a
gradient, only outside loops. Inside one they run ten to twenty times as slowly.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from agents.types import Tree


def xla_conv(images: Array, kernel: Array, stride: int) -> Array:
    """Convolves images [n, h, w, in] with a kernel [k, k, in, out], with no padding."""
    return lax.conv_general_dilated(
        images.astype(kernel.dtype),
        kernel,
        (stride, stride),
        "VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def cpu_conv(images: Array, kernel: Array, stride: int) -> Array:
    """The same as `xla_conv`, with gradients that have their channels last."""
    return xla_conv(images, kernel, stride)


def _backward(stride: int, saved: tuple[Array, Array], g: Array) -> tuple[Array | None, Array]:
    def gradients(images: Array, kernel: Array, g: Array) -> tuple[Array, Array]:
        return jax.vjp(functools.partial(xla_conv, stride=stride), images, kernel)[1](g)

    images, kernel = saved
    if jnp.issubdtype(images.dtype, jnp.floating):
        return channels_last(gradients)(images, kernel, g)
    return None, channels_last(gradients)(images.astype(kernel.dtype), kernel, g)[1]


cpu_conv.defvjp(lambda x, kernel, stride: (xla_conv(x, kernel, stride), (x, kernel)), _backward)


def channels_last(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function`, with each convolution in it transposed to channels last and back.

    A transposed convolution skips the zeros between its pixels. Beside a convolution, a sum for
    each channel becomes a matrix product.
    """

    def rearranged(*arguments: Tree) -> Tree:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = jaxpr_as_fun(_rearrange(traced))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rearranged


def for_backend(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function`, in which any network's convolutions are fast inside a loop."""
    return channels_last(function) if jax.default_backend() == "cpu" else function


def convolves(traced: Any) -> bool:
    """Whether there is a convolution in what `jax.make_jaxpr` gave."""
    if isinstance(traced, ClosedJaxpr | Jaxpr):
        return any(
            each.primitive is lax.conv_general_dilated_p or convolves(tuple(each.params.values()))
            for each in traced.eqns
        )
    return type(traced) is tuple and any(map(convolves, traced))


def _rearrange(traced: Any) -> Any:
    """A traced function, or any parameter of an operation, which may hold such functions."""
    if not convolves(traced):
        return traced
    if type(traced) is tuple:
        return tuple(map(_rearrange, traced))
    if not isinstance(traced, Jaxpr):
        return traced.replace(jaxpr=_rearrange(traced.jaxpr))
    operations = []
    for each in traced.eqns:
        if faster := _faster(each):
            (new,) = jax.make_jaxpr(jax.jit(faster))(*(x.aval for x in each.invars)).eqns
            operations.append(new.replace(invars=each.invars, outvars=each.outvars))
        else:
            parameters = {name: _rearrange(value) for name, value in each.params.items()}
            operations.append(each.replace(params=parameters))
    return traced.replace(eqns=operations)


def _faster(operation: JaxprEqn) -> Callable[..., Array] | None:
    """A function that gives the same as `operation` sooner, if there is one."""
    if operation.primitive is lax.conv_general_dilated_p:
        layout = operation.params["dimension_numbers"]
        if layout != _channels_last(len(layout.lhs_spec)) or _is_transposed(**operation.params):
            return functools.partial(_convolve_channels_last, **operation.params)
    if operation.primitive is lax.reduce_sum_p and tuple(operation.params["axes"]) == (0, 1, 2):
        x: Any = operation.invars[0].aval
        if x.ndim == 4 and x.dtype == jnp.float32:
            return _sum_of_each_channel
    return None


def _sum_of_each_channel(images: Array) -> Array:
    """This is a bias's gradient. XLA's own sum reads all the images once for each channel."""
    rows = images.reshape(-1, images.shape[3])
    return jnp.ones(len(rows), rows.dtype) @ rows


def _convolve_channels_last(x: Array, kernel: Array, dimension_numbers: Any, **rest: Any) -> Array:
    """Each of `dimension_numbers` lists the batch or output axis, the input's, and then space."""
    (x_batch, x_channel, *x_space), (out, into, *k_space) = dimension_numbers[:2]
    batch, channel, *space = dimension_numbers[2]
    convolve = _subpixel if _is_transposed(**rest) else lax.conv_general_dilated_p.bind
    result = convolve(
        x.transpose(x_batch, *x_space, x_channel),
        kernel.transpose(*k_space, into, out),
        dimension_numbers=_channels_last(x.ndim),
        **rest,
    )
    return jnp.moveaxis(result, range(x.ndim), (batch, *space, channel))


def _is_transposed(**params: Any) -> bool:
    """Whether a convolution is a plain transposed one, as a strided one's gradient is."""
    groups = params["feature_group_count"], params["batch_group_count"]
    is_plain = {*groups, *params["window_strides"], *params["rhs_dilation"]} == {1}
    return is_plain and max(params["lhs_dilation"]) > 1


def _subpixel(x: Array, kernel: Array, padding: Any, lhs_dilation: Any, **rest: Any) -> Array:
    """A transposed convolution, as an ordinary one and a pixel shuffle (Shi et al., 2016).

    XLA puts zeros between the input's pixels and multiplies them too. At stride 2, that is three
    quarters of its work.
    """
    pads, kept = [], [slice(None)]
    for axis, (stride, (low, high)) in enumerate(zip(lhs_dilation, padding, strict=True)):
        pixels, size = x.shape[1 + axis], kernel.shape[axis]
        length, early = (pixels - 1) * stride + 2 + low + high - size, (-1 - low) % stride
        taps, blocks = -(-size // stride), -(-(early + length) // stride)
        pads.append((low // stride, blocks + taps - 1 - pixels - low // stride))
        kept.append(slice(early, early + length))
        # [size] becomes [taps, stride], and the pixel within a block joins the output channels.
        zeros = [(0, taps * stride - size if i == axis else 0) for i in range(kernel.ndim)]
        shape = *kernel.shape[:axis], taps, stride, *kernel.shape[axis + 1 :]
        kernel = jnp.flip(jnp.pad(kernel, zeros).reshape(shape), axis + 1)
        kernel = jnp.moveaxis(kernel, axis + 1, -2)
    result = lax.conv_general_dilated_p.bind(
        x,
        kernel.reshape(*kernel.shape[: x.ndim - 1], -1),
        padding=tuple(pads),
        lhs_dilation=(1,) * len(pads),
        **rest,
    )
    batch, *space, _ = result.shape
    result = result.reshape(batch, *space, *lhs_dilation, -1)
    result = jnp.moveaxis(result, range(x.ndim - 1, result.ndim - 1), range(2, result.ndim - 1, 2))
    lengths = (blocks * stride for blocks, stride in zip(space, lhs_dilation, strict=True))
    return result.reshape(batch, *lengths, -1)[tuple(kept)]


def _channels_last(axes: int) -> lax.ConvDimensionNumbers:
    images, kernel = (0, axes - 1, *range(1, axes - 1)), (axes - 1, axes - 2, *range(axes - 2))
    return lax.ConvDimensionNumbers(images, kernel, images)
