"""Why a run has no summary."""

import contextlib
from pathlib import Path
from typing import Any

from experiments.runtime import checked_files, stopping, stored_config, sweeps
from experiments.runtime.run_folder import RunFolder

# The states of runs that ended by a fault, and so may hide a method's worst scores.
FAILURES = ("diverged", "failed", "killed")


def of_unstarted(run: Path) -> tuple[str, str]:
    """The state of a sweep's point that has stored no settings, and a note on it."""
    return _from_log(run) or ("unfinished", "It has not started.")


def of_started(run: Path, logged: int) -> tuple[str, str]:
    """The state of a run whose metrics end at step `logged`, and a note on it."""
    if _is_running(run):
        return "unfinished", f"It is running, and has reached step {logged:,}."
    if (run / stopping.FILE).exists():
        stop = checked_files.read_json(run / stopping.FILE)
        if stop["cause"] == "interrupted":
            return "unfinished", f"It was interrupted at step {stop['step']:,}."
        state = "diverged" if stop["cause"] == "diverged" else "failed"
        # The message of a run that diverged gives the step too.
        message = stop["message"].replace(f" at step {stop['step']}.", ".")
        return state, f"Stopped at step {stop['step']:,}. {message}"
    if ending := _from_log(run):
        return ending[0], f"After step {logged:,}: {ending[1]}"
    # Format 1 recorded no ending, not even an interrupt.
    if stored_config.version(run / "config.yaml") == 1:
        return "unfinished", f"It has reached step {logged:,}."
    return "killed", (
        f"It ended after step {logged:,} and left no cause, as when memory or a job's time runs "
        "out. A copy of a running run looks the same."
    )


def has_diverged(last: dict[str, Any], member: int) -> bool:
    """A member that diverges logs nothing more, while the others go on."""
    return "seeds" in last and all(each[member] is None for each in last["seeds"].values())


def _from_log(run: Path) -> tuple[str, str] | None:
    if not (cause := sweeps.failure(run)):
        return None
    if "not finite at step" in cause:
        return "diverged", cause
    return "killed" if cause.startswith("killed by signal") else "failed", cause


def _is_running(run: Path) -> bool:
    # Reading must not add a lock file, and cannot take the lock in a read-only folder.
    with contextlib.suppress(OSError):
        return (run / ".lock").exists() and RunFolder(run).in_use()
    return False
