"""Files that appear whole or not at all."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from agents.settings import InputError


@contextlib.contextmanager
def drafted(path: Path, replace_folder: bool = False) -> Iterator[Path]:
    """Gives a place to write a file or a folder. It becomes `path` unless the block raises."""
    if path.is_dir() and not replace_folder:
        raise InputError(f"{path} is a folder. Give the name of a file.")
    # A link must go on pointing where it did.
    suffix, path = path.suffix, path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as scratch:
        draft = Path(scratch, f"new{suffix}")
        yield draft
        if path.is_dir():
            path.rename(Path(scratch, "old"))
        draft.replace(path)
