"""Episodes that a run records for itself, kept in its folder as `episodes/<chunk>.npz`."""

import logging
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agents.types import Steps, Tree
from experiments.hardware import hosts
from experiments.settings.versions import FORMAT_VERSION, refuse_later
from experiments.storage import archives
from experiments.storage.checked_files import CHANGED, Damaged
from experiments.storage.outputs import drafted


class Recording:
    """`seen` gives the part of a recorded observation that the policy takes."""

    def __init__(self, files: Sequence[Path], seen: Callable[[Tree], Tree]) -> None:
        self._files, self._seen = files, seen

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, chunk: int) -> list[Steps]:
        stored = _read(self._files[chunk])

        def part(name: str, time: slice) -> dict[str, np.ndarray]:
            own = (key for key in stored if key.startswith(f"{name}/"))
            return {key.removeprefix(f"{name}/"): stored[key][time] for key in own}

        ends = np.cumsum(stored["lengths"])
        times = map(slice, ends - stored["lengths"], ends)
        return [
            Steps(self._seen(part("observation", t)), part("action", t), stored["mask"][t])
            for t in times
        ]


def record(
    run: Path,
    episodes: int,
    per_chunk: int,
    play: Callable[[int, int], list[Steps]],
    seen: Callable[[Tree], Tree] = dict,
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
    return Recording(files[1:], seen), Recording(files[:1], seen)


def _write(path: Path, episodes: list[Steps]) -> None:
    columns: dict[str, Any] = {
        f"{part}/{name}": np.concatenate([getattr(each, part)[name] for each in episodes])
        for part in ("observation", "action")
        for name in getattr(episodes[0], part)
    }
    mask, lengths = np.concatenate([e.mask for e in episodes]), [len(e.mask) for e in episodes]
    columns = {"format_version": FORMAT_VERSION, "lengths": lengths, "mask": mask, **columns}
    with drafted(path) as draft:
        np.savez_compressed(draft, **columns, checksum=_checksum(columns))


def _read(path: Path) -> dict[str, np.ndarray]:
    remedy = "Delete it, and it is recorded again."
    try:
        stored = archives.read(path)
        version = int(stored["format_version"])
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # zipfile has no one type for a damaged file.
        raise Damaged(path, "does not open", remedy) from error
    refuse_later(path, version)
    if version != 1 and int(stored.pop("checksum", -1)) != _checksum(stored):
        raise Damaged(path, CHANGED, remedy)
    return stored


def _checksum(columns: dict[str, Any]) -> int:
    """Of the entries' names. A zip archive has a CRC of each entry, and none of their list."""
    return zlib.crc32("\n".join(sorted(columns)).encode())
