"""Starting, watching and stopping the processes that a launcher runs on this machine."""

import collections
import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from agents.settings import InputError
from experiments.hardware.gpus import find as find_gpus

POLL_SECONDS = 0.1
# JAX's own default for the part of a GPU's memory that one process takes.
_GPU_MEMORY = 0.75
# JAX has two names for that setting, and refuses to start if both are set.
_FRACTION, _OTHER_FRACTION = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def places(count: int, gpus: str, flag: str, jobs: int | None = None) -> list[list[str]]:
    """For each of `count` processes, the words before its command that give it its own share.

    That is a block of the cores, a block of `gpus`, and a share of their memory and of the host's.
    With more processes than cores, they share. `jobs` is the most that run at once, if fewer.
    """
    common = ["env", f"QDECK_JOBS_ON_HOST={min(count, jobs or count)}"]
    # If the launcher is killed, its children are told to save and stop. RHEL 8 lacks the option.
    orphans = ["setpriv", "--pdeathsig", "TERM"]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        subprocess.run([*orphans, "true"], capture_output=True, check=True)
        common += orphans
    prefixes = [list(common) for _ in range(count)]
    if count > 1 and shutil.which("taskset"):
        for prefix, own in zip(prefixes, _blocks(_cores(), count), strict=True):
            prefix += ["taskset", "-c", ",".join(own)]
    if cards := find_gpus(gpus):
        for prefix, variables in zip(prefixes, _gpu_variables(cards, count, flag), strict=True):
            prefix += ["env", *variables]
    elif gpus.strip():
        prefixes = [[*prefix, "env", "JAX_PLATFORMS=cpu"] for prefix in prefixes]
    return prefixes


@contextlib.contextmanager
def signals() -> Iterator[list[int]]:
    """A list to which Ctrl-C, SIGTERM and a hang-up are added, in place of ending this process."""
    received: list[int] = []
    # Under nohup a hang-up stays ignored.
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, *hang_up)
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def exit_status(returncode: int) -> int:
    """As a shell gives it: 128 plus the number of a signal."""
    return 128 - returncode if returncode < 0 else returncode


def _gpu_variables(cards: Sequence[str], count: int, flag: str) -> Iterator[list[str]]:
    """Each process's GPUs, with a limit on its memory there if it shares one."""
    if count > len(cards):
        raise InputError(
            f"--{flag}={count} is more than the {len(cards)} GPUs. Lower it, or change --gpus."
        )
    blocks = _blocks(cards, count)
    users = collections.Counter(card for own in blocks for card in own)
    for own in blocks:
        if len(set(own)) < len(own):
            raise InputError(
                f"--{flag}={count} gives one process the GPUs {','.join(own)}, with one of them "
                "twice. Raise it, or change --gpus."
            )
        variables = [f"CUDA_VISIBLE_DEVICES={','.join(own)}"]
        if (sharers := max(users[card] for card in own)) > 1:
            if not (os.environ.get(_FRACTION) or os.environ.get(_OTHER_FRACTION)):
                variables.append(f"{_FRACTION}={_GPU_MEMORY / sharers:.4g}")
            if not os.environ.get(_PREALLOCATE):
                variables.append(f"{_PREALLOCATE}=false")
        yield variables


def _cores() -> list[str]:
    """Those that this process may use, with the threads of one physical core side by side."""

    def siblings(core: int) -> str:
        mask = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings")
        return mask.read_text() if mask.exists() else ""

    return [str(core) for core in sorted(sorted(os.sched_getaffinity(0)), key=siblings)]


def _blocks(items: Sequence[str], count: int) -> list[Sequence[str]]:
    size = max(1, len(items) // count)
    starts = (index * size % len(items) for index in range(count))
    return [items[start : start + size] for start in starts]
