"""Imports the module of a user's that registers an environment."""

import importlib
import importlib.util
import sys
from pathlib import Path

from agents.settings import InputError


def import_for_env(module: str, prefix: str) -> None:
    """`module` is a name or a .py file, from an `--env` that begins with `prefix`."""
    is_file = module.endswith(".py")
    path = Path(module).expanduser().resolve()
    if is_file and not path.is_file():
        raise InputError(f"--env names the file {module}, and there is no {path}. Check the path.")
    name, folder = (path.stem, path.parent) if is_file else (module, Path.cwd())
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    if name not in sys.modules:
        importlib.invalidate_caches()
    if is_file:
        _check_file_is_found(name, path)
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise InputError(
                f"--env names the module {module}, which is neither installed nor in {folder}. "
                f"Install it, or give its file: --env={prefix}PATH.py:ID."
            ) from error
        raise InputError(
            f"{module} does not import: {error}. Install that package, or fix the import."
        ) from error


def _check_file_is_found(name: str, path: Path) -> None:
    """The file is imported under its own name, since an entry point may refer to it by that."""
    found = None if "." in name else importlib.util.find_spec(name)
    if not (found and found.origin and Path(found.origin).resolve() == path):
        other = f"that name means {found.origin}" if found else "that is no name for a module"
        raise InputError(f"{path} cannot be imported as {name}: {other}. Rename the file.")
