"""Paths for libraries that read more into a path than a name.

Orbax, TensorStore and TensorFlow take `[`, `*`, `\\` and a few names for patterns, separators or
URLs, and may then write elsewhere with no error. They are given a link with a plain name.
"""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

# etils takes a path under /gs, /s3, /az or /hf for a bucket. TensorStore reserves `.__lock`.
_PLAIN = re.compile(r"(?!/(gs|s3|az|hf)/)(?!.*\.__lock)[\w/.,=+-]+", re.ASCII)


def is_plain(path: Path | str) -> bool:
    return bool(_PLAIN.fullmatch(str(path)))


def scratch() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder with a plain path."""
    usual = tempfile.gettempdir()
    return tempfile.TemporaryDirectory(prefix="qdeck-", dir=usual if is_plain(usual) else "/tmp")


@contextlib.contextmanager
def plain(folder: Path) -> Iterator[Path]:
    """An absolute path to `folder` that any library takes literally."""
    folder = folder.resolve()
    if is_plain(folder):
        yield folder
        return
    with scratch() as links:
        link = Path(links, "folder")
        link.symlink_to(folder, target_is_directory=True)
        yield link
