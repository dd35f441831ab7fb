"""The training loop that every experiment shares. It owns the clock, the files and the signals."""

import copy
import importlib.metadata
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import jax

from agents.settings import InputError
from experiments.formats import figures
from experiments.hardware import devices, hosts
from experiments.settings.commands import CommandConfig
from experiments.settings.config import Settings
from experiments.settings.display import Display, Wait
from experiments.settings.entry import Diverged, RunError
from experiments.storage import members, stopping
from experiments.storage.background import BackgroundSaves
from experiments.storage.checkpoints import Checkpoints, diverged
from experiments.storage.metrics import Metrics, read_metrics
from experiments.storage.run_folder import RunFolder, saved_steps
from experiments.training import starting
from experiments.training.backlog import Backlog
from experiments.training.driver import Driver
from experiments.training.signals import Interrupted, StopRequest
from experiments.training.stopwatch import Stopwatch, Trace, compilations
from experiments.training.tracking import Tracker

_PACKAGES = "qdeck jax jaxlib flax dm-haiku optax orbax-checkpoint envpool gymnasium numpy".split()

OnMetrics = Callable[[dict[str, Any]], object]

_log = logging.getLogger(__name__)


class Loop:
    """What happens at a step depends on the step alone, so a resumed run repeats itself exactly."""

    def __init__(
        self,
        driver: Driver,
        settings: Settings,
        folder: RunFolder,
        description: dict[str, Any],
        stopwatch: Stopwatch,
        options: CommandConfig,
        began: float,
        is_edited: bool = False,
    ) -> None:
        """Restores the folder's newest checkpoint. With `is_edited`, the user's code is new."""
        self._driver, self._config, self._folder = driver, settings.schedule(), folder
        self._stopwatch, self._stop = stopwatch, StopRequest()
        driver.stop_at = options.stop_at
        self._end = min(options.stop_at or math.inf, self._config.total_steps)
        self._trace = Trace(folder.path / "tensorboard" if options.trace else None)
        self._checkpoints = Checkpoints(folder.path)
        hosts.once(self._refuse_to_start_over)
        with hosts.together():
            driver.attach(folder.path)
        driver.allocate()
        self._progress = self._checkpoints.restore(driver)
        self._background = BackgroundSaves(self._checkpoints, driver)
        saving = self._checkpoints, self._background, self._progress, self._config.keep_checkpoints
        self._backlog = Backlog(*saving, self._stop, self._publish)
        if self._config.init_from and not driver.step:
            with hosts.together():
                source, partial = self._config.init_from, self._config.init_partial
                own = members.pick(driver.policy(), 0) if driver.members > 1 else driver.policy()
                driver.adopt(starting.from_run(source, own, partial, driver.adapt))
        self._began = began - self._progress.wall_seconds
        action = f"Resuming from step {driver.step:,}" if driver.step else "Starting"
        _log.info(f"{action} in {folder.path}, on {', '.join(devices.describe())}.")
        self._note_cores()
        if driver.step:
            hosts.once(lambda: starting.warn_of_new_length(folder, settings, driver))
            self._start_games(options.resume_seconds, is_edited)
        hosts.once(lambda: folder.begin(settings, settings.inputs(), description))
        hosts.once(lambda: stopping.clear(folder.path))
        self._metrics = self._display = None
        with self._noting_errors():
            driver.start()
            if hosts.is_primary():
                self._metrics = Metrics(folder.path, self._progress.logged)
                self._display = Display(driver.step, self._config.total_steps, driver.members)

    def run(self, tracker: Tracker | None = None, on_metrics: OnMetrics | None = None) -> int:
        """Trains to the end, or until a signal comes, and saves. Returns that signal, or 0."""
        self._tracker, self._on_metrics = tracker, on_metrics
        with self._stop, self._noting_errors(), ExitStack() as opened:
            for each in (
                self._metrics,
                self._display,
                self._trace,
                self._backlog,
                self._background,
            ):
                if each is not None:
                    opened.callback(each.close)
            if tracker:
                tracker.open()
            with self._settling_on_error(), suppress(Interrupted):
                self._report()
                while not (self._finished or self._stop.signal):
                    self._train()
                    self._report()
            if self._driver.step and not self._backlog.abandoned.is_set():
                self._save()
            if is_early := self._stop.signal or self._driver.step < self._config.total_steps:
                self._note_stop(self._stop.signal)
            else:
                hosts.once(self._finish)
        if self._stopwatch.enabled and hosts.is_primary():
            print(self._stopwatch.table())
        if is_early:
            again = "the same command" if self._stop.signal else "it without --stop_at"
            _log.info(f"Saved at step {self._progress.saved:,}. Run {again} to resume.")
        else:
            _log.info(f"Finished. See {self._folder.path / 'summary.json'}.")
        return self._stop.signal

    def _start_games(self, seconds: float, is_edited: bool) -> None:
        driver, progress = self._driver, self._progress
        if not driver.training_envs:
            return
        with hosts.together(), Wait("Restoring the environments") as wait:
            cause = driver.training_envs.start(seconds, wait.move_to, is_edited)
        # An earlier resume from this very checkpoint has left nothing behind.
        progress.inexact_resumes = [x for x in progress.inexact_resumes if x["step"] < driver.step]
        if cause := max(hosts.gather(cause)):
            progress.inexact_resumes.append({"step": driver.step, "cause": cause})

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """Keeps what was learned. Several processes can do so only if all have the error."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if self._driver.step and hosts.is_shared(error):
                self._on_metrics = None
                with suppress(Exception, Interrupted):
                    self._settle(waits=True)
                    if not self._backlog.abandoned.is_set():
                        self._save()
                    _log.info(f"Saved at step {self._progress.saved:,}, before this error.")
            if isinstance(error, SystemExit) and not error.code:
                raise RunError("Your code called sys.exit before the run had finished.") from error
            raise

    @contextmanager
    def _settling_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            with suppress(Exception, Interrupted):
                self._settle(waits=True)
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
            # After an error, a driver may not even know its step.
            step = self._progress.logged
            with suppress(Exception):
                step = self._driver.step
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
        return self._driver.step >= self._end

    def _due(self, period: int, last: int) -> bool:
        return period > 0 and self._driver.step // period > last // period

    def _train(self) -> None:
        """Advances until something is due."""
        driver, config, progress = self._driver, self._config, self._progress
        while True:
            with self._saving_on_error():
                self._timed(driver.advance)
            self._background.poll()
            self._timed(self._stop.poll)
            if self._display:
                self._display.move_to(driver.step, self._speed())
            if (
                self._finished
                or self._stop.signal
                or self._due(config.log_every, progress.logged)
                or self._due(config.eval_every, progress.evaluated)
                or self._due(config.checkpoint_every, progress.saved)
            ):
                break
        self._timed(driver.wait)

    def _timed(self, work: Callable[[], None]) -> None:
        """Does `work`, and counts it towards the speed if the run is learning and not compiling."""
        driver, progress = self._driver, self._progress
        step, learning, compiled = driver.step, driver.updates > 0, compilations()
        start = time.perf_counter()
        work()
        if learning and compiled == compilations():
            progress.timed_steps += driver.step - step
            progress.timed_seconds += time.perf_counter() - start
            self._trace.tick()

    def _report(self) -> None:
        """Evaluates, logs and saves, if each is due. A step has at most one line of metrics."""
        driver, config, progress = self._driver, self._config, self._progress
        evaluate = self._finished or self._due(config.eval_every, progress.evaluated)
        line, saves = None, self._due(config.checkpoint_every, progress.saved)
        is_routine = hosts.count() == 1 and not (self._finished or self._stop.signal)
        is_routine &= not self._stopwatch.enabled
        self._settle(waits=not is_routine)
        if driver.step > progress.logged and (
            evaluate or self._due(config.log_every, progress.logged)
        ):
            metrics = driver.metrics()
            with hosts.together():
                if not all(math.isfinite(x) for x in metrics.values() if isinstance(x, float)):
                    raise diverged(driver.step)
            line = {"step": driver.step, "updates": driver.updates, **self._clock(), **metrics}
        # A resume may begin with an evaluation. Its checkpoint is whole, and must stay so.
        may_defer = is_routine and driver.evaluates_meanwhile and driver.step > progress.saved
        if may_defer and (self._backlog or (line and evaluate)):
            progress.wall_seconds = time.time() - self._began
            later = driver.evaluation(self._backlog.abandoned) if line and evaluate else None
            self._backlog.add(driver.step, line, later, saves)
            return
        if line:
            scores = self._evaluate() if evaluate else None
            with self._saving_on_error():
                self._publish(line | self._clock(), scores)
        new_best = progress.best_step == driver.step != progress.saved
        if new_best or saves:
            # `_refuse_to_start_over` needs the first checkpoint to be whole before the next line.
            self._save(is_routine and progress.saved > 0)
        if new_best:
            self._add_video(driver.step)

    def _settle(self, waits: bool) -> None:
        if self._backlog:
            with self._saving_on_error() if self._on_metrics else nullcontext():
                bests = self._backlog.settle(waits)
            for step in bests[-1:]:
                self._add_video(step)

    def _add_video(self, step: int) -> None:
        if self._tracker and self._tracker.wants_video:
            self._background.wait()
            with suppress(Interrupted), self._stop.at_once():
                self._tracker.add_video(step)

    def _publish(self, line: dict[str, Any], scores: dict[str, Any] | None) -> None:
        line = members.merged(line, {k: v for k, v in (scores or {}).items() if k != "figure"})
        if self._metrics and self._display:
            self._metrics.write(line)
            self._display.show(line)
        self._progress.logged = max(line["step"], self._progress.logged)
        if self._tracker:
            self._tracker.log(line)
        if self._on_metrics:
            self._on_metrics(copy.deepcopy(line))

    def _evaluate(self) -> dict[str, Any]:
        def unless_stopped() -> dict[str, Any] | None:
            with suppress(Interrupted), self._stop.at_once():
                return self._stopwatch.time("evaluation", self._driver.evaluate)
            return None

        # A save cannot go on during an evaluation, which may be long.
        self._background.wait()
        with self._saving_on_error():
            scores = hosts.once(unless_stopped)
        if scores is None:
            self._stop.agree()
            raise Interrupted
        self._progress.note_evaluation(self._driver.step, scores)
        return scores

    def _save(self, in_background: bool = False) -> None:
        self._background.wait()
        progress, keep = self._progress, self._config.keep_checkpoints
        progress.wall_seconds = time.time() - self._began
        if in_background:
            self._background.save(progress, keep)
        else:
            self._stopwatch.time("saving", self._checkpoints.save, self._driver, progress, keep)

    def _speed(self) -> float | None:
        progress = self._progress
        return progress.timed_steps / progress.timed_seconds if progress.timed_steps else None

    def _clock(self) -> dict[str, Any]:
        speed = self._speed()
        summed = speed and speed * self._driver.members
        return {"wall_seconds": time.time() - self._began, "steps_per_second": summed}

    def _summary(self) -> dict[str, Any]:
        found, score = (
            importlib.metadata.distributions,
            self._progress.evaluation.get("eval_return"),
        )
        return {
            "steps": self._driver.step,
            "updates": self._driver.updates,
            **self._clock(),
            "eval_return": None,
            **(
                {"seed_returns": [score]}
                if self._driver.training_envs and score is not None
                else {}
            ),
            **self._progress.evaluation,
            **({"diverged_seeds": lost} if (lost := self._driver.diverged_members()) else {}),
            "best_eval_return": self._progress.best_eval_return,
            "best_step": self._progress.best_step,
            "params_sha256": self._progress.params_sha256,
            "inexact_resumes": self._progress.inexact_resumes,
            "protocol": self._driver.protocol(),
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
