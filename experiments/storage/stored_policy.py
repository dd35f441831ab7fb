"""Finds and loads the policy of a checkpoint. Damage never makes it take another step's."""

import logging
from pathlib import Path

from agents.settings import InputError
from agents.types import Tree
from experiments.storage import arrays, checksums, migrations, progress
from experiments.storage.checked_files import Damaged
from experiments.storage.run_folder import RunFolder, refuse_later_format, saved_steps

_log = logging.getLogger(__name__)


def load(run: Path, which: str | int) -> tuple[int, Tree]:
    refuse_later_format(run)
    name = str(which).strip().lower()
    step = choose(run, name)
    folder = run / "checkpoints" / str(step)
    try:
        try:
            saved = progress.read(folder)
        except Damaged as damage:
            if not (name.isdecimal() and _has_checksums(folder)):
                raise
            _log.warning(f"Checkpoint {step} is damaged: {arrays.cause(damage)}.")
            return step, arrays.load(folder / "policy")
        migrations.warn_of_strayed(folder / "policy")
        return step, read(folder, saved)
    except Damaged as damage:
        raise _refusal(run, step, damage) from damage


def read(folder: Path, saved: progress.Progress) -> Tree:
    params = arrays.load(folder / "policy", saved.has_checksums)
    check_digest(folder / "policy", params, saved)
    return params


def check_digest(source: Path, params: Tree, saved: progress.Progress) -> None:
    if arrays.sha256(params) != saved.params_sha256:
        raise Damaged(source, "holds other parameters than were saved")


def choose(run: Path, name: str) -> int:
    """The step of "best", "latest" or a number."""
    begun, summary = progress.finished_steps(run), RunFolder(run).readable_summary()
    if not (begun or summary):
        raise InputError(f"{run} has no checkpoint yet.")
    if name in map(str, progress.folders(run)):
        return int(name)
    if name not in ("best", "latest"):
        raise InputError(f"--checkpoint must be best, latest or one of {begun}, not {name!r}.")
    # A summary also knows of checkpoints that are gone.
    latest = max([*begun, summary.get("steps", 0)])
    if name == "latest":
        return latest
    if summary.get("steps") == latest and isinstance(summary.get("best_step"), int):
        return summary["best_step"]
    try:
        return progress.read(run / "checkpoints" / str(latest)).best_step or latest
    except Damaged as damage:
        raise _refusal(run, latest, damage, ", so the best step is unknown") from damage


def _has_checksums(folder: Path) -> bool:
    return (folder / "policy" / checksums.FILE).exists()


def _refusal(run: Path, step: int, damage: Damaged, consequence: str = "") -> InputError:
    steps = set(saved_steps(run)) - {step}
    if damage.path.name == progress.FILE and _has_checksums(damage.path.parent):
        steps.add(step)
    choice = f", or, to evaluate or export, choose one of {sorted(steps)} with --checkpoint"
    remedy = choice if steps else ""
    return InputError(
        f"Checkpoint {step} is damaged: {arrays.cause(damage)}{consequence}. Restore it from a "
        f"backup{remedy}."
    )
