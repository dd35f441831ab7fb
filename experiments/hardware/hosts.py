"""The processes of one run, and how they agree. With one process, each function is trivial.

Every process must make the same calls here in the same order.
"""

import contextlib
import json
import os
import signal
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from agents.settings import InputError
from experiments.hardware import devices
from experiments.settings.commands import ClusterConfig
from experiments.settings.entry import EXPECTED, PEER_LOST, explain

T = TypeVar("T")

# A process that has been silent for so long is dead, and JAX ends the others.
_SILENT_SECONDS = 30


class _Agreed(InputError):
    """Every process has raised this."""


@contextlib.contextmanager
def joined(config: ClusterConfig) -> Iterator[None]:
    """Enter it before any device is used. An error that all processes share is told once."""
    if jax.distributed.is_initialized() or not (config.cluster or config.coordinator):
        yield
        return
    _connect(config)
    try:
        yield
    except _Agreed:
        if is_primary():
            raise
        sys.exit(1)
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGINT)
    except Exception as error:
        if isinstance(error, EXPECTED):
            print(f"Error in process {index()}: {explain(error)}", file=sys.stderr)
        elif "gloo" in str(error).lower():
            print(
                "Error: Another process of this run has stopped. Run the same command to resume "
                "from the last checkpoint.",
                file=sys.stderr,
            )
        else:
            sys.excepthook(type(error), error, error.__traceback__)
        sys.stderr.flush()
        # A normal exit would wait for the others, which are waiting for this one.
        os._exit(PEER_LOST)


def is_shared(error: BaseException) -> bool:
    """Whether every process has raised it."""
    return count() == 1 or isinstance(error, _Agreed)


def index() -> int:
    return jax.process_index() if jax.distributed.is_initialized() else 0


def count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def share() -> tuple[int, int]:
    return index(), count()


def is_primary() -> bool:
    """Whether this is the process that writes what the run has one of, such as its metrics."""
    return index() == 0


def gather(value: Any) -> list[Any]:
    """Each process's `value`, which JSON can hold. It returns when all have given theirs."""
    if count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    # Each length is compiled afresh, so there are few.
    padded = np.frombuffer(text.ljust(max(64, 1 << longest.bit_length())), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for every process to end the block. If it fails in one, it fails in all.

    Within it, no process may wait for another.
    """
    if count() == 1:
        yield
        return
    problem = ""
    cause: Exception | None = None
    try:
        yield
    except EXPECTED as error:
        problem, cause = explain(error), error
    except Exception as error:
        traceback.print_exc()
        problem, cause = f"Process {index()} raised {error!r}.", error
    if first := next(filter(None, gather(problem)), ""):
        raise _Agreed(first) from cause


def once(function: Callable[[], T]) -> T:
    """Calls `function` in the primary process, and gives its result to all."""
    with together():
        result = function() if is_primary() else None
    return gather(result)[0]


def check_same(settings: dict[str, Any]) -> None:
    everyone = gather(settings)
    # JSON has made lists of its tuples.
    settings = everyone[index()]
    with together():
        for name in sorted(settings.keys() | everyone[0].keys()):
            if (here := settings.get(name)) != (there := everyone[0].get(name)):
                raise InputError(
                    f"--{name} is {there} in process 0 and {here} in process {index()}. "
                    "Give every process the same settings."
                )


def check_shared(folder: Path) -> None:
    if count() == 1:
        return

    def leave_token() -> str:
        # No network file system can have cached the absence of a new name.
        (folder / (name := f".{uuid.uuid4().hex}")).touch()
        return name

    token = folder / once(leave_token)
    try:
        with together():
            folder.mkdir(parents=True, exist_ok=True)
            if not token.exists():
                raise InputError(
                    f"{folder} is not the same folder in process {index()} as in process 0. Give a "
                    "--workdir that all share: a network file system, or a mounted bucket."
                )
    finally:
        if is_primary():
            token.unlink()


def _connect(config: ClusterConfig) -> None:
    if devices.have_started():
        raise InputError(
            "Your code uses JAX as it is imported, and the processes of a run must find each other "
            "before that. Start each one as python -m launch.train FILE.py FLAGS."
        )
    # That service would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    # By default a CPU waits 30 minutes for the others, and an evaluation may take longer.
    patience = f"--xla_cpu_collective_timeout_seconds={7 * 24 * 3600}"
    os.environ["XLA_FLAGS"] = f"{patience} {os.environ.get('XLA_FLAGS', '')}"
    place: dict[str, Any] = {}
    if config.coordinator:
        local = config.coordinator.startswith(("127.", "localhost:"))
        place = {
            "coordinator_address": config.coordinator,
            "coordinator_bind_address": config.coordinator if local else None,
            "num_processes": config.num_processes,
            "process_id": config.process_id,
            "cluster_detection_method": "deactivate",
        }
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_SILENT_SECONDS, **place)
    except ValueError as error:
        raise InputError(
            "--cluster found no Slurm job, MPI job or TPU pod. Give --coordinator=HOST:PORT, "
            "--num_processes and --process_id in its place."
        ) from error
