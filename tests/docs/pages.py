"""Finds the code in the README and the manual."""

import json
import re
import textwrap
from pathlib import Path
from typing import NamedTuple

from tests.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = ("agents", "envs", "experiments", "launch")
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)


class Block(NamedTuple):
    """`line` is that of its first line in the page, from 1."""

    line: int
    text: str


def blocks(page: Path, *languages: str) -> list[Block]:
    text = page.read_text(encoding="utf-8")
    return [
        Block(text.count("\n", 0, found.start(2)) + 1, textwrap.dedent(found[2]))
        for found in _FENCED.finditer(text)
        if found[1] in languages
    ]


def inline(page: Path) -> list[str]:
    """What the prose has between backticks."""
    return re.findall(r"`([^`]+)`", _FENCED.sub("", page.read_text(encoding="utf-8")))


def example_code(path: Path) -> str:
    """That of a .py file, or of a notebook's cells."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".py":
        return text
    cells = json.loads(text)["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
