"""openpi's messages: a dictionary in msgpack, in which an array is its bytes, type and shape."""

import re
from typing import Any

import msgpack
import numpy as np

from agents.settings import InputError

# Items of a list or a dictionary, bytes of a text, and characters of a key with those above it.
_MAX_ITEMS, _MAX_TEXT, _MAX_KEY = 4096, 16_384, 256
_LIMITS = {"max_array_len": _MAX_ITEMS, "max_map_len": _MAX_ITEMS, "max_str_len": _MAX_TEXT}
_REMEDY = "Send a dictionary of arrays, packed as openpi-client does."


def pack(message: dict[str, Any]) -> bytes:
    return msgpack.packb(message, default=_from_array)


def unpack(data: bytes | str) -> dict[str, Any]:
    """The dictionary in `data`. The keys of one within it are joined to its own with a slash."""
    if isinstance(data, str):
        raise InputError(f"The message is text. {_REMEDY}")
    try:
        message = msgpack.unpackb(data, object_hook=_to_array, **_LIMITS)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        cause = str(error)[:200] or type(error).__name__
        raise InputError(f"The message cannot be read ({cause}). {_REMEDY}") from error
    if not isinstance(message, dict):
        raise InputError(f"The message holds a {type(message).__name__}. {_REMEDY}")
    return _flattened(message, "")


def _from_array(array: np.ndarray) -> dict[bytes, Any]:
    fields = {b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}
    return {b"__ndarray__": True, **fields}


def _to_array(fields: dict[Any, Any]) -> Any:
    if b"__npgeneric__" in fields:
        # A NumPy scalar comes as the Python value that it equals.
        return fields[b"data"]
    if b"__ndarray__" not in fields:
        return fields
    # With a type that holds Python objects, the bytes would be taken for addresses.
    if not re.fullmatch(r"[<>|][biufmMSU]\d+(\[\w+\])?", dtype := fields[b"dtype"]):
        raise ValueError(f"an array of {dtype} holds neither numbers nor text")
    array = np.frombuffer(fields[b"data"], dtype).reshape(fields[b"shape"])
    if array.dtype.itemsize > _MAX_TEXT:
        raise ValueError(f"a text has over {_MAX_TEXT} bytes")
    return array if array.ndim else array.item()


def _flattened(message: dict[Any, Any], prefix: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in message.items():
        if len(name := f"{prefix}{key}") > _MAX_KEY:
            raise InputError(f"The key {name[:40]}... has over {_MAX_KEY} characters. Shorten it.")
        flat |= _flattened(value, f"{name}/") if isinstance(value, dict) else {name: value}
    return flat
