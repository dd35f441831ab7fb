"""Episodes that a run records for itself, kept in its folder as `episodes/<chunk>.npz`."""

import logging
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agents.settings import InputError
from agents.types import Steps
from experiments.runtime import hosts
from experiments.runtime.outputs import drafted
from experiments.runtime.versions import FORMAT_VERSION


class Recording:
    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, chunk: int) -> list[Steps]:
        path = self._files[chunk]
        try:
            with np.load(path) as file:
                stored = dict(file)
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
            raise InputError(f"{path} is damaged. Delete it, and it is recorded again.") from error

        def part(name: str, time: slice) -> dict[str, np.ndarray]:
            own = (key for key in stored if key.startswith(f"{name}/"))
            return {key.removeprefix(f"{name}/"): stored[key][time] for key in own}

        ends = np.cumsum(stored["lengths"])
        times = map(slice, ends - stored["lengths"], ends)
        return [Steps(part("observation", t), part("action", t), stored["mask"][t]) for t in times]


def record(
    run: Path, episodes: int, per_chunk: int, play: Callable[[int, int], list[Steps]]
) -> tuple[Recording, Recording]:
    """Records what is missing of `episodes` for training, and of one chunk to hold out.

    `play(chunk, count)` gives at least `count` episodes, and always the same. Processes share the
    work.
    """
    counts = [min(per_chunk, episodes - start) for start in range(0, episodes, per_chunk)]
    counts.insert(0, counts[0])
    files = [run / "episodes" / f"{chunk:05}.npz" for chunk in range(len(counts))]
    with hosts.together():
        for chunk in range(hosts.index(), len(files), hosts.count()):
            if not files[chunk].exists():
                logging.getLogger(__name__).info(f"Recording part {chunk + 1} of {len(files)}.")
                _write(files[chunk], play(chunk, counts[chunk])[: counts[chunk]])
    return Recording(files[1:]), Recording(files[:1])


def _write(path: Path, episodes: list[Steps]) -> None:
    columns: dict[str, Any] = {
        f"{part}/{name}": np.concatenate([getattr(each, part)[name] for each in episodes])
        for part in ("observation", "action")
        for name in getattr(episodes[0], part)
    }
    mask, lengths = np.concatenate([e.mask for e in episodes]), [len(e.mask) for e in episodes]
    with drafted(path) as draft:
        np.savez_compressed(
            draft, format_version=FORMAT_VERSION, lengths=lengths, mask=mask, **columns
        )
