"""The TPU backend's eyes on a worker: prints the status of a sweep's points as JSON.

With --begin, it first checks the sweep that was shipped with the code, and stores it in the folder.
"""

import json
import re
import signal
from collections.abc import Sequence
from pathlib import Path

from experiments.runtime import entry, sweeps
from experiments.runtime.sweeps import Status
from launch import local, plan

# Each attempt at a point begins its log with this line.
START_LINE = "Started on worker {}. Workers in this run: {}"
# JAX aborts a process when another has stopped answering.
_ABORTED = 128 + signal.SIGABRT
_PEER_LOST = "Another process of this run has stopped"


def main(argv: Sequence[str]) -> None:
    root = Path(argv[-1])
    if "--begin" in argv:
        sweep = sweeps.read(Path.cwd())
        plan.check_folders(sweep, root)
        sweep.write(root)
    statuses = local.survey(sweeps.read(root), root)
    for name, status in statuses.items():
        if status.state not in ("finished", "running") and (cause := failure(root / name)):
            statuses[name] = Status("failed", cause)
    print(json.dumps(statuses))


def log_name(worker: int | str) -> str:
    """That of one worker of a run over a pod."""
    return f"log-{worker}.txt" if worker else sweeps.LOG


def failure(run: Path) -> str:
    """Why the last attempt at a run failed, if it did, from the logs of all its workers.

    Any of them may hold the cause: on a TPU, JAX's process 0 need not be worker 0. A worker that
    only followed another is named if no other is.
    """
    counts = re.findall(START_LINE.format(r"\d+", r"(\d+)"), _text(run / sweeps.LOG))
    # An earlier attempt may have left the logs of more workers.
    workers = int(counts[-1]) if counts else 1 + len(list(run.glob(log_name("*"))))
    follower = ""
    for name in map(log_name, range(workers)):
        cause, its_own = _ending(_text(run / name))
        if cause and workers > 1:
            cause += f" ({name})"
        if its_own:
            return cause
        follower = follower or cause
    return follower


def _ending(log: str) -> tuple[str, bool]:
    """What a log's last attempt failed with, and whether the fault began in that process."""
    attempt: str = re.split(START_LINE.format(r"\d+", r"\d+"), log)[-1]
    *before, last = ["", *attempt.splitlines()]
    ended = re.fullmatch(sweeps.EXIT_LINE.format(r"(\d+)"), last)
    if not ended or (status := int(ended[1])) in (0, *sweeps.STOPPED):
        return "", False
    if status > 128:
        return f"killed by signal {status - 128}", status != _ABORTED
    if errors := [line for line in before[-4:] if line.startswith("Error")]:
        return errors[-1], _PEER_LOST not in errors[-1]
    return before[-1] or last, "Traceback" in attempt


def _text(log: Path) -> str:
    return log.read_text(errors="replace") if log.exists() else ""


if __name__ == "__main__":
    entry.run(main)
