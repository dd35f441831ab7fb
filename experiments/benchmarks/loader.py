"""The study `loader`: how fast LeRobot video becomes training batches, and in how much memory."""

import contextlib
import functools
import json
import multiprocessing
import os
import tempfile
import time
from concurrent import futures
from pathlib import Path

import psutil

from agents.settings import InputError
from envs.datasets.windows import Windows
from experiments.benchmarks import racing
from experiments.hardware import devices
from experiments.recipes.sequence.dataset import DatasetSource
from experiments.recipes.sequence.settings import PRESETS, DatasetConfig
from experiments.settings import extras
from experiments.settings.config import form_for
from experiments.storage import run_folder

_BATCH_SIZE, _WINDOWS, _COPIES = 16, (1, 3), 10
_POOL_BYTES = 100e6


def compare(race: racing.Race, data: str) -> None:
    """`data` is a LeRobot v3.0 data set. A turn is one shuffled epoch, so a few episodes do."""
    folder = run_folder.local(data)
    if not data or not any(folder.glob("meta/episodes/*/*.parquet")):
        raise InputError("--study=loader needs --data=DIR, a LeRobot data set of v3.0.")
    extras.require("lerobot")
    work = {"folder": str(folder), "batch_size": _BATCH_SIZE, "workers": devices.cores()}
    with race.peer("lerobot_loader.py", "'lerobot[dataset]'", work) as peer:
        contestants = peer | {
            "qdeck": functools.partial(_epoch, folder, 0),
            "qdeck, shrunk to 64 × 64": functools.partial(_epoch, folder, 64),
        }
        for window in _WINDOWS:
            # The first round starts the workers, and fills the disk's cache.
            _, *rounds = (
                {name: window * epoch(window) for name, epoch in contestants.items()}
                for _ in range(race.rounds + 1)
            )
            racing.show(f"--window={window}", rounds)
    with tempfile.TemporaryDirectory() as scratch:
        peaks = [_peak_bytes(_repeated(folder, Path(scratch, str(n)), n)) for n in (1, _COPIES)]
    print(
        f"Peak memory, with pools of {_POOL_BYTES / 1e6:.0f} MB: {peaks[0] / 1e6:,.0f} MB, and "
        f"{peaks[1] / 1e6:,.0f} MB at {_COPIES} times the data ({peaks[1] / peaks[0] - 1:+.0%})"
    )


def _epoch(folder: Path, image_size: int, window: int, pool_bytes: float = 2e9) -> float:
    """Windows/s, from closed files to the last batch, so every frame is decoded meanwhile."""
    values = {"data": str(folder), "instruction_key": "none", "train_split": "train"}
    settings = form_for(PRESETS["small"], {"task": "dataset"})
    settings = settings.replace(**values, held_out_split="none", image_size=image_size)
    assert isinstance(settings.source, DatasetConfig)
    data = DatasetSource(settings.source, settings.agent).training
    count = sum(max(1, len(e.mask) - window + 1) for at in range(len(data)) for e in data[at])
    start = time.perf_counter()
    windows = Windows(data, window, 0, pool_bytes, split=True, threads=devices.cores())
    with contextlib.closing(windows):
        windows.start()
        for given in range(0, count, _BATCH_SIZE):
            windows.take(min(_BATCH_SIZE, count - given))
        return count / (time.perf_counter() - start)


def _peak_bytes(folder: Path) -> int:
    """Of a process of its own, over one epoch of frames at their full size."""
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process, peak = psutil.Process(pool.submit(os.getpid).result()), 0
        epoch = pool.submit(_epoch, folder, 0, _WINDOWS[-1], _POOL_BYTES)
        while not futures.wait([epoch], timeout=0.01).done:
            peak = max(peak, process.memory_info().rss)
        epoch.result()
    return peak


def _repeated(source: Path, folder: Path, copies: int) -> Path:
    """A data set with each episode so many times. A copy has its own rows, and links to video."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def write(name: Path, table: pa.Table, **shifts: int) -> None:
        for key, shift in shifts.items():
            at = table.schema.get_field_index(key)
            table = table.set_column(at, key, pa.array(table[key].to_numpy() + shift))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, folder / name)

    def moved(file: Path, chunks: int) -> Path:
        chunk = f"chunk-{int(file.parent.name.removeprefix('chunk-')) + chunks:03}"
        return file.relative_to(source).parent.with_name(chunk) / file.name

    info = json.loads((source / "meta/info.json").read_bytes())
    for copy in range(copies):
        # No chunk's number is above the number of episodes.
        shift = copy * info["total_episodes"]
        for file in source.glob("data/*/*.parquet"):
            write(moved(file, shift), pq.read_table(file), episode_index=shift)
        for file in source.glob("meta/episodes/*/*.parquet"):
            table = pq.read_table(file)
            chunks = {key: shift for key in table.column_names if key.endswith("/chunk_index")}
            write(moved(file, shift), table, episode_index=shift, **chunks)
        for file in source.glob("videos/*/*/*.mp4"):
            (link := folder / moved(file, shift)).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.absolute())
    (folder / "meta/info.json").write_text(json.dumps(info | {"splits": {}}))
    (folder / "meta/tasks.parquet").symlink_to(source.absolute() / "meta/tasks.parquet")
    return folder
