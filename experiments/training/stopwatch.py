"""Where the time goes, for `--profile` and `--trace`."""

import collections
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax

T = TypeVar("T")

_TRACE_SECONDS = 2

_compilations = 0


def _count(event: str, duration_secs: float, **_: Any) -> None:
    global _compilations
    _compilations += event.startswith("/jax/core/compile/")


jax.monitoring.register_event_duration_secs_listener(_count)


def compilations() -> int:
    """A number that grows whenever JAX traces or compiles."""
    return _compilations


class Stopwatch:
    def __init__(self, enabled: bool = False, waits: bool = True) -> None:
        """Unless it `waits`, it sees only how long each call keeps the host."""
        self.enabled, self._waits = enabled, waits
        self.seconds: dict[str, float] = collections.defaultdict(float)

    def time(self, part: str, function: Callable[..., T], *arguments: Any) -> T:
        """Calls `function`. When enabled, waits for its result and adds the time to `part`."""
        if not self.enabled:
            return function(*arguments)
        start, before = time.perf_counter(), compilations()
        result = function(*arguments)
        if self._waits:
            jax.block_until_ready(result)
        compiled = compilations() != before and part not in ("saving", "evaluation")
        self.seconds["compilation" if compiled else part] += time.perf_counter() - start
        return result

    def table(self) -> str:
        total = sum(self.seconds.values())
        ranked = sorted(self.seconds.items(), key=lambda item: -item[1])
        return "\n".join(f"{part:<12}{s:9.2f} s{s / total:7.1%}" for part, s in ranked)


class Trace:
    """A JAX trace of the two seconds after the first `tick`. With no folder, it does nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._until = folder, math.inf

    def tick(self) -> None:
        if self._folder:
            jax.profiler.start_trace(self._folder)
            self._folder, self._until = None, time.perf_counter() + _TRACE_SECONDS
        elif time.perf_counter() > self._until:
            self.close()

    def close(self) -> None:
        if self._until < math.inf:
            self._until = math.inf
            jax.profiler.stop_trace()
