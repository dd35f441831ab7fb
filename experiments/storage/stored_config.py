"""A run's `config.yaml`. Its checksum is in a comment, so an edited copy is an ordinary file."""

import re
import shlex
from pathlib import Path
from typing import Any

from agents.settings import InputError
from experiments.settings.yaml_files import read_yaml
from experiments.storage import checked_files, migrations
from experiments.storage.checked_files import MISSING, Damaged

# It is the first line, which a file that is cut short keeps.
_HEADER = "# checksum {}. To change a setting, give a flag or edit a copy of this file."


def write(path: Path, text: str) -> None:
    header = _HEADER.format(_checksum(text.encode().splitlines()))
    checked_files.write_with_spare(path, f"{header}\n{text}")


def read(path: Path) -> dict[str, Any]:
    """The settings, by the names of their flags. Raises `Damaged` unless all are there."""
    return checked_files.read_with_spare(path, _read)


def version(path: Path) -> int | None:
    found = re.search(rb"^format_version: *(\d{1,9})\s*$", path.read_bytes(), re.MULTILINE)
    return int(found[1]) if found else None


def remedy(path: Path) -> str:
    """For a file without a spare copy."""
    return (
        "Restore it from a backup, or write it again by adding this to the command that began the "
        f"run: --show_config > {shlex.quote(str(path.absolute()))}\nChoose another --workdir for "
        "a new run."
    )


def _read(path: Path) -> dict[str, Any]:
    def damaged(problem: str) -> Damaged:
        return Damaged(path, problem, remedy(path))

    if not path.is_file():
        raise damaged(MISSING)
    data = path.read_bytes()
    header, *lines = data.splitlines() or [b""]
    if header.startswith(b"# checksum") and header != _HEADER.format(_checksum(lines)).encode():
        raise damaged("was cut or edited, and does not match its checksum")
    try:
        values = read_yaml(path)
    except InputError as error:
        raise damaged("is cut short, or is not YAML") from error
    for name in ("experiment", "preset"):
        if name not in values:
            raise damaged(f"is cut short, and has no {name}")
    if version(path) == 1 and (problem := migrations.cut_short(values, data)):
        raise damaged(problem)
    return migrations.renamed(values)


def _checksum(lines: list[bytes]) -> str:
    return checked_files.checksum(b"\n".join(lines))
