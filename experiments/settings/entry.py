"""What every command does around its own work."""

import contextlib
import gc
import logging
import re
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from agents.settings import Config, InputError

PACKAGES = ("agents", "envs", "experiments", "launch")
# The exit status of a process whose run has lost one of its processes, perhaps this one.
PEER_LOST = 3


class RunError(RuntimeError):
    """A run cannot go on. Its last checkpoint is intact."""


class Diverged(RunError):
    """The loss or the parameters are not finite."""


# What a user can mend.
EXPECTED = (InputError, RunError, OSError)


def run(main: Callable[[Sequence[str]], object]) -> None:
    """Calls `main` with the command line. What a user can mend ends with no traceback."""
    handler = logging.StreamHandler()
    for package in ("envs", "experiments"):
        logger = logging.getLogger(package)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    # Orbax logs a traceback of each error that it then raises.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    # Tracing makes so many objects that Python's usual collections take a quarter of its time.
    gc.set_threshold(50_000)
    sys.unraisablehook = _report_unraisable
    try:
        main(sys.argv[1:])
    except EXPECTED as error:
        if isinstance(error, OSError) and is_from_users_code(error):
            raise
        sys.exit(f"Error: {explain(error)}")
    except KeyboardInterrupt:
        sys.exit(130)


def explain(error: Exception) -> str:
    if not isinstance(error, OSError):
        return as_flags(str(error))
    subject = f"{error.filename}: " if error.filename else ""
    return f"{subject}{error.strerror or error}."


def as_flags(text: str) -> str:
    """A message or a help text, with each setting in it as a command line has it.

    >>> import agents.dqn
    >>> as_flags("`c51=1` is too few. Set `huber=False`, or `discount`. Rename `x`.")
    '--c51=1 is too few. Set --nohuber, or --discount. Rename `x`.'
    """
    kinds = [Config]
    for kind in kinds:
        kinds += kind.__subclasses__()
    known = {name for kind in kinds for name in kind.__dataclass_fields__}

    def flag(found: re.Match[str]) -> str:
        name, value = found.groups("")
        if name not in known:
            return found[0]
        return f"--no{name}" if value == "=False" else f"--{name}{value}"

    return re.sub(r"`(\w+)(=[^`]*)?`", flag, text)


@contextlib.contextmanager
def naming_flags() -> Iterator[None]:
    """For code that is given flags from Python too."""
    try:
        yield
    except InputError as error:
        error.args = (as_flags(str(error)), *error.args[1:])
        raise


def is_users(path: Path) -> bool:
    """Whether it belongs neither to qdeck nor to a library."""
    known = [Path(__file__).parents[2] / package for package in PACKAGES]
    known += map(Path, (sysconfig.get_path("stdlib"), site.getusersitepackages()))
    return not any(map(path.is_relative_to, (*known, *map(Path, site.getsitepackages()))))


def is_from_users_code(error: Exception) -> bool:
    files = (Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__))
    return any(file.is_file() and is_users(file) for file in files)


def _report_unraisable(event: Any) -> None:
    # After a failed save, each of Orbax's other writes calls back into the loop that it has closed.
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)
