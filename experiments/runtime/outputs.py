"""Files that appear whole or not at all."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from agents.settings import InputError
from experiments.runtime import paths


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
