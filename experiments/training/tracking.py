"""A run's record in Weights & Biases. A thread makes the calls, and no failure stops training."""

import contextlib
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from envs import arguments
from experiments.storage import checked_files, sweeps
from experiments.storage.metrics import read_metrics
from experiments.storage.run_folder import RunFolder

FILE = "wandb.json"
_SECONDS_BETWEEN_VIDEOS = 600
# What the end of a run may wait for a login and for uploads.
_LOGIN_SECONDS, _FINISH_SECONDS = 30, 60
# By default the client describes the machine, the command, the code and the installed packages.
_NOTHING_ELSE: dict[str, Any] = {
    "host": "",
    "docker": "",
    "console": "off",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}

_log = logging.getLogger(__name__)


def numbers(line: dict[str, Any]) -> dict[str, float]:
    """Those of a line of metrics or of a summary, by flat names.

    >>> numbers({"step": 8, "results": {"a": 1}, "seeds": {"q": [None, 2]}, "protocol": {"x": 1}})
    {'step': 8, 'results/a': 1, 'q/seed_1': 2}
    """
    flat = line | {f"results/{name}": x for name, x in line.get("results", {}).items()}
    for name, values in line.get("seeds", {}).items():
        flat |= {f"{name}/seed_{index}": x for index, x in enumerate(values)}
    return {name: x for name, x in flat.items() if isinstance(x, int | float)}


class Tracker:
    """`wandb.json` has the record's id and the last step that was sent, so no line is sent twice.

    Args:
        project: The project in Weights & Biases.
        folder: The run's.
        settings: The run's, by the names of their flags.
        film: Writes a video of the policy of a checkpoint, given its step and a path.
    """

    def __init__(
        self,
        project: str,
        folder: RunFolder,
        settings: dict[str, Any],
        film: Callable[[int, Path], object] | None,
    ) -> None:
        self._project, self._folder, self._settings, self._film = project, folder, settings, film
        self._thread = ThreadPoolExecutor(1, "tracking")
        self._run: Any = None
        self._record: dict[str, Any] = {}
        self._failed = False
        self._filmed_step, self._filmed_at = -1, time.monotonic()

    def open(self) -> None:
        """Begins or continues the record, and sends it the folder's lines that it lacks."""
        with self._guarded():
            # It takes the package `agents` for a language-model library, and advertises a tracer.
            os.environ.setdefault("WANDB_DISABLE_WEAVE", "1")
            # Here, since two threads that import at once can deadlock.
            import wandb

            self._wandb, path = wandb, self._folder.path / FILE
            self._record = checked_files.read_json(path) if path.exists() else {}
            if self._record.get("project") != self._project:
                self._record = {"project": self._project, "id": uuid.uuid4().hex[:12], "step": 0}
                self._store()
            self._later(self._begin)
            self._later(self._send, read_metrics(self._folder.path))

    def log(self, line: dict[str, Any]) -> None:
        self._later(self._send, [line])

    @property
    def wants_video(self) -> bool:
        is_due = time.monotonic() - self._filmed_at >= _SECONDS_BETWEEN_VIDEOS
        return is_due and self._film is not None and not self._failed

    def add_video(self, step: int) -> None:
        """Films the checkpoint of `step` now. After one failure there are no more videos."""
        if not self._film or self._failed or step == self._filmed_step:
            return
        path = self._folder.path / "videos" / f"{step}.mp4"
        try:
            self._film(step, path)
        except Exception as error:
            self._film = None
            cause = str(error).partition(". ")[0].rstrip(".") or type(error).__name__
            _log.warning(f"Weights & Biases gets no video: {cause}.")
            return
        self._filmed_step, self._filmed_at = step, time.monotonic()
        self._later(self._send_video, step, path)

    def close(self) -> None:
        """Ends the record. That of a finished run gets its summary and its best policy's video."""
        summary: dict[str, Any] = {}
        try:
            with self._guarded():
                if self._record and (summary := self._folder.readable_summary()):
                    self.add_video(summary["best_step"] or summary["steps"])
                    self._later(lambda: self._run.summary.update(numbers(summary)))
        finally:
            self._thread.shutdown()
            if self._run:
                with self._guarded():
                    self._run.finish(exit_code=0 if summary else 1)

    def _begin(self) -> None:
        path = self._folder.path.resolve()
        self._run = self._wandb.init(
            project=self._project,
            id=self._record["id"],
            resume="allow",
            reinit="create_new",
            name=sweeps.public_name(path),
            group=path.parent.name if (path.parent / sweeps.FILE).exists() else None,
            dir=path,
            settings=self._wandb.Settings(
                **_NOTHING_ELSE,
                quiet=True,
                login_timeout=_LOGIN_SECONDS,
                finish_timeout=_FINISH_SECONDS,
            ),
        )
        settings = arguments.without_folders(arguments.hidden(self._settings))
        self._run.config.update(settings, allow_val_change=True)
        # Its own step cannot go back, as that of the best policy's video does.
        self._run.define_metric("*", step_metric="step")

    def _send(self, lines: list[dict[str, Any]]) -> None:
        if new := [line for line in lines if line["step"] > self._record["step"]]:
            for line in new:
                self._run.log(numbers(line))
            self._record["step"] = new[-1]["step"]
            self._store()

    def _send_video(self, step: int, path: Path) -> None:
        self._run.log({"step": step, "video": self._wandb.Video(str(path), format="mp4")})

    def _store(self) -> None:
        text = checked_files.to_json(self._record)
        checked_files.write_atomically(self._folder.path / FILE, text)

    def _later(self, function: Callable[..., object], *arguments: Any) -> None:
        def call() -> None:
            if not self._failed:
                with self._guarded():
                    function(*arguments)

        self._thread.submit(call)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._failed:
                _log.warning(
                    f"Weights & Biases failed, so logging to it has stopped: {error}\nTraining is "
                    "not affected. A later resume sends the lines that it lacks."
                )
            self._failed = True
