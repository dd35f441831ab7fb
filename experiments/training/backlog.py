"""Evaluations that run in other threads while training goes on, and what has to wait for them.

A line of metrics waits for its scores, and a checkpoint for all earlier ones, since it records the
best. So a checkpoint is written at its step, and is made whole later. One is written at each
evaluation too, and is removed unless that turns out to be the best. The folder then ends as it
would if training had stopped for each evaluation.
"""

import collections
import copy
import dataclasses
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from experiments.storage.background import BackgroundSaves
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.progress import Progress
from experiments.training.signals import StopRequest

Line = dict[str, Any]

# Evaluations at once. Each has emulators of its own. With more, training waits.
_MOST = 4


class _Entry(NamedTuple):
    """`draft` is the progress of the checkpoint at this step, and `before` that before the step."""

    step: int
    line: Line | None
    scores: Future[Line] | None
    draft: Progress | None
    is_due: bool
    before: Progress


class Backlog:
    """It is true while anything waits.

    Args:
        publish: Is given each line, and its scores or None, in order.

    Attributes:
        abandoned: Is set when the rest was given up. Nothing later may then be saved.
    """

    def __init__(
        self,
        checkpoints: Checkpoints,
        background: BackgroundSaves,
        progress: Progress,
        keep: int,
        stop: StopRequest,
        publish: Callable[[Line, Line | None], None],
    ) -> None:
        self._checkpoints, self._background, self._progress = checkpoints, background, progress
        self._keep, self._stop, self._publish = keep, stop, publish
        self._entries: collections.deque[_Entry] = collections.deque()
        self._threads = ThreadPoolExecutor(_MOST, "evaluation")
        self.abandoned = threading.Event()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(
        self, step: int, line: Line | None, evaluate: Callable[[], Line] | None, saves: bool
    ) -> None:
        """All that is due at the driver's present step."""
        progress, before, draft = self._progress, copy.deepcopy(self._progress), None
        if evaluate or saves:
            self._background.save(progress, keep=None)
        progress.logged = step if line else progress.logged
        progress.evaluated = step if evaluate else progress.evaluated
        if evaluate or saves:
            draft = copy.deepcopy(progress)
        scores = self._threads.submit(evaluate) if evaluate else None
        self._entries.append(_Entry(step, line, scores, draft, saves, before))

    def settle(self, waits: bool) -> list[int]:
        """Publishes and commits what is ready, or if it `waits` everything. Returns new bests."""
        bests = []
        while self._entries and (waits or self._is_ready()):
            entry = self._entries[0]
            if entry.draft:
                self._background.wait()
            if self._background.has_failed:
                self.close()
                break
            scores = self._scores(entry)
            self._entries.popleft()
            if scores is not None:
                self._progress.note_evaluation(entry.step, scores)
            is_best = scores is not None and self._progress.best_step == entry.step
            bests += [entry.step] * is_best
            try:
                if entry.line:
                    self._publish(entry.line, scores)
            finally:
                self._conclude(entry, entry.is_due or is_best)
        return bests

    def close(self) -> None:
        """Gives up what is left."""
        self.abandoned.set()
        self._threads.shutdown()
        while self._entries:
            if (entry := self._entries.pop()).draft:
                self._checkpoints.discard(entry.step)

    def _is_ready(self) -> bool:
        first = self._entries[0]
        is_full = sum(entry.scores is not None for entry in self._entries) >= _MOST
        is_scored = first.scores is None or first.scores.done()
        return is_full or (is_scored and not (first.draft and self._background.is_writing))

    def _scores(self, entry: _Entry) -> Line | None:
        """After a signal or an error, a resume starts with this evaluation."""
        if entry.scores is None or entry.draft is None:
            return None
        try:
            if not entry.scores.done():
                with self._stop.at_once():
                    entry.scores.exception()
            return entry.scores.result()
        except BaseException:
            self._stop.agree()
            self._entries.popleft()
            self.close()
            counts: Any = {"logged": entry.before.logged, "evaluated": entry.before.evaluated}
            self._commit(dataclasses.replace(entry.draft, **counts))
            self._progress.saved = entry.step
            raise

    def _conclude(self, entry: _Entry, is_kept: bool) -> None:
        if entry.draft and is_kept:
            self._commit(entry.draft)
        elif entry.draft:
            self._checkpoints.discard(entry.step)
            if self._progress.saved == entry.step:
                self._progress.saved = entry.before.saved

    def _commit(self, draft: Progress) -> None:
        now = self._progress
        draft.evaluation, draft.best_step = now.evaluation, now.best_step
        draft.best_eval_return = now.best_eval_return
        later = [now, *(entry.draft for entry in self._entries if entry.draft)]
        self._checkpoints.commit(draft, self._keep, [x for each in later for x in each.segments])
