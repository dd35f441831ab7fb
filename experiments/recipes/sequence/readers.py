"""Chooses the reader for what `--data` holds, and the splits to read."""

from pathlib import Path

from agents.settings import InputError
from envs.datasets import npz, rlds
from envs.datasets.reader import Chunk, Reader, in_natural_order
from experiments.settings import extras
from experiments.settings.versions import refuse_later
from experiments.storage import run_folder

HELD_OUT = ("val", "validation", "valid", "test")


def open_reader(
    data: str, only_rlds: bool = False, colors: str = "auto", trust_meta: bool = False
) -> Reader:
    """`colors` is for `Hdf5Reader`, and `trust_meta` for `LeRobotReader`."""
    path = run_folder.local(data)
    if not path.exists():
        raise InputError(f"--data={data} is no folder or file.")
    if path.is_file() and path.name in ("info.json", "dataset_info.json"):
        path = path.absolute().parents[path.name == "info.json"]
    if not (path / "meta/info.json").is_file() and (folder := rlds.find_folder(path)):
        extras.require("rlds")
        return rlds.RldsReader(folder)
    if only_rlds:
        raise InputError(
            f"Neither {path} nor a version's folder in it has a dataset_info.json. For LeRobot, "
            "HDF5 or .npz files, give --task=dataset."
        )
    if (path / "meta/info.json").is_file():
        extras.require("lerobot")
        from envs.datasets.lerobot import LeRobotReader

        return LeRobotReader(path, trust_meta)
    if files := _files(path, ".hdf5", ".h5"):
        extras.require("hdf5")
        from envs.datasets.hdf5 import Hdf5Reader

        return Hdf5Reader(path, files, colors)
    if files := _files(path / "episodes", ".npz") or _files(path, ".npz"):
        return npz.NpzReader(path, files, refuse_later)
    inner = [info.parents[1] for info in path.glob("*/meta/info.json")]
    inner += [info.parent for info in path.glob("*/*/dataset_info.json")]
    raise InputError(
        f"--data={data} holds no data set: no meta/info.json (LeRobot), dataset_info.json (RLDS), "
        ".hdf5, .h5 or .npz file." + (f" Did you mean {min(inner)}?" if inner else "")
    )


def choose_splits(reader: Reader, training: str, held_out: str) -> list[str]:
    """The training and the held-out split. A large set without the latter gives up a twentieth."""
    training, held_out = training.strip(), held_out.strip()
    named = [name for name in HELD_OUT if name in reader.splits]
    if not (training or held_out or named) and "train" in reader.splits:
        episodes = count(reader.chunks("train"))
        if episodes >= 20:
            cut = reader.position("train", episodes - episodes // 20)
            return [f"train[:{cut}]", f"train[{cut}:]"]
    held_out = held_out or "".join(named[:1])
    return [training or "train", "" if held_out.lower() == "none" else held_out]


def count(chunks: list[Chunk]) -> int:
    return sum(chunk.stop - chunk.start for chunk in chunks)


def overlap(training: list[Chunk], held_out: list[Chunk]) -> bool:
    records = {(chunk.file, at) for chunk in held_out for at in range(chunk.start, chunk.stop)}
    return any((c.file, at) in records for c in training for at in range(c.start, c.stop))


def _files(path: Path, *suffixes: str) -> list[Path]:
    """`path` itself, or else those in it, or else those one folder down."""
    for found in ([path], path.glob("*"), path.glob("*/*")):
        # macOS leaves a ._NAME beside each file that it copies to another kind of disk.
        own = [x for x in found if x.suffix.lower() in suffixes and not x.name.startswith(".")]
        if own := [file for file in own if file.is_file()]:
            return sorted(own, key=in_natural_order)
    return []
