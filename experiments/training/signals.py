"""Ctrl-C and SIGTERM, held back until the run can be saved."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Self

from experiments.hardware import hosts


class Interrupted(BaseException):
    """Work that leaves no trace was cut short."""


class StopRequest:
    """While this is entered, `signal` is the one that the run's processes agree on, or 0.

    A signal that comes again is ignored: schedulers and wrappers often send it twice.
    """

    def __init__(self) -> None:
        self.signal = self._received = 0
        self._at_once = False
        self._calls, self._period, self._asked = 0, 1, time.monotonic()

    def __enter__(self) -> Self:
        # Python gives signals to the main thread alone.
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        self._previous = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def poll(self) -> None:
        """Notices a signal. Several processes do so at the same call, about twice a second."""
        self._calls += 1
        if self._calls < self._period and hosts.count() > 1:
            return
        seconds = max(time.monotonic() - self._asked, 1e-6)
        self._period = max(1, min(int(self._calls * 0.5 / seconds), 2 * self._calls))
        self.agree()

    def agree(self) -> None:
        """Notices a signal now."""
        numbers, periods = zip(*hosts.gather([self._received, self._period]), strict=True)
        self.signal, self._period = max(numbers), min(periods)
        self._calls, self._asked = 0, time.monotonic()

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """Within this, a signal raises `Interrupted`."""
        self._at_once = True
        try:
            if self._received:
                raise Interrupted
            yield
        finally:
            self._at_once = False

    def _note(self, number: int, _: object) -> None:
        self._received = number
        if self._at_once:
            self._at_once = False
            raise Interrupted
