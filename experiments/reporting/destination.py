"""Puts a report's files in the place of an earlier report's, and of nothing else."""

import contextlib
import re
import shutil
import tempfile
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path

from agents.settings import InputError
from experiments.storage import outputs

FIGURES = "-figures"
_FIGURE = re.compile(r"(protocol|search)\d+-[\w-]+\.(svg|pdf)")
# Longer than a report takes to write its files.
_WRITING_SECONDS = 600


def beside(page: Path, ending: str) -> Path:
    return page.with_name(f"{page.stem}{ending}")


@contextlib.contextmanager
def drafted(page: Path, endings: Iterable[str]) -> Iterator[Path]:
    """Gives a place for the page. What the block writes there and beside it then moves to `page`.

    The figures of an earlier report that this one does not have are removed.
    """
    if (folder := beside(page, FIGURES)).exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, where the figures go. Choose another --output.")
    figures = {path for path in folder.glob("*") if _FIGURE.fullmatch(path.name)}
    recognise = _written_with(page).__contains__
    for path in (page, *(beside(page, ending) for ending in endings), *sorted(figures)):
        outputs.check(path, recognise)
    page.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=page.parent, prefix=".draft-") as scratch:
        yield Path(scratch, page.name)
        new = {page.parent / x.relative_to(scratch): x for x in Path(scratch).rglob("*")}
        for path in sorted(path for path in new if new[path].is_file()):
            with outputs.written(path, recognise) as draft:
                shutil.move(new[path], draft)
    for path in figures - new.keys():
        outputs.check(path, recognise)
        path.unlink()


def _written_with(page: Path) -> set[Path]:
    """A report's page, and the files that it links to and that were last changed just before it."""
    text = page.read_text("utf-8", "replace") if page.is_file() else ""
    if "<title>qdeck report</title>" not in text or not text.rstrip().endswith("</html>"):
        return set()
    linked = (page.parent / urllib.parse.unquote(x) for x in re.findall(r'href="\./(.*?)"', text))
    end = page.stat().st_mtime
    found = {x for x in linked if x.is_file() and 0 <= end - x.stat().st_mtime < _WRITING_SECONDS}
    return found and found | {page}
