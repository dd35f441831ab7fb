"""A copy of the user's own Python files. A run keeps one, and a sweep trains from one."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import os
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from agents.settings import InputError
from experiments.settings import entry
from experiments.storage.checked_files import read_json, to_json

# In the folder of a run or a sweep, this has a folder for each version of the code.
FOLDER = "code"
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

    def describe(self) -> dict[str, Any]:
        """What `run.json` says of it. `syntax` has digests that ignore comments and layout."""
        modules = self.digests()
        return {
            "file": Path(self.source).name or None,
            "file_sha256": modules.pop(self.source, None),
            "git_commit": self.git_commit,
            "modules": modules,
            "code": self.folder(),
            "syntax": {sha: _syntax(self.texts[name]) for name, sha in self.digests().items()},
        }

    def folder(self) -> str:
        """Other code has another, so a sweep's queued point keeps its own."""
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
        differing = {k for k, old in copies if old.is_file() and old.read_bytes() != self.texts[k]}
        return sorted(differing)

    def _index(self) -> bytes:
        # Other permissions make no other code.
        index = {name: value for name, value in self._asdict().items() if name != "modes"}
        return to_json(index | {"texts": self.digests()}).encode()


def take(
    experiment: str, file: Path | None, source: Path | None, modules: Iterable[str]
) -> Snapshot | None:
    """Of an experiment's `file`, the `modules` that `--env` names, and what they import.

    `source` is the file that calls `Experiment`. Installed libraries are left out, so there may be
    no file at all.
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
            # Git and editors change line endings, which changes no code.
            texts[name] = path.read_bytes().replace(b"\r\n", b"\n")
            own = path.parents[name.count("/")]
            for module in _imports(name, texts[name]):
                waiting += _files(module, [own, *roots])
    if not texts:
        return None
    return Snapshot(
        file.name if file else experiment,
        next((name for name, path in origins.items() if source and path.samefile(source)), ""),
        git_commit(next(iter(origins.values())).parent),
        {name: str(path) for name, path in origins.items()},
        texts,
        {name: _mode(path) for name, path in origins.items()},
    )


def read(folder: Path) -> Snapshot:
    index = read_json(folder / _INDEX)
    index["texts"] = {name: (folder / name).read_bytes() for name in index["texts"]}
    index["modes"] = {name: _mode(folder / name) for name in index["texts"]}
    return Snapshot(*(index[field] for field in Snapshot._fields))


def git_commit(folder: Path) -> str | None:
    """Of the checkout that tracks files in `folder`, with "-dirty" if any have changed."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        git: Any = functools.partial(
            subprocess.run, cwd=folder, capture_output=True, check=True, timeout=10
        )
        git(["git", "ls-files", "--error-unmatch", "."])
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return git(command).stdout.decode().strip()
    return None


def _mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def _syntax(text: bytes) -> str:
    tree = _parsed(text)
    for node in ast.walk(tree):
        has_body = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if has_body and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]


def _parsed(text: bytes) -> ast.Module:
    """A file that is never really imported may be no Python of today."""
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.parse(f"text = {text!r}")


def _files(module: str, roots: Iterable[Path]) -> list[tuple[str, Path]]:
    """The names and paths of what importing `module` runs, in the first root that has any."""
    parts = module.split(".")
    if parts[0] in (*entry.PACKAGES, *sys.stdlib_module_names, "__main__"):
        return []
    stems = ["/".join(parts[: count + 1]) for count in range(len(parts))]
    names = [stem + ending for stem in stems for ending in ("/__init__.py", ".py")]
    for root in (*roots, *_roots_on_path(parts[0])):
        if found := [(name, root / name) for name in names if os.path.isfile(root / name)]:
            return found
    return []


def _roots_on_path(name: str) -> list[Path]:
    """Where a user's package is, if it is found through PYTHONPATH or an editable install."""
    with contextlib.suppress(ValueError):
        if spec := importlib.util.find_spec(name):
            places = map(Path, spec.submodule_search_locations or [spec.origin or ""])
            return [place.parent for place in places if place.name and entry.is_users(place)]
    return []


def _imports(name: str, text: bytes) -> Iterator[str]:
    """What may be modules that the file `name` imports, also later or as an entry point."""
    for node in ast.walk(_parsed(text)):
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
