"""What a TPU's workers are sent: what qdeck's wheel holds, the sweep, and the user's own code."""

import glob
import importlib.metadata
import json
import os
import re
import tarfile
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

from experiments.settings import entry
from experiments.storage import sources, sweeps
from launch.plan import Plan

FOLDERS = (*entry.PACKAGES, sources.FOLDER)

_ROOT = Path(__file__).parent.parent
_PROJECT = ("pyproject.toml", "constraints.txt", "README.md")
# A folder with one of these holds a run, a sweep or a virtual environment, and no source.
_NO_SOURCE = {".config.yaml", "metrics.jsonl", sweeps.FILE, "pyvenv.cfg"}


def pack(sweep: Plan, path: Path) -> str:
    # It may hold private files, and scp gives its copy the same mode.
    path.touch(0o600)
    with (
        tempfile.TemporaryDirectory() as scratch,
        tarfile.open(path, "w:gz", dereference=True) as archive,
    ):
        top = Path(scratch)
        sweep.write(top)
        if all((_ROOT / name).exists() for name in _PROJECT):
            files = [*_modules(), *_declared_data(), *map(Path, _PROJECT)]
        else:
            files = [*_modules(), *_installed_data()]
            (top / "pyproject.toml").write_text(_installed_project())
            (top / "constraints.txt").touch()
        for file in top.iterdir():
            archive.add(file, file.name)
        for name in sorted({each for file in files for each in (file, *file.parents[:-1])}):
            archive.add(_ROOT / name, name, recursive=False)
    return str(path)


def _modules() -> Iterator[Path]:
    """The files of the packages that can be imported."""
    for package in entry.PACKAGES:
        for top, below, names in os.walk(_ROOT / package):
            if "__init__.py" not in names and _NO_SOURCE.intersection(names):
                below.clear()
                continue
            below[:] = filter(str.isidentifier, below)
            for path in (Path(top, name) for name in names):
                if path.suffix == ".py" and path.stem.isidentifier() and path.is_file():
                    yield path.relative_to(_ROOT)


def _declared_data() -> Iterator[Path]:
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    for package, patterns in project["tool"]["setuptools"]["package-data"].items():
        for pattern in patterns:
            yield from map(
                Path, glob.glob(f"{package.replace('.', '/')}/{pattern}", root_dir=_ROOT)
            )


def _installed_data() -> list[Path]:
    files = map(Path, importlib.metadata.files("qdeck") or [])
    return [x for x in files if x.parts[0] in entry.PACKAGES and x.suffix not in (".py", ".pyc")]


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
            f"include = {json.dumps([f'{name}*' for name in entry.PACKAGES])}\n",
        ]
    )
