"""A run folder from a task that only counts, so that tests of storage compile nothing."""

import threading
import time

import numpy as np

from experiments.settings import config
from experiments.settings.commands import CommandConfig
from experiments.storage import resuming
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.metrics import Metrics
from experiments.storage.run_folder import RunFolder
from experiments.storage.saveable import Saveable
from experiments.training.driver import Driver
from experiments.training.loop import Loop
from experiments.training.stopwatch import Stopwatch

SETTINGS = config.Settings(experiment="toy", preset="plain", run=config.RunConfig(total_steps=30))
# The first is the best, so that by step 30 only its policy is kept.
SCORES = {10: 328.0, 20: 50.0, 30: 78.0, 40: 60.0}


class Counter(Saveable):
    """Its policy is its step, and row `i` of its frames is `[i]`. It holds the last 15 rows."""

    row_bytes = 8

    def __init__(self, step=0):
        self.step, self.frames, self.written, self.extra = step, self, {}, {}

    def policy(self):
        return {"w": np.full(2, self.step, np.float32)}

    def state(self):
        return {"learner.step": np.array(self.step), **self.extra}

    def restore(self, state):
        self.step = int(state["learner.step"])

    def held(self):
        return range(max(0, self.step - 15), self.step)

    def read(self, rows):
        return {"rows": np.array(rows)[:, None]}

    def write(self, rows, values):
        self.written |= dict(zip(rows, values["rows"][:, 0].tolist(), strict=True))


class Stepper(Counter, Driver):
    """The same as a whole task, for the real loop. It calls `on_step` with itself at each step."""

    updates = 1

    def __init__(self, on_step=lambda task: None):
        super().__init__()
        self.on_step = on_step

    def advance(self):
        self.step += 1
        self.on_step(self)

    def read(self, rows):
        assert set(rows) <= set(self.held()), "The ring has overwritten these rows."
        assert threading.current_thread() is threading.main_thread()
        return super().read(rows)

    def metrics(self):
        return {"loss": 1 / self.step}

    def evaluate(self):
        return {"eval_return": SCORES.get(self.step, 0.0)}

    def protocol(self):
        return {}


def loop(run, task, tracker=None, on_metrics=None, **settings):
    """Starts or resumes `task` in the real loop. Returns the signal that stopped it, or 0."""
    periods = {"total_steps": 30, "log_every": 5, "checkpoint_every": 10, "eval_every": 0}
    chosen = SETTINGS.replace(**periods | settings)
    with (folder := RunFolder(run)).claim():
        return Loop(task, chosen, folder, {}, Stopwatch(), CommandConfig(), time.time()).run(
            tracker, on_metrics
        )


def train(run, until=30):
    """Starts or resumes, in the loop's order, with a line and a checkpoint every 10 steps."""
    folder, checkpoints, task = RunFolder(run), Checkpoints(run), Counter()
    with folder.claim():
        resuming.as_begun(folder, SETTINGS, given=())
        progress = checkpoints.restore(task)
        folder.begin(SETTINGS, {"phi": "abc"}, {"commit": "123"})
        metrics = Metrics(run, progress.logged)
        while task.step < until:
            task.step += 10
            score = SCORES[task.step]
            metrics.write({"step": task.step, "wall_seconds": 1.5, "eval_return": score})
            progress.logged, progress.best_step = task.step, 10
            checkpoints.save(task, progress, keep=2)
        metrics.close()
        folder.finish({"steps": until, "best_step": 10})
    return run


def flip(path, at=None, bit=0):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1 << bit
    path.write_bytes(data)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
