"""Shares a large report's reading and drawing between processes."""

import contextlib
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

# As the built-in `map`.
Map = Callable[..., Iterator[Any]]

# Each process takes over 100 MB, and a second to start.
_PROCESSES, _FEWEST_RUNS = 2, 25


@contextlib.contextmanager
def mapper(runs: int, allowed: bool) -> Iterator[Map]:
    """Each process imports the main script, so only a command that is that script allows them."""
    if not allowed or os.cpu_count() == 1 or runs < _FEWEST_RUNS:
        yield map
        return
    pool = ProcessPoolExecutor(_PROCESSES, multiprocessing.get_context("spawn"), _prepare)
    _collect_rarely()
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare() -> None:
    # Ctrl-C is for the first process, which then stops the others.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _collect_rarely()


def _collect_rarely() -> None:
    """Collecting garbage would otherwise take a fifth of the time."""
    gc.freeze()
    gc.set_threshold(20_000)


def _end_with_parent() -> None:
    """A pool's processes would wait for ever once the first is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
