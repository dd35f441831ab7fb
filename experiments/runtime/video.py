"""A game's screens, as a film."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import numpy as np

from agents.settings import InputError
from experiments.runtime.outputs import drafted

# A step is four frames at 60 Hz.
_FPS = 15
_OPTIONS: dict[str, dict[str, Any]] = {
    ".mp4": {"fps": _FPS, "macro_block_size": 2},
    ".gif": {"duration": 1000 / _FPS, "loop": 0},
}


@contextlib.contextmanager
def film(path: Path | None, seconds: float = 0) -> Iterator[Callable[[np.ndarray], None] | None]:
    """Gives a function to call with each screen. With `seconds`, later screens are left out."""
    if not path:
        yield None
        return
    if path.suffix.lower() not in _OPTIONS:
        raise InputError(f"--video must end in {' or '.join(_OPTIONS)}, and {path} does not.")
    with drafted(path) as draft, imageio.get_writer(draft, **_OPTIONS[path.suffix.lower()]) as out:
        screens = 0

        def add(screen: np.ndarray) -> None:
            nonlocal screens
            if not seconds or screens < seconds * _FPS:
                out.append_data(screen)
            screens += 1

        yield add
