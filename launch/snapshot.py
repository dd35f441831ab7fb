"""A copy of the user's own Python files, so that an edit changes no point that has yet to start."""

import ast
import hashlib
import importlib.machinery
import importlib.util
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from agents.settings import InputError
from experiments.recipes import catalog
from experiments.runtime import descriptions
from experiments.runtime.checked_files import read_json, to_json
from experiments.runtime.program import Program

# In a sweep's folder, this has a folder for each version of the code.
FOLDER = "code"
PACKAGES = ("agents", "envs", "experiments", "launch")
_INDEX = "index.json"


class Snapshot(NamedTuple):
    """A file's name is its module's, as `nets/torso.py`.

    Attributes:
        experiment: The name of the experiment's file, or that of a built-in command.
        source: The name of the file that calls `Experiment`, if it is among these.
        origins: The path that each file was copied from.
        modes: The permissions of each file, which its copy has too.
    """

    experiment: str
    source: str
    git_commit: str | None
    origins: dict[str, str]
    texts: dict[str, bytes]
    modes: dict[str, int]

    def digests(self) -> dict[str, str]:
        return {name: hashlib.sha256(text).hexdigest() for name, text in self.texts.items()}

    def folder(self) -> str:
        """Within a sweep's. Other code has another, so a queued point keeps its own."""
        return f"{FOLDER}/{hashlib.sha256(self._index()).hexdigest()[:12]}"

    def write(self, root: Path) -> None:
        for name, text in (self.texts | {_INDEX: self._index()}).items():
            path = root / self.folder() / name
            if not path.is_file() or path.read_bytes() != text:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                # A private file must not be readable even for a moment.
                path.touch(0o600 if name in self.modes else 0o666)
                path.write_bytes(text)
            if name in self.modes and _mode(path) != self.modes[name]:
                path.chmod(self.modes[name])

    def changed(self, root: Path) -> list[str]:
        """The files that an earlier launch in `root` had in another version."""
        copies = ((name, each / name) for each in root.glob(f"{FOLDER}/*") for name in self.texts)
        return sorted(
            {k for k, old in copies if old.is_file() and old.read_bytes() != self.texts[k]}
        )

    def _index(self) -> bytes:
        # Other permissions make no other code.
        index = {name: value for name, value in self._asdict().items() if name != "modes"}
        return to_json(index | {"texts": self.digests()}).encode()


def take(program: Program, file: Path | None, modules: Iterable[str]) -> Snapshot | None:
    """Of an experiment's `file`, the `modules` that `--env` names, and what they import.

    Only files beside those or in the working directory count. There may be none.
    """
    waiting, roots = [], [Path.cwd()]
    if file:
        waiting.append((file.name, file))
        roots.insert(0, file.parent)
    for module in sorted(modules):
        if module.endswith(".py"):
            path = Path(module).expanduser().resolve()
            waiting.append((path.name, path))
            roots.insert(0, path.parent)
        else:
            waiting += _files(module, roots)
    origins: dict[str, Path] = {}
    texts = {}
    while waiting:
        name, path = waiting.pop(0)
        if not origins.setdefault(name, path).samefile(path):
            raise InputError(f"{origins[name]} and {path} would be one module. Rename one of them.")
        if name not in texts:
            texts[name] = path.read_bytes().replace(b"\r\n", b"\n")
            own = path.parents[name.count("/")]
            for module in _imports(name, texts[name]):
                waiting += _files(module, [own, *roots])
    if not texts:
        return None
    source = program.source and program.source.path.resolve()
    return Snapshot(
        file.name if file else program.name,
        next((name for name, path in origins.items() if path.resolve() == source), ""),
        descriptions.git_commit(next(iter(origins.values())).parent),
        {name: str(path) for name, path in origins.items()},
        texts,
        {name: _mode(path) for name, path in origins.items()},
    )


def read(folder: Path) -> Snapshot:
    index = read_json(folder / _INDEX)
    index["texts"] = {name: (folder / name).read_bytes() for name in index["texts"]}
    index["modes"] = {name: _mode(folder / name) for name in index["texts"]}
    return Snapshot(*(index[field] for field in Snapshot._fields))


def load(folder: Path) -> Program:
    """From now on, this process imports the copies in `folder` in place of the user's files."""
    snapshot, folder = read(folder), folder.absolute()
    origins, digests, name = snapshot.origins, snapshot.digests(), snapshot.experiment
    sys.meta_path.insert(0, _Finder(folder, origins))
    if name in origins:
        program = catalog.load_file(Path(origins[name]), folder / name)
    else:
        program = catalog.find(name)
    if source := snapshot.source:
        program.source = descriptions.Source(Path(origins[source]), digests.pop(source))
    descriptions.launched_with.update(git_commit=snapshot.git_commit, modules=digests)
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
                return importlib.util.spec_from_file_location(
                    module, self.origins[name], loader=loader
                )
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


def _mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def _files(module: str, roots: Iterable[Path]) -> list[tuple[str, Path]]:
    """The names and paths of what importing `module` runs, in the first root that has any."""
    parts = module.split(".")
    if parts[0] in (*PACKAGES, *sys.stdlib_module_names):
        return []
    stems = ["/".join(parts[: count + 1]) for count in range(len(parts))]
    names = [stem + ending for stem in stems for ending in ("/__init__.py", ".py")]
    for root in roots:
        if found := [(name, root / name) for name in names if os.path.isfile(root / name)]:
            return found
    return []


def _imports(name: str, text: bytes) -> Iterator[str]:
    """What may be modules that the file `name` imports, also later or as an entry point."""
    for node in ast.walk(ast.parse(text, name)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = name.split("/")[: -node.level] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*package, node.module, alias.name]))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            module, _, attribute = node.value.partition(":")
            if all(part.isidentifier() for part in (*module.split("."), attribute)):
                yield module
