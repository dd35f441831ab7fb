"""Small files that are written whole, and whose damage is noticed when they are read."""

import json
import os
import shlex
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from agents.settings import InputError
from experiments.settings.versions import FORMAT_VERSION, refuse_later

CHANGED, MISSING = "does not match its checksum", "is missing"


class Damaged(InputError):
    """A stored file is not as it was written. `problem` goes on from the file's name."""

    def __init__(self, path: Path, problem: str, remedy: str = "Restore it from a backup.") -> None:
        super().__init__(path, problem, remedy)
        self.path, self.problem, self.remedy = path, problem, remedy

    def __str__(self) -> str:
        if self.problem == MISSING:
            return f"{self.path.parent} is damaged: {self.path.name} is missing. {self.remedy}"
        return f"{self.path} is damaged: it {self.problem}. {self.remedy}"


def checksum(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.tmp")


def write_atomically(path: Path, text: str) -> None:
    """Leaves the old file or the new one, whenever the process dies."""
    with draft_of(path).open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft_of(path).replace(path)


def to_json(values: Mapping[str, Any]) -> str:
    """`values` with the format's version and a checksum, which does not depend on the layout."""
    stored = {"format_version": FORMAT_VERSION, **values} | {"format_version": FORMAT_VERSION}
    stored = json.loads(json.dumps(stored))
    return json.dumps(stored | {"checksum": _checksum_of(stored)}, indent=2) + "\n"


def read_json(path: Path) -> dict[str, Any]:
    """What `to_json` was given, and `format_version`. A file of format 1 has no checksum."""
    try:
        stored = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise Damaged(path, MISSING) from None
    except ValueError:
        raise Damaged(path, "is cut short, or is not JSON") from None
    if not isinstance(stored, dict):
        raise Damaged(path, "holds no JSON object")
    refuse_later(path, version := stored.get("format_version", 1))
    has_checksum = version != 1 or "checksum" in stored
    if has_checksum and stored.pop("checksum", "") != _checksum_of(stored):
        raise Damaged(path, CHANGED)
    return stored


def spare_of(path: Path) -> Path:
    return path.with_name(f".{path.name}")


def write_with_spare(path: Path, text: str) -> None:
    """For a file that a run cannot make again. The spare copy also shows that there was one."""
    write_atomically(path, text)
    write_atomically(spare_of(path), text)


def was_written(path: Path) -> bool:
    return path.exists() or spare_of(path).exists()


def read_with_spare(
    path: Path, read: Callable[[Path], dict[str, Any]] = read_json
) -> dict[str, Any]:
    """If the file is damaged and its spare copy is not, the error says how to put that back."""
    try:
        return read(path)
    except Damaged as damage:
        try:
            read(spare_of(path))
        except InputError:
            raise damage from None
        command = shlex.join(["cp", *(str(each.absolute()) for each in (spare_of(path), path))])
        raise Damaged(path, damage.problem, f"Put back the run's spare copy: {command}") from None


def _checksum_of(values: dict[str, Any]) -> str:
    return checksum(json.dumps(values, sort_keys=True).encode())
