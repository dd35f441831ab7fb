"""Ctrl-C and SIGTERM, held back until the run can be saved."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Self


class Interrupted(BaseException):
    """Work that leaves no trace was cut short."""


class StopRequest:
    """While this is entered, `signal` is the one received, or 0.

    A signal that comes again is ignored: schedulers and wrappers often send it twice.
    """

    def __init__(self) -> None:
        self.signal = 0
        self._at_once = False

    def __enter__(self) -> Self:
        self._previous = {n: signal.signal(n, self._note) for n in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """Within this, a signal raises `Interrupted`."""
        self._at_once = True
        try:
            if self.signal:
                raise Interrupted
            yield
        finally:
            self._at_once = False

    def _note(self, number: int, _: object) -> None:
        self.signal = number
        if self._at_once:
            self._at_once = False
            raise Interrupted
