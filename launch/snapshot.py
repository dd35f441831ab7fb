"""Runs a copy of the user's Python files, so that an edit changes no point that is yet to start."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from typing import Any, NamedTuple

from experiments.recipes import catalog
from experiments.storage import sources
from experiments.training.program import Program


def load(folder: Path) -> Program:
    """From now on, this process imports the copies in `folder` in place of the user's files."""
    snapshot, folder = sources.read(folder), folder.absolute()
    origins, name = snapshot.origins, snapshot.experiment
    sys.meta_path.insert(0, _Finder(folder, origins))
    if name in origins:
        program = catalog.load_file(Path(origins[name]), folder / name)
    else:
        program = catalog.find(name)
    program.snapshot = snapshot
    return program


class _Finder(NamedTuple):
    """A module's `__file__` stays the user's own, so that it finds the data files beside it."""

    folder: Path
    origins: dict[str, str]

    def find_spec(self, module: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        stem = module.replace(".", "/")
        for name in (f"{stem}/__init__.py", f"{stem}.py"):
            if name in self.origins:
                loader = _Loader(module, str(self.folder / name))
                origin = self.origins[name]
                return importlib.util.spec_from_file_location(module, origin, loader=loader)
        for name, origin in self.origins.items():
            # A package needs no __init__.py.
            if name.startswith(f"{stem}/"):
                spec = importlib.machinery.ModuleSpec(module, None)
                spec.submodule_search_locations = [origin.removesuffix(name[len(stem) :])]
                return spec
        return None


class _Loader(importlib.machinery.SourceFileLoader):
    def get_code(self, module: str) -> Any:
        """With no cached bytecode, which would not have been compared with the user's file."""
        return self.source_to_code(self.get_data(self.path), self.path)
