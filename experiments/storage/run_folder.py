"""A run's folder: whose it is, and the files at its top."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from agents.settings import InputError
from experiments.settings import config
from experiments.settings.versions import FORMAT_VERSION, refuse_later
from experiments.settings.yaml_files import read_yaml
from experiments.storage import checked_files, stored_config
from experiments.storage.checked_files import Damaged, write_atomically

_ENTRIES = ("checkpoints", "metrics.jsonl", "summary.json", "tensorboard")
# A run writes these too, or removes them.
_OTHERS = (
    *("run.json", "inputs.json", "interface.json", "stopped.json", "wandb.json", "figure.png"),
    *("metrics.checksums", "metrics.jsonl.damaged"),
)
_CURRENT = f'{{\n  "format_version": {FORMAT_VERSION},'.encode()

_log = logging.getLogger(__name__)


def local(path: str | os.PathLike[str]) -> Path:
    """A path as typed. No shell expands the `~` in `--flag=~/x`."""
    if "://" in str(path):
        raise InputError(f"{path} is not on this machine. Give a local or mounted path.")
    return Path(os.path.expanduser(path))


def saved_steps(run: Path) -> list[int]:
    """The steps of a run's whole checkpoints, in order."""
    folders = (marker.parent for marker in run.glob("checkpoints/*/progress.json"))
    return sorted(int(folder.name) for folder in folders if folder.name.isdecimal())


def refuse_later_format(run: Path) -> None:
    """Refuses a run that a later qdeck has written to, whichever of its files says so."""
    if (settings := run / "config.yaml").is_file():
        refuse_later(settings, stored_config.version(settings))
    # Every reader comes here, and a report has thousands. So this does without `Path`, and does
    # not parse a file that begins with today's format.
    names = ["summary.json", "run.json", "inputs.json", "interface.json"]
    with contextlib.suppress(OSError):
        names += [f"checkpoints/{step}/progress.json" for step in os.listdir(f"{run}/checkpoints")]
    for name in names:
        with (
            contextlib.suppress(Damaged, FileNotFoundError, NotADirectoryError),
            open(f"{run}/{name}", "rb", buffering=0) as file,
        ):
            if file.read(len(_CURRENT)) != _CURRENT:
                checked_files.read_json(run / name)


def check_config(path: Path) -> None:
    """Refuses a `--config` that is a run's own `config.yaml`, if that is damaged."""
    is_from_run = checked_files.spare_of(path).exists() or saved_steps(path.parent)
    if path.name == "config.yaml" and is_from_run:
        RunFolder(path.parent).stored_values()


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local(path)
        self._config = self.path / "config.yaml"
        self._summary = self.path / "summary.json"
        self._inputs = self.path / "inputs.json"
        self._description = self.path / "run.json"

    def description(self) -> dict[str, Any]:
        """What `begin` was told about the run. A folder of format 1 has nothing."""
        refuse_later_format(self.path)
        return self._read_if_written(self._description)

    def stored_values(self) -> dict[str, Any]:
        """The settings in `config.yaml`. Raises `Damaged` if it is not as the run wrote it."""
        refuse_later_format(self.path)
        # In a folder that no run has written to, the file is the user's own.
        signs = (checked_files.spare_of(self._config), *(self.path / name for name in _ENTRIES))
        if any(path.exists() for path in signs):
            return stored_config.read(self._config)
        values = read_yaml(self._config) if self._config.is_file() else {}
        if not {"experiment", "preset"} <= values.keys():
            remedy = " Choose another --workdir or --run." if self._config.exists() else ""
            raise InputError(
                f"{self.path} is no run folder: it has no config.yaml from a run.{remedy}"
            )
        return values

    def holds_run(self) -> bool:
        """Whether a run has begun here. A folder with results but no settings is refused."""
        if checked_files.was_written(self._config):
            return True
        if taken := [entry for entry in _ENTRIES if (self.path / entry).exists()]:
            raise InputError(
                f"{self.path} holds {taken[0]} but no config.yaml. "
                + stored_config.remedy(self._config)
            )
        return False

    def check_own(self) -> None:
        """Refuses a folder in which a new run would replace a file that no run wrote."""
        if any((self.path / name).exists() for name in (".config.yaml", *_ENTRIES)):
            return
        for path in (self._config, *(self.path / name for name in _OTHERS)):
            if not path.exists() or checked_files.spare_of(path).exists():
                continue
            if path != self._config or not path.read_bytes().startswith(b"# checksum"):
                raise InputError(
                    f"{path} is not from a run. Move it away, or choose another --workdir."
                )

    def inputs(self) -> dict[str, str]:
        """The digests that `begin` was given."""
        return self._read_if_written(self._inputs)

    def check_unused(self) -> None:
        if self._config.exists():
            with self._lock():
                pass

    def in_use(self) -> bool:
        try:
            self.check_unused()
        except InputError:
            return True
        return False

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Makes the folder this process's alone. The system frees the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock():
            yield

    def _lock(self) -> filelock.AcquireReturnProxy:
        try:
            # Whoever only looks holds it for a moment.
            return filelock.FileLock(self.path / ".lock").acquire(timeout=0.2)
        except filelock.Timeout:
            raise InputError(
                f"Another process is using {self.path}. Stop it, or choose another --workdir."
            ) from None

    def begin(
        self, settings: config.Settings, inputs: dict[str, str], description: Mapping[str, Any] = {}
    ) -> None:
        """Records the settings. Only a finished run has a summary."""
        if self._summary.exists() and not self.readable_summary():
            _log.warning(f"{self._summary} is damaged. The run writes it again when it finishes.")
        self._summary.unlink(missing_ok=True)
        stored_config.write(self._config, settings.to_yaml())
        for path, values in ((self._description, description), (self._inputs, inputs)):
            if values:
                checked_files.write_with_spare(path, checked_files.to_json(values))

    def finish(self, summary: dict[str, Any]) -> None:
        write_atomically(self._summary, checked_files.to_json(summary))

    def finished_steps(self) -> int:
        """The length of the finished run here, or 0. A run whose summary is damaged can resume."""
        return self.readable_summary().get("steps", 0)

    def summary(self) -> dict[str, Any]:
        """Empty unless the run has finished. Raises `Damaged` if it is not as it was written."""
        refuse_later_format(self.path)
        if not self._summary.exists():
            return {}
        remedy = (
            "Repeat the training command to write it again. For an imported policy, import into a "
            "new folder."
        )
        try:
            summary = checked_files.read_json(self._summary)
        except Damaged as damage:
            raise Damaged(self._summary, damage.problem, remedy) from None
        if not isinstance(summary.get("steps"), int):
            raise Damaged(self._summary, "has no steps", remedy)
        return summary

    def readable_summary(self) -> dict[str, Any]:
        """The summary, or nothing if it is damaged."""
        try:
            return self.summary()
        except Damaged:
            return {}

    def _read_if_written(self, path: Path) -> dict[str, Any]:
        return checked_files.read_with_spare(path) if checked_files.was_written(path) else {}
