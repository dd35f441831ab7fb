"""A game's screens, as a film."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import numpy as np

from agents.settings import InputError
from experiments.storage.outputs import written


@contextlib.contextmanager
def film(
    path: Path | None, seconds: float = 0, fps: float = 15
) -> Iterator[Callable[[np.ndarray], None] | None]:
    """Gives a function to call with each screen. With `seconds`, later screens are left out."""
    if not path:
        yield None
        return
    options: dict[str, dict[str, Any]] = {
        ".mp4": {"fps": fps, "macro_block_size": 2},
        ".gif": {"duration": 1000 / fps, "loop": 0},
    }
    if path.suffix.lower() not in options:
        raise InputError(f"--video must end in {' or '.join(options)}, and {path} does not.")
    with written(path) as draft, imageio.get_writer(draft, **options[path.suffix.lower()]) as out:
        screens = 0

        def add(screen: np.ndarray) -> None:
            nonlocal screens
            if not seconds or screens < seconds * fps:
                with warnings.catch_warnings():
                    # JAX warns of any fork. This one starts ffmpeg at once.
                    warnings.filterwarnings("ignore", "os.fork")
                    out.append_data(screen)
            screens += 1

        yield add
