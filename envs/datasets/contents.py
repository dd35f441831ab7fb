"""A digest of what a data set's files hold, which stays the same when they are moved or copied."""

import contextlib
import hashlib
import logging
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Less than this takes a fraction of a second to read, so its digest is not cached.
_LARGE_BYTES = 256 * 2**20
_THREADS = 8


def sha256(parts: Iterable[Path | str]) -> str:
    """Of the texts and the files' bytes, in order. A large set is read once on each machine."""
    parts = [part if isinstance(part, str) or part.is_file() else "missing" for part in parts]
    files = {part: part.stat() for part in dict.fromkeys(parts) if isinstance(part, Path)}
    size = sum(status.st_size for status in files.values())
    if size < _LARGE_BYTES:
        return _read(parts, list(files))
    # A program can set a file's modification time back, but not the time of its status change.
    stamps = {
        file: f"{file.resolve()} {x.st_size} {x.st_mtime_ns} {x.st_ctime_ns}"
        for file, x in files.items()
    }
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    note = cache / "qdeck/data" / _combined(parts, stamps)
    with contextlib.suppress(OSError, ValueError):
        if len(known := bytes.fromhex(note.read_text())) == hashlib.sha256().digest_size:
            return known.hex()
    logging.getLogger(__name__).info(f"Reading {size / 1e9:,.1f} GB of data for their checksum.")
    digest = _read(parts, list(files))
    with contextlib.suppress(OSError):  # Without a cache, the files are read again next time.
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(digest)
    return digest


def _read(parts: list[Path | str], files: list[Path]) -> str:
    def digest(file: Path) -> str:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()

    with ThreadPoolExecutor(_THREADS) as pool:
        return _combined(parts, dict(zip(files, pool.map(digest, files), strict=True)))


def _combined(parts: list[Path | str], files: dict[Path, str]) -> str:
    texts = [files[part] if isinstance(part, Path) else part for part in parts]
    return hashlib.sha256(ascii(texts).encode()).hexdigest()
