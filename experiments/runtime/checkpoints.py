"""A run's checkpoints. docs/runs.md gives the layout.

`progress.json` is written last and removed first, so a checkpoint that has one is whole. Each
process writes its own part first, and the primary one does the rest.
"""

import dataclasses
import json
import logging
import os
import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from agents.settings import InputError
from agents.types import Tree
from experiments.runtime import arrays, hosts
from experiments.runtime.entry import RunError
from experiments.runtime.run_folder import saved_steps, write_atomically
from experiments.runtime.segments import Segment, Segments
from experiments.runtime.task import Task
from experiments.runtime.versions import FORMAT_VERSION

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Progress:
    """The loop's own state. `logged`, `evaluated` and `saved` are the last steps of each."""

    logged: int = 0
    evaluated: int = 0
    saved: int = 0
    evaluation: dict[str, Any] = dataclasses.field(default_factory=dict)
    best_step: int | None = None
    best_eval_return: float | None = None
    wall_seconds: float = 0.0
    timed_steps: int = 0
    timed_seconds: float = 0.0
    params_sha256: str = ""
    segments: list[Segment] = dataclasses.field(default_factory=list)
    processes: int = dataclasses.field(default_factory=hosts.count)
    format_version: int = FORMAT_VERSION


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._path = run / "checkpoints"
        self._suffix = f"-{hosts.index()}" * (not hosts.is_primary())
        self._segments = Segments(self._path / f"replay{self._suffix}")

    def save(self, task: Task, progress: Progress, keep: int) -> None:
        """Saves `task` and notes that in `progress`. Then removes all but the last `keep`."""
        folder = self._folder(task.step)
        if task.step != progress.saved:
            try:
                with hosts.together():
                    self._write(folder, task, progress)
            except (InputError, RunError):
                hosts.once(lambda: shutil.rmtree(folder, ignore_errors=True))
                self._prune(keep)
                raise
        hosts.once(lambda: self._mark(folder, progress))
        self._prune(keep)

    def save_policy(self, params: Tree) -> None:
        """Saves a policy that was trained elsewhere, as step 0."""
        self._folder(0).mkdir(parents=True)
        arrays.save(self._folder(0) / "policy", params)
        self._mark(self._folder(0), Progress(params_sha256=arrays.sha256(params)))

    def restore(self, task: Task) -> Progress:
        """Brings `task` to the newest checkpoint that can be read, and clears away later ones."""
        progress, damaged = Progress(), []
        for step in reversed(hosts.once(self._steps)):
            cause = ""
            with hosts.together():
                try:
                    found = self._read(step, task)
                except InputError:
                    raise
                except Exception as error:  # Orbax has no one type for a damaged file.
                    cause = _cause(error)
            if not (cause := max(hosts.gather(cause))):
                progress = found
                break
            _log.warning(f"Checkpoint {step} is damaged: {cause}.")
            damaged.append(step)
        hosts.once(lambda: self._clear(damaged, progress))
        return progress

    def check_processes(self) -> None:
        """Refuses to resume with another number: each has games and a replay of its own."""
        for step in list(filter(self._is_readable, self._steps()))[-1:]:
            if (saved := self._progress(step).processes) != hosts.count():
                run = self._path.parent
                raise InputError(
                    f"The run in {run} was saved by {saved} process{'es' * (saved > 1)}, and "
                    f"{hosts.count()} cannot resume it: each has its own share of the replay or "
                    f"the data. Use {saved}, or start a new --workdir with --init_from={run}."
                )

    def _clear(self, damaged: list[int], progress: Progress) -> None:
        if damaged and not progress.saved:
            raise InputError(
                f"No checkpoint in {self._path} can be resumed. Nothing was changed. "
                "Choose another --workdir to start again."
            )
        for step in damaged:
            aside = self._path / f"{step}.damaged"
            shutil.rmtree(aside, ignore_errors=True)
            self._folder(step).rename(aside)
        for folder in self._unfinished():
            if int(folder.name) > progress.saved:
                _log.warning(f"Checkpoint {folder.name} was only half written.")
                damaged.append(int(folder.name))
            shutil.rmtree(folder)
        if damaged:
            _log.warning(f"Falling back to step {progress.saved}.")

    def load_policy(self, which: str | int = "best", like: Tree = None) -> tuple[int, Tree]:
        """The step and the parameters of the "best" or "latest" policy, or of a given step.

        A run that has not been evaluated has its latest policy as its best. `like` has the shapes
        that the run's settings describe.
        """
        steps, name = self._steps(), str(which).strip().lower()
        if not steps:
            raise InputError(f"{self._path.parent} has no checkpoint yet.")
        if name not in ("best", "latest", *map(str, steps)):
            raise InputError(f"--checkpoint must be best, latest or one of {steps}, not {which!r}.")
        step = int(name) if name.isdecimal() else steps[-1]
        try:
            if name == "best":
                step = max(filter(self._is_readable, steps), default=step)
                step = self._progress(step).best_step or step
            params = arrays.load(self._folder(step) / "policy")
            if arrays.sha256(params) != self._progress(step).params_sha256:
                raise ValueError("its parameters have changed since they were saved")
        except Exception as error:
            others = [other for other in steps if other != step]
            raise InputError(
                f"Checkpoint {step} in {self._path} is damaged: {_cause(error)}."
                + f" Choose one of {others} with --checkpoint." * bool(others)
            ) from error
        if like is not None and (differences := arrays.shape_differences(params, like)):
            raise InputError(
                f"The checkpoint in {self._path.parent} is of another network than its config.yaml "
                f"describes: {differences[0]}. Undo any edit of that file."
            )
        return step, params

    def _write(self, folder: Path, task: Task, progress: Progress) -> None:
        state = task.state()
        if not all(np.isfinite(leaf).all() for leaf in state.values()):
            raise diverged(task.step)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if task.frames:
                progress.segments = self._segments.save(task.frames, progress.segments)
            if hosts.is_primary():
                arrays.save(folder / "policy", task.policy())
            else:
                state = {name: x for name, x in state.items() if not name.startswith("learner.")}
            arrays.save(folder / f"state{self._suffix}", state)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as the latter.
            raise RunError(
                f"Could not save to {folder}: {_cause(error)}. Earlier checkpoints are "
                "intact. Make room, and run the same command again."
            ) from error
        progress.saved, progress.params_sha256 = task.step, arrays.sha256(task.policy())

    def _mark(self, folder: Path, progress: Progress) -> None:
        write_atomically(folder / "progress.json", json.dumps(dataclasses.asdict(progress)))

    def _read(self, step: int, task: Task) -> Progress:
        progress = self._progress(step)
        state = arrays.load(self._folder(step) / "state")
        if self._suffix:
            state |= arrays.load(self._folder(step) / f"state{self._suffix}")
        if differences := arrays.shape_differences(state, task.state()):
            raise InputError(
                f"Checkpoint {step} in {self._path} was saved with other settings than its "
                f"config.yaml now has: {differences[0]}. Undo the edit, or use a new --workdir."
            )
        task.restore(state)
        for policy in (task.policy(), arrays.load(self._folder(step) / "policy")):
            if arrays.sha256(policy) != progress.params_sha256:
                raise ValueError("its parameters have changed since they were saved")
        if task.frames:
            self._segments.load(task.frames, progress.segments)
        return progress

    def _prune(self, keep: int) -> None:
        self._segments.keep_only(hosts.once(lambda: self._remove_old(keep)))

    def _remove_old(self, keep: int) -> list[Segment]:
        """Returns the segments that the others need."""
        steps = self._steps()
        # Any kept checkpoint may be the one resumed from, so each keeps its own best policy.
        kept = [self._progress(step) for step in steps[-keep:] if self._is_readable(step)]
        for step in steps[:-keep]:
            if any(step == progress.best_step for progress in kept):
                for state in self._folder(step).glob("state*"):
                    shutil.rmtree(state, ignore_errors=True)
            else:
                (self._folder(step) / "progress.json").unlink()
                shutil.rmtree(self._folder(step))
        return [segment for progress in kept for segment in progress.segments]

    def _is_readable(self, step: int) -> bool:
        try:
            return self._progress(step).saved == step
        except (ValueError, TypeError):
            return False

    def _progress(self, step: int) -> Progress:
        stored = json.loads((self._folder(step) / "progress.json").read_bytes())
        return Progress(**{"processes": 1, **stored})

    def _steps(self) -> list[int]:
        return saved_steps(self._path.parent)

    def _unfinished(self) -> list[Path]:
        folders = (folder for folder in self._path.glob("*") if folder.name.isdecimal())
        return [folder for folder in folders if not (folder / "progress.json").exists()]

    def _folder(self, step: int) -> Path:
        return self._path / str(step)


def diverged(step: int) -> RunError:
    return RunError(
        f"The loss or the parameters are not finite at step {step}. Earlier checkpoints are "
        "intact. Try a lower --learning_rate in a new --workdir."
    )


def _cause(error: Exception) -> str:
    """The gist of an error. TensorStore's run to pages."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    code = re.search(r"os_error_code='(\d+)'", text)
    return os.strerror(int(code[1])) if code else text.splitlines()[0][:160].rstrip(". ")
