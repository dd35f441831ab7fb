"""Named arrays in one file, in NumPy's `.npz` format."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

import jax.numpy as jnp
import numpy as np


def write(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with path.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            add(archive, arrays)
        file.flush()
        os.fsync(file.fileno())


def add(archive: zipfile.ZipFile, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        array, kind, data = np.asarray(array), "npy", io.BytesIO()
        # Floating-point numbers hardly compress, and higher levels take far longer.
        packed = not jnp.issubdtype(array.dtype, jnp.floating)
        if array.dtype.isbuiltin == 2:
            # A .npy file cannot name a type such as bfloat16, so the entry's suffix does.
            array, kind = array.view(f"u{array.itemsize}"), array.dtype.name
        np.save(data, array, allow_pickle=False)
        method = zipfile.ZIP_DEFLATED if packed else zipfile.ZIP_STORED
        archive.writestr(f"{name}.{kind}", data.getbuffer(), method, compresslevel=1)


def read(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        return take(archive, archive.namelist())


def take(archive: zipfile.ZipFile, entries: list[str]) -> dict[str, np.ndarray]:
    """Reads each entry to its end, where zipfile checks its CRC. `np.load` may stop short."""
    arrays = {}
    for entry in entries:
        name, _, kind = entry.rpartition(".")
        array = np.lib.format.read_array(io.BytesIO(archive.read(entry)), allow_pickle=False)
        arrays[name] = array if kind == "npy" else array.view(jnp.dtype(kind))
    return arrays
