"""`stopped.json`, which says why a run ended early. A run that was killed outright has none."""

import contextlib
import signal
from pathlib import Path

from experiments.settings.entry import EXPECTED, Diverged, explain
from experiments.storage import checked_files

FILE = "stopped.json"


def note(run: Path, step: int, reason: BaseException | int) -> None:
    """`reason` is an error, a signal's number, or 0. This raises nothing, which would hide it."""
    with contextlib.suppress(Exception):
        cause, message = _describe(reason)
        text = checked_files.to_json({"step": step, "cause": cause, "message": message})
        checked_files.write_atomically(run / FILE, text)


def clear(run: Path) -> None:
    (run / FILE).unlink(missing_ok=True)


def _describe(reason: BaseException | int) -> tuple[str, str]:
    if isinstance(reason, KeyboardInterrupt):
        reason = signal.SIGINT
    if isinstance(reason, int):
        return (
            "interrupted",
            f"Stopped by {signal.Signals(reason).name if reason else '--stop_at'}.",
        )
    if not isinstance(reason, EXPECTED):
        return "error", f"{type(reason).__name__}: {reason}".removesuffix(": ")
    # Several processes raise the error that they have agreed on, with their own as its cause.
    diverged = isinstance(reason, Diverged) or isinstance(reason.__cause__, Diverged)
    return "diverged" if diverged else "error", explain(reason)
