"""Files that appear whole or not at all, and replace only what qdeck wrote and nobody has changed.

Each folder of outputs has a hidden list of their digests and names. Lines are only added, before
the file is put in place, so neither a kill nor a second command can make the list wrong.
"""

import contextlib
import hashlib
import os
import re
import tempfile
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path

from agents.settings import InputError
from experiments.storage import paths

LIST = ".qdeck-outputs"

# Whether an output that the list does not name is qdeck's, to judge by the file itself.
Recognise = Callable[[Path], bool]


@contextlib.contextmanager
def drafted(path: Path, replace_folder: bool = False) -> Iterator[Path]:
    """Gives a place to write a file or a folder. It becomes `path` unless the block raises.

    The place has a plain path, whatever characters `path` has.
    """
    if path.is_dir() and not replace_folder:
        raise InputError(f"{path} is a folder. Give the name of a file.")
    # Writers choose a format by the suffix.
    name = f"new{path.suffix}" if re.fullmatch(r"\.[A-Za-z0-9]{1,16}", path.suffix) else "new"
    # A link must go on pointing where it did.
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as scratch:
        with paths.plain(Path(scratch)) as place:
            yield place / name
        if path.is_dir():
            path.rename(Path(scratch, "old"))
        Path(scratch, name).replace(path)


def check(path: Path, recognise: Recognise | None = None, folder: bool = False) -> None:
    """Refuses a `path` at which work would be lost. With `folder`, the output is one."""
    if path.is_dir() and not folder:
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if not path.exists() or _is_empty(path):
        return
    real = path.resolve()
    lines = (real.parent / LIST).read_bytes().splitlines() if (real.parent / LIST).exists() else []
    if known := [line for line in lines if line.endswith(_entry("", real))]:
        if _entry(_digest(real), real) in known:
            return
        cause = "has changed since qdeck wrote it"
    elif recognise and recognise(path):
        return
    else:
        cause = "exists, and is not known to be qdeck's own output"
    raise InputError(f"{path} {cause}. Move it away, or choose another name for the output.")


@contextlib.contextmanager
def written(path: Path, recognise: Recognise | None = None, folder: bool = False) -> Iterator[Path]:
    """As `drafted`, for a path that the user chose."""
    check(path, recognise, folder)
    real = path.resolve()
    with drafted(path, folder) as draft:
        yield draft
        # Writing may have taken long.
        check(path, recognise, folder)
        # In a shared folder, such as /tmp, the list may be another user's.
        with contextlib.suppress(PermissionError), (real.parent / LIST).open("ab") as file:
            file.write(_entry(_digest(draft), real) + b"\n")


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else path.is_file() and not path.stat().st_size


def _entry(digest: str, path: Path) -> bytes:
    return f"{digest} {urllib.parse.quote(os.fsencode(path.name))}".encode()


def _digest(path: Path) -> str:
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    entries = sorted(_entry(_digest(each), each) for each in path.glob("*"))
    return hashlib.sha256(b"\n".join(entries)).hexdigest()
