"""`progress.json`, which is written last and removed first: a checkpoint that has it is whole."""

import dataclasses
from pathlib import Path
from typing import Any

from agents.settings import InputError
from experiments.settings.versions import FORMAT_VERSION
from experiments.storage import checked_files
from experiments.storage.checked_files import Damaged

FILE = "progress.json"


def _processes() -> int:
    # It loads JAX, which a report does without.
    from experiments.hardware import hosts

    return hosts.count()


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
    segments: list[list[int]] = dataclasses.field(default_factory=list)
    processes: int = dataclasses.field(default_factory=_processes)
    cores: int | None = None
    inexact_resumes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    format_version: int = FORMAT_VERSION

    @property
    def has_checksums(self) -> bool:
        return self.format_version > 1

    def note_evaluation(self, step: int, scores: dict[str, Any]) -> None:
        # Scores under other rules cannot be compared, nor can those of other seeds.
        is_alike = scores.get("protocol") == self.evaluation.get("protocol")
        best = self.best_eval_return if is_alike else None
        self.evaluated, self.evaluation = max(step, self.evaluated), scores
        if "eval_return" in scores:
            score = scores["eval_return"]
            if score is None or best is None or score >= best:
                self.best_step, self.best_eval_return = step, score


def begin(folder: Path) -> None:
    """Makes a checkpoint's folder, with the draft that `write` renames.

    That tells a checkpoint that was never finished from one that has lost its file.
    """
    folder.mkdir(parents=True, exist_ok=True)
    checked_files.draft_of(folder / FILE).touch()


def write(folder: Path, progress: Progress) -> None:
    text = checked_files.to_json(dataclasses.asdict(progress))
    checked_files.write_atomically(folder / FILE, text)


def read(folder: Path) -> Progress:
    stored = checked_files.read_json(folder / FILE)
    try:
        progress = Progress(**{"processes": 1, **stored})
    except TypeError:
        raise Damaged(folder / FILE, "has an unknown key") from None
    if str(progress.saved) != folder.name:
        raise Damaged(folder / FILE, f"is of step {progress.saved}")
    return progress


def folders(run: Path) -> dict[int, Path]:
    """The folder of each checkpoint, whole or not, in the order of their steps."""
    found = (path for path in run.glob("checkpoints/*") if path.name.isdecimal() and path.is_dir())
    return dict(sorted((int(path.name), path) for path in found))


def readable(run: Path) -> dict[int, Progress]:
    """The progress of each checkpoint that can tell it, in the order of their steps."""
    found = {}
    for step, folder in folders(run).items():
        try:
            found[step] = read(folder)
        except InputError:
            continue
    return found


def finished_steps(run: Path) -> list[int]:
    """Those of the checkpoints that were written to their end, though they may be damaged now."""
    return [step for step, folder in folders(run).items() if not _is_half_written(folder)]


def _is_half_written(folder: Path) -> bool:
    # In the order that a live run changes them. Format 1 had no draft, and wrote the state last.
    unfinished = not (folder / "state").exists() or checked_files.draft_of(folder / FILE).exists()
    return unfinished and not (folder / FILE).exists()
