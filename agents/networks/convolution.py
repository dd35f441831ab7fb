"""A convolution and its gradients as matrix products, for CPUs.

XLA's own CPU convolution reaches a third of the speed of its matrix product, and far less for the
gradient inside a loop. A matrix of patches is several times the size of the images, and writing it
to memory costs more than multiplying it. So a few images are done at a time, within the cache.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_CACHE_BYTES = 2 << 20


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
def matmul_conv(images: Array, kernel: Array, stride: int) -> Array:
    """The same as `xla_conv`. Images of uint8 are converted only as patches."""
    size, _, _, features = kernel.shape
    matrix = kernel.reshape(-1, features)

    def convolve(chunk: Array) -> Array:
        return _dot(_patches(chunk, size, stride).astype(matrix.dtype), matrix)

    chunks = _chunks(images, _chunk_size(images, size, stride))
    rows, columns = _output_shape(images, size, stride)
    return (
        lax.map(convolve, chunks).reshape(len(images), rows, columns, features).astype(kernel.dtype)
    )


def _forward(images: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return matmul_conv(images, kernel, stride), (images, kernel)


def _backward(stride: int, saved: tuple[Array, Array], g: Array) -> tuple[Array | None, Array]:
    images, kernel = saved
    size, _, _, features = kernel.shape

    def accumulate(total: Array, chunks: tuple[Array, Array]) -> tuple[Array, None]:
        # XLA would fold the transpose into the product, whose fast kernel cannot take one.
        g_transposed = lax.optimization_barrier(chunks[1].reshape(-1, features).T)
        return total + _dot(g_transposed, _patches(chunks[0], size, stride).astype(g.dtype)), None

    count = _chunk_size(images, size, stride)
    zeros = jnp.zeros((features, kernel.size // features))
    d_kernel = lax.scan(accumulate, zeros, (_chunks(images, count), _chunks(g, count)))[0]
    d_kernel = d_kernel.T.reshape(kernel.shape).astype(kernel.dtype)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        return None, d_kernel
    return _image_gradient(g, kernel, stride, images.shape).astype(images.dtype), d_kernel


matmul_conv.defvjp(_forward, _backward)


def _image_gradient(g: Array, kernel: Array, stride: int, shape: tuple[int, ...]) -> Array:
    """A convolution of `g` with the flipped kernel: a stride × stride block at each place."""
    taps, channels = -(-len(kernel) // stride), kernel.shape[2]
    spare, margin = (0, taps * stride - len(kernel)), (taps - 1, taps - 1)
    kernel = jnp.pad(kernel, (spare, spare, (0, 0), (0, 0)))
    flipped = kernel.reshape(taps, stride, taps, stride, channels, -1)[::-1, :, ::-1]
    flipped = flipped.transpose(0, 2, 5, 1, 3, 4).reshape(taps, taps, -1, stride**2 * channels)
    blocks = matmul_conv(jnp.pad(g, ((0, 0), margin, margin, (0, 0))), flipped, 1)
    n, rows, columns, _ = blocks.shape
    blocks = blocks.reshape(n, rows, columns, stride, stride * channels).swapaxes(2, 3)
    images = blocks.reshape(n, rows * stride, columns * stride, channels)
    fit = [(0, want - have, 0) for want, have in zip(shape, images.shape, strict=True)]
    return lax.pad(images, jnp.zeros((), images.dtype), fit)


def _patches(images: Array, size: int, stride: int) -> Array:
    """[n × rows × columns, size × size × channels], copied a row of a patch at a time."""
    n, height, width, channels = images.shape
    rows, columns = _output_shape(images, size, stride)
    if size == 1 == stride:
        return images.reshape(-1, channels)
    image, row, column, line = np.ogrid[:n, :rows, :columns, :size]
    starts = ((image * height + row * stride + line) * width + column * stride) * channels
    lines = lax.gather(
        images.ravel(),
        starts.reshape(-1, 1).astype(np.int32),
        lax.GatherDimensionNumbers(offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,)),
        slice_sizes=(size * channels,),
        mode="promise_in_bounds",
    )
    lines = lines.reshape(-1, size * size * channels)
    return lax.optimization_barrier(lines) if lines.dtype == jnp.uint8 else lines


def _dot(left: Array, right: Array) -> Array:
    return jnp.dot(left, right, preferred_element_type=jnp.float32)


def _output_shape(images: Array, size: int, stride: int) -> tuple[int, int]:
    return (images.shape[1] - size) // stride + 1, (images.shape[2] - size) // stride + 1


def _chunk_size(images: Array, size: int, stride: int) -> int:
    """The most images that divide the batch and whose patches fit the cache."""
    rows, columns = _output_shape(images, size, stride)
    most = _CACHE_BYTES // (4 * rows * columns * size * size * images.shape[3])
    return max(n for n in range(1, max(most, 1) + 1) if len(images) % n == 0)


def _chunks(batch: Array, count: int) -> Array:
    return batch.reshape(-1, count, *batch.shape[1:])
