"""The training loop that every experiment shares. It owns the clock, the files and the signals."""

import copy
import importlib.metadata
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import jax

from agents.settings import InputError
from experiments.runtime import devices, figures, hosts, members, resuming, starting, stopping
from experiments.runtime.background import BackgroundSaves
from experiments.runtime.checkpoints import Checkpoints, diverged
from experiments.runtime.config import Recipe
from experiments.runtime.display import Display, Wait
from experiments.runtime.entry import Diverged
from experiments.runtime.metrics import Metrics, read_metrics
from experiments.runtime.requests import Invocation
from experiments.runtime.run_folder import RunFolder, saved_steps
from experiments.runtime.signals import Interrupted, StopRequest
from experiments.runtime.stopwatch import Stopwatch, Trace, compilations
from experiments.runtime.task import Adapts, KeepsFiles, PlaysGames, Task
from experiments.runtime.tracking import Tracker

_PACKAGES = (
    "qdeck",
    "jax",
    "jaxlib",
    "flax",
    "dm-haiku",
    "optax",
    "orbax-checkpoint",
    "envpool",
    "gymnasium",
    "numpy",
)

OnMetrics = Callable[[dict[str, Any]], object]

_log = logging.getLogger(__name__)


class Loop:
    """What happens at a step depends on the step alone, so a resumed run repeats itself exactly."""

    def __init__(
        self,
        task: Task,
        recipe: Recipe,
        folder: RunFolder,
        description: dict[str, Any],
        stopwatch: Stopwatch,
        invocation: Invocation,
        began: float,
        is_edited: bool = False,
    ) -> None:
        """Restores the folder's newest checkpoint. With `is_edited`, the user's code is new."""
        self._task, self._config, self._folder = task, recipe.settings.schedule(), folder
        self._stopwatch, self._stop = stopwatch, StopRequest()
        self._trace = Trace(folder.path / "tensorboard" if invocation.trace else None)
        self._checkpoints = Checkpoints(folder.path)
        hosts.once(self._refuse_to_start_over)
        with hosts.together():
            if isinstance(task, KeepsFiles):
                task.attach(folder.path)
        task.allocate()
        self._progress = self._checkpoints.restore(task)
        self._background = BackgroundSaves(self._checkpoints, task)
        if self._config.init_from and not task.step:
            with hosts.together():
                source, partial = self._config.init_from, self._config.init_partial
                own = members.pick(task.policy(), 0) if members.count(task) > 1 else task.policy()
                adapt = task.adapt if isinstance(task, Adapts) else None
                task.adopt(starting.from_run(source, own, partial, adapt))
        self._began = began - self._progress.wall_seconds
        action = f"Resuming from step {task.step:,}" if task.step else "Starting"
        _log.info(f"{action} in {folder.path}, on {', '.join(devices.describe())}.")
        if task.step:
            hosts.once(lambda: resuming.warn_of_new_length(folder, recipe.settings, task))
        self._note_cores()
        if task.step:
            self._start_games(invocation.resume_seconds, is_edited)
        hosts.once(lambda: folder.begin(recipe, recipe.settings.inputs(), description))
        hosts.once(lambda: stopping.clear(folder.path))
        self._metrics = self._display = None
        with self._noting_errors():
            task.start()
            if hosts.is_primary():
                self._metrics = Metrics(folder.path, self._progress.logged)
                self._display = Display(task.step, self._config.total_steps, members.count(task))

    def run(self, tracker: Tracker | None = None, on_metrics: OnMetrics | None = None) -> int:
        """Trains to the end, or until a signal comes, and saves. Returns that signal, or 0."""
        self._tracker, self._on_metrics = tracker, on_metrics
        with self._stop, self._noting_errors(), ExitStack() as opened:
            for each in (self._metrics, self._display, self._trace, self._background):
                if each:
                    opened.callback(each.close)
            if tracker:
                tracker.open()
            with suppress(Interrupted):
                self._report()
                while not (self._finished or self._stop.signal):
                    self._train()
                    self._report()
            if self._task.step:
                self._save()
            if self._stop.signal:
                self._note_stop(self._stop.signal)
            else:
                hosts.once(self._finish)
        if self._stopwatch.enabled and hosts.is_primary():
            print(self._stopwatch.table())
        if self._stop.signal:
            _log.info(f"Saved at step {self._task.step:,}. Run the same command to resume.")
        else:
            _log.info(f"Finished. See {self._folder.path / 'summary.json'}.")
        return self._stop.signal

    def _start_games(self, seconds: float, is_edited: bool) -> None:
        task, progress = self._task, self._progress
        if not isinstance(task, PlaysGames):
            return
        with hosts.together(), Wait("Restoring the environments") as wait:
            cause = task.training_envs.start(seconds, wait.move_to, is_edited)
        # An earlier resume from this very checkpoint has left nothing behind.
        progress.inexact_resumes = [x for x in progress.inexact_resumes if x["step"] < task.step]
        if cause := max(hosts.gather(cause)):
            progress.inexact_resumes.append({"step": task.step, "cause": cause})

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """Keeps what was learned. Several processes can do so only if all have the error."""
        try:
            yield
        except Exception as error:
            if self._task.step and hosts.is_shared(error):
                with suppress(Exception):
                    self._save()
                    _log.info(f"Saved at step {self._task.step:,}, before this error.")
            raise

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._note_stop(error)
            raise

    def _note_stop(self, reason: BaseException | int) -> None:
        if hosts.is_primary():
            # After an error, a task may not even know its step.
            step = self._progress.logged
            with suppress(Exception):
                step = self._task.step
            stopping.note(self._folder.path, step, reason)

    def _finish(self) -> None:
        if figure := self._progress.evaluation.get("figure"):
            figures.draw(figure, self._folder.path / "figure.png")
        self._folder.finish(self._summary())

    def _refuse_to_start_over(self) -> None:
        """Only a run that never reached its first checkpoint may lose its metrics."""
        folder = self._folder
        if saved_steps(folder.path) or not (lines := read_metrics(folder.path)):
            return
        period = folder.stored_values().get("checkpoint_every") or math.inf
        # A step's line is written before its checkpoint, so one such line proves nothing.
        if folder.finished_steps() or sum(line["step"] >= period for line in lines) > 1:
            raise InputError(
                f"{folder.path} has results up to step {lines[-1]['step']:,}, and its checkpoints "
                "are gone. Choose another --workdir to start again."
            )
        _log.warning("The run stopped before its first checkpoint, so it starts again.")

    def _note_cores(self) -> None:
        before, self._progress.cores = self._progress.cores, devices.cores()
        if before not in (None, self._progress.cores) and jax.default_backend() == "cpu":
            _log.warning(
                f"The run was saved on {before} CPU cores, and now has {self._progress.cores}. "
                "Sums round differently, so it will not end exactly as an uninterrupted run "
                "would."
            )

    @property
    def _finished(self) -> bool:
        return self._task.step >= self._config.total_steps

    def _due(self, period: int, last: int) -> bool:
        return period > 0 and self._task.step // period > last // period

    def _train(self) -> None:
        """Advances until something is due."""
        task, config, progress = self._task, self._config, self._progress
        while True:
            with self._saving_on_error():
                self._timed(task.advance)
            self._background.poll()
            self._timed(self._stop.poll)
            if self._display:
                self._display.move_to(task.step, self._speed())
            if (
                self._finished
                or self._stop.signal
                or self._due(config.log_every, progress.logged)
                or self._due(config.eval_every, progress.evaluated)
                or self._due(config.checkpoint_every, progress.saved)
            ):
                break
        self._timed(task.wait)

    def _timed(self, work: Callable[[], None]) -> None:
        """Does `work`, and counts it towards the speed if the run is learning and not compiling."""
        task, progress = self._task, self._progress
        step, learning, compiled = task.step, task.updates > 0, compilations()
        start = time.perf_counter()
        work()
        if learning and compiled == compilations():
            progress.timed_steps += task.step - step
            progress.timed_seconds += time.perf_counter() - start
            self._trace.tick()

    def _report(self) -> None:
        """Evaluates, logs and saves, if each is due. A step has at most one line of metrics."""
        task, config, progress = self._task, self._config, self._progress
        evaluate = self._finished or self._due(config.eval_every, progress.evaluated)
        if task.step > progress.logged and (
            evaluate or self._due(config.log_every, progress.logged)
        ):
            line = task.metrics()
            with hosts.together():
                if not all(math.isfinite(x) for x in line.values() if isinstance(x, float)):
                    raise diverged(task.step)
            if evaluate:
                scores = {k: v for k, v in self._evaluate().items() if k != "figure"}
                line = members.merged(line, scores)
            line = {"step": task.step, "updates": task.updates, **self._clock(), **line}
            self._publish(line)
        new_best = progress.best_step == task.step != progress.saved
        if new_best or self._due(config.checkpoint_every, progress.saved):
            # `_refuse_to_start_over` needs the first checkpoint to be whole before the next line.
            is_routine = progress.saved > 0 and not (self._finished or self._stop.signal)
            self._save(is_routine and hosts.count() == 1 and not self._stopwatch.enabled)
        if new_best and self._tracker and self._tracker.wants_video:
            self._background.wait()
            with suppress(Interrupted), self._stop.at_once():
                self._tracker.add_video(task.step)

    def _publish(self, line: dict[str, Any]) -> None:
        if self._metrics and self._display:
            self._metrics.write(line)
            self._display.show(line)
        self._progress.logged = line["step"]
        if self._tracker:
            self._tracker.log(line)
        if self._on_metrics:
            with self._saving_on_error():
                self._on_metrics(copy.deepcopy(line))

    def _evaluate(self) -> dict[str, Any]:
        def unless_stopped() -> dict[str, Any] | None:
            with suppress(Interrupted), self._stop.at_once():
                return self._stopwatch.time("evaluation", self._task.evaluate)
            return None

        # A save cannot go on during an evaluation, which may be long.
        self._background.wait()
        progress = self._progress
        with self._saving_on_error():
            scores = hosts.once(unless_stopped)
        if scores is None:
            self._stop.agree()
            raise Interrupted
        # Scores under other rules cannot be compared, nor can those of other seeds.
        is_alike = scores.get("protocol") == progress.evaluation.get("protocol")
        best = progress.best_eval_return if is_alike else None
        progress.evaluated, progress.evaluation = self._task.step, scores
        if "eval_return" in scores:
            score = scores["eval_return"]
            if score is None or best is None or score >= best:
                progress.best_step, progress.best_eval_return = self._task.step, score
        return scores

    def _save(self, in_background: bool = False) -> None:
        self._background.wait()
        progress, keep = self._progress, self._config.keep_checkpoints
        progress.wall_seconds = time.time() - self._began
        if in_background:
            self._background.save(progress, keep)
        else:
            self._stopwatch.time("saving", self._checkpoints.save, self._task, progress, keep)

    def _speed(self) -> float | None:
        progress = self._progress
        return progress.timed_steps / progress.timed_seconds if progress.timed_steps else None

    def _clock(self) -> dict[str, Any]:
        speed = self._speed()
        summed = speed and speed * members.count(self._task)
        return {"wall_seconds": time.time() - self._began, "steps_per_second": summed}

    def _summary(self) -> dict[str, Any]:
        found = importlib.metadata.distributions
        return {
            "steps": self._task.step,
            "updates": self._task.updates,
            **self._clock(),
            "eval_return": None,
            **self._progress.evaluation,
            **({"diverged_seeds": lost} if (lost := members.diverged(self._task)) else {}),
            "best_eval_return": self._progress.best_eval_return,
            "best_step": self._progress.best_step,
            "params_sha256": self._progress.params_sha256,
            "inexact_resumes": self._progress.inexact_resumes,
            "protocol": self._task.protocol(),
            "versions": {name: each.version for name in _PACKAGES for each in found(name=name)},
            "devices": devices.describe(),
            "processes": hosts.count(),
            **({"profile_seconds": self._stopwatch.seconds} if self._stopwatch.enabled else {}),
        }


def refuse_diverged(folder: RunFolder) -> None:
    """A finished run in which some seeds diverged is no success."""
    if lost := folder.readable_summary().get("diverged_seeds"):
        raise Diverged(
            f"The loss or the parameters of seed_index {', '.join(map(str, lost))} stopped being "
            f"finite, so the run has no mean score. The other seeds have finished: see "
            f"seed_returns in {folder.path / 'summary.json'}."
        )
