"""The tensors in a PyTorch file, read without running any of its code."""

import io
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from agents.settings import InputError

# What DataParallel and torch.compile add to names.
_WRAPPERS = ("module", "_orig_mod")
_SAVE_AGAIN = "Where you trust it, load it and write torch.save(model.state_dict(), FILE)."


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """Every tensor as float32, by its dotted name through any nested dictionaries."""
    data = path.read_bytes()
    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            loaded = torch.load(_weights(data), map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged file can fail in any of PyTorch's readers.
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            found = re.findall(r"GLOBAL (\S+)", str(error))
            raise InputError(
                f"{path} holds Python objects ({found[0]}), and loading those could run any "
                f"code. {_SAVE_AGAIN}"
            ) from error
        if any("pickle protocol" in str(warning.message) for warning in warned):
            raise InputError(
                f"{path} has a pickle protocol that PyTorch cannot read safely. {_SAVE_AGAIN}"
            ) from error
        if "TorchScript" in str(error):
            raise InputError(f"{path} is TorchScript, which holds code. {_SAVE_AGAIN}") from error
        raise InputError(
            f"{path} is cut off, damaged, or no PyTorch file. Copy or save it again."
        ) from error
    return dict(_tensors(loaded, ()))


def _weights(data: bytes) -> io.BytesIO:
    """Stable-Baselines3 puts PyTorch's file in a zip, beside pickles that are never opened."""
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "policy.pth" in archive.namelist():
                return io.BytesIO(archive.read("policy.pth"))
    return io.BytesIO(data)


def _tensors(value: Any, name: tuple[str, ...]) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, torch.Tensor):
        yield ".".join(p for p in name if p not in _WRAPPERS), value.detach().float().numpy()
    elif isinstance(value, Mapping | list | tuple):
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(child, (*name, *str(key).split(".")))
