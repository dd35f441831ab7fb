"""An episode's large fields, whose steps are decoded only when they are asked for."""

import dataclasses
import io
import math
from collections.abc import Callable, Iterable

import numpy as np
from PIL import Image

from agents.settings import InputError


@dataclasses.dataclass(frozen=True)
class Lazy:
    """Stands for an array [time, ...]. A slice of it is a real array.

    Attributes:
        rows: Gives the steps from a start to a stop, one at a time. Any thread may call it.
        origin: For messages: the file, the episode and the key.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    rows: Callable[[int, int], Iterable[np.ndarray]]
    origin: str

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, time: slice) -> np.ndarray:
        start, stop, _ = time.indices(len(self))
        array = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for index, row in zip(range(len(array)), self.checked_rows(start, stop), strict=True):
            array[index] = row
        return array

    def checked_rows(self, start: int, stop: int) -> Iterable[np.ndarray]:
        for row in self.rows(start, stop) if stop > start else ():
            if row.shape != self.shape[1:]:
                raise InputError(
                    f"{self.origin} has a frame of {list(row.shape)}, where the data set's are "
                    f"{list(self.shape[1:])}. Mend it, or choose other --image_keys."
                )
            yield row


def frames(
    length: int,
    shape: tuple[int, ...],
    rows: Callable[[int, int], Iterable[np.ndarray]],
    origin: str,
) -> Lazy:
    return Lazy((length, *shape), np.dtype(np.uint8), rows, origin)


def decode_image(data: bytes, channels: int | None, origin: str) -> np.ndarray:
    """A JPEG or a PNG, as [height, width, channels]."""
    try:
        with Image.open(io.BytesIO(data), formats=("JPEG", "PNG")) as image:
            mode = {1: "L", 4: "RGBA"}.get(channels or 3, "RGB")
            return np.atleast_3d(np.asarray(image.convert(mode)))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{origin} has a frame that is no whole JPEG or PNG.") from error


def shrunk_shape(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    """That of a frame after `shrunk`."""
    return (size, size, shape[2]) if 0 < size * size < shape[0] * shape[1] else shape


def shrunk(column: Lazy, size: int) -> Lazy:
    """Frames of more pixels become squares of `size`, by the filter of `jax.image.resize`."""
    shape = shrunk_shape(column.shape[1:], size)
    if shape == column.shape[1:]:
        return column

    def resized(pixels: np.ndarray) -> np.ndarray:
        if pixels.ndim == 3 and shape[2] != 3:  # Pillow would take a fourth channel for opacity.
            return np.stack([resized(each) for each in np.moveaxis(pixels, 2, 0)], axis=2)
        return np.asarray(Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR))

    return frames(
        len(column), shape, lambda *time: map(resized, column.checked_rows(*time)), column.origin
    )
