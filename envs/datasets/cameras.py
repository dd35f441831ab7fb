"""Cameras in formats that store plain arrays: encoded, as floats, or with the channels first."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from agents.settings import InputError
from envs.datasets import columns
from envs.datasets.reader import Field

# How a JPEG and a PNG begin.
_MAGIC = (b"\xff\xd8\xff", b"\x89PNG")
_CHANNELS = (1, 3, 4)
# An array of floats with a shorter side is a stack of matrices, and no picture.
_LEAST_SIDE = 8
# Resizing leaves some values beyond a picture's range, by up to about this share of it.
_OVERSHOOT = 0.1


def describe(dtype: np.dtype, shape: tuple[Any, ...], first: Callable[[], Any], name: str) -> Field:
    """A key's field. `first` gives its first step, which is read only if it may be a file.

    >>> describe(np.dtype("float32"), (3, 48, 64), bytes, "front")
    Field(kind='image', shape=(48, 64, 3), names=())
    """
    if len(shape) == 3 and None not in shape and dtype.kind in "iuf":
        height, width, channels = _channels_last(shape)
        if dtype == np.uint8 or (channels in _CHANNELS and min(height, width) >= _LEAST_SIDE):
            return Field("image", (height, width, channels))
    encodable = dtype == np.uint8 if len(shape) == 1 else not shape and dtype.kind in "OSV"
    if encodable and (data := _bytes(first())).startswith(_MAGIC):
        return Field("image", columns.decode_image(data, 3, name).shape)
    return Field("text" if dtype.kind in "SU" else dtype.name, shape)


def frames(
    stored: tuple[int, ...],
    field: Field,
    rows: Callable[[int, int], Iterable[Any]],
    origin: str,
    bgr: bool = False,
) -> columns.Lazy:
    """An episode's frames as uint8 [height, width, channels], from an array of shape `stored`.

    `bgr` swaps red and blue in frames that are encoded.
    """
    length, encoded = stored[0], len(stored) != 4
    shape = field.shape if encoded else _channels_last(stored[1:])

    @functools.cache
    def white() -> int:
        """One for the episode, since a dark frame does not show whether floats end at 1 or 255."""
        some = (row for at in {0, length // 2, length - 1} for row in rows(at, at + 1))
        return 1 if all(row.max() <= 1 + _OVERSHOOT for row in some) else 255

    def converted(start: int, stop: int) -> Iterator[np.ndarray]:
        for row in rows(start, stop):
            if encoded:
                yield columns.decode_image(_bytes(row), 3, origin)[..., :: -1 if bgr else 1]
                continue
            if row.dtype != np.uint8:
                row = _uint8(row, white() if row.dtype.kind == "f" else 255, origin)
            yield row if row.shape == shape else row.transpose(1, 2, 0)

    return columns.frames(length, shape, converted, origin)


def _channels_last(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[1:], shape[0]) if shape[2] > max(shape[0], *_CHANNELS) else shape


def _uint8(frame: np.ndarray, white: int, origin: str) -> np.ndarray:
    share = frame.astype(np.float32) / white
    if not -_OVERSHOOT <= share.min() <= share.max() <= 1 + _OVERSHOOT:
        raise InputError(
            f"{origin} has a frame from {frame.min():g} to {frame.max():g}, where 0 to {white} is "
            "expected. Store it as uint8, or choose other --image_keys."
        )
    return np.rint(255 * share.clip(0, 1)).astype(np.uint8)


def _bytes(row: Any) -> bytes:
    return row if isinstance(row, bytes) else np.asarray(row).tobytes()
