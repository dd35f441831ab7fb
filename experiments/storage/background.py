"""Saves that go on while a run of one process trains.

A thread does the writing. The replay is donated at every step, so only the training thread may read
it: it hands over one segment at a time, between two steps.
"""

import collections
import contextlib
from concurrent.futures import Future, ThreadPoolExecutor

from experiments.settings.entry import RunError
from experiments.storage.checkpoints import Checkpoints, Part
from experiments.storage.progress import Progress
from experiments.storage.saveable import Saveable


class BackgroundSaves:
    """`poll` and `wait` raise the thread's errors. Nothing more of that save is then written."""

    def __init__(self, checkpoints: Checkpoints, driver: Saveable) -> None:
        self._checkpoints, self._frames, self._driver = checkpoints, driver.frames, driver
        self._thread = ThreadPoolExecutor(1, "saving")
        self._parts: collections.deque[Part] = collections.deque()
        self._writing: Future[None] | None = None
        self._rows, self._most_added = self._held().stop, 1
        self.has_failed = False

    @property
    def is_writing(self) -> bool:
        return self._writing is not None

    def save(self, progress: Progress, keep: int | None) -> None:
        """Begins `Checkpoints.in_parts`, once the save before it has ended."""
        self.wait()
        self._parts.extend(self._checkpoints.in_parts(self._driver, progress, keep))
        self._next()
        self.poll()

    def poll(self) -> None:
        """Call it after each `advance`. It waits only if the next might overwrite an unread row."""
        held = self._held()
        self._rows, self._most_added = held.stop, max(self._most_added, held.stop - self._rows)
        while self._writing and (self._writing.done() or self._is_urgent(held)):
            self._next()

    def wait(self) -> None:
        while self._writing:
            self._next()

    def close(self) -> None:
        """Finishes any save that an error has left, if it can. It does not hide that error."""
        with self._thread, contextlib.suppress(Exception):
            self.wait()

    def _held(self) -> range:
        return self._frames.held() if self._frames else range(0)

    def _is_urgent(self, held: range) -> bool:
        rows = self._parts[0].rows if self._parts else range(0)
        return bool(rows) and rows.start < held.start + 2 * self._most_added

    def _next(self) -> None:
        """Waits for the part that is being written, and starts the next."""
        writing, self._writing = self._writing, None
        try:
            if writing:
                writing.result()
            if self._parts:
                part = self._parts.popleft()
                if part.rows and part.rows.start < self._held().start:
                    raise RunError(
                        "The replay overwrote rows before they were saved. Earlier checkpoints "
                        "are intact. With --profile, training waits for each save."
                    )
                self._writing = self._thread.submit(part.write, part.read(self._frames))
        except BaseException:
            self._parts.clear()
            self.has_failed = True
            raise
