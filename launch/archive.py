"""What a TPU's workers are sent: qdeck itself, the sweep, and the user's own code."""

import importlib.metadata
import json
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from launch import snapshot
from launch.plan import Plan

FOLDERS = (*snapshot.PACKAGES, snapshot.FOLDER)

_ROOT = Path(__file__).parent.parent
_PROJECT = ("pyproject.toml", "constraints.txt", "README.md")


def pack(sweep: Plan, path: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(path, "w:gz") as archive:
        top = Path(scratch)
        sweep.write(top)
        if all((_ROOT / name).exists() for name in _PROJECT):
            for name in _PROJECT:
                shutil.copy(_ROOT / name, top)
        else:
            (top / "pyproject.toml").write_text(_installed_project())
            (top / "constraints.txt").touch()
        for entry in (*top.iterdir(), *(_ROOT / name for name in snapshot.PACKAGES)):
            archive.add(entry, entry.name, filter=lambda x: None if "__pycache__" in x.name else x)
    return str(path)


def _installed_project() -> str:
    """A wheel has no `pyproject.toml`, but its metadata has what an install needs."""
    needs: dict[str, list[str]] = {}
    for line in importlib.metadata.requires("qdeck") or []:
        requirement, *extra = re.split(r"""(?:;| and) *extra == ["'](.+)["']$""", line)
        needs.setdefault("".join(extra), []).append(requirement)
    return "\n".join(
        [
            "[project]",
            'name = "qdeck"',
            f'version = "{importlib.metadata.version("qdeck")}"',
            f"dependencies = {json.dumps(needs.pop(''))}",
            "[project.optional-dependencies]",
            *(f"{extra} = {json.dumps(each)}" for extra, each in needs.items()),
            "[tool.setuptools.packages.find]",
            f"include = {json.dumps([f'{name}*' for name in snapshot.PACKAGES])}\n",
        ]
    )
