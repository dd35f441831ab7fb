"""`checksums.json`: the size and the CRC-32 of each file in a folder of arrays.

They are of the files and not of the arrays, so the work is on compressed bytes, and no library is
handed a damaged file.
"""

import os
import zlib
from pathlib import Path

from experiments.storage import checked_files
from experiments.storage.checked_files import CHANGED, MISSING, Damaged

FILE = "checksums.json"
# A note from Orbax, on which no array depends.
_UNREAD = "commit_success.txt"
_BLOCK_BYTES = 1 << 20


def write(folder: Path) -> None:
    """Also waits for the disk to take the small files that describe the arrays.

    Whatever wrote the arrays themselves has done so for them.
    """
    files = {}
    for path in sorted(folder.rglob("[!.]*")):
        if path.is_file() and path.name != _UNREAD:
            describes = path.name.startswith("_") or path.suffix == ".json"
            entry = {"bytes": path.stat().st_size, "crc32": _crc32(path, sync=describes)}
            files[path.relative_to(folder).as_posix()] = entry
    checked_files.write_atomically(folder / FILE, checked_files.to_json({"files": files}))


def verify(folder: Path, sizes_only: bool = False) -> None:
    for name, entry in checked_files.read_json(folder / FILE).get("files", {}).items():
        path = folder / name
        if not path.is_file():
            raise Damaged(path, MISSING)
        if (size := path.stat().st_size) != entry["bytes"]:
            raise Damaged(path, f"has {size:,} bytes in place of {entry['bytes']:,}")
        if not sizes_only and _crc32(path) != entry["crc32"]:
            raise Damaged(path, CHANGED)


def _crc32(path: Path, sync: bool = False) -> str:
    value = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            value = zlib.crc32(block, value)
        if sync:
            os.fsync(file.fileno())
    return f"{value:08x}"
