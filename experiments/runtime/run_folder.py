"""A run's folder: whose it is, and the files at its top."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from agents.settings import InputError
from experiments.runtime import checked_files, config, stored_config
from experiments.runtime.checked_files import Damaged, write_atomically
from experiments.runtime.versions import refuse_later
from experiments.runtime.yaml_files import read_yaml

_ENTRIES = ("checkpoints", "metrics.jsonl", "summary.json", "tensorboard")

_log = logging.getLogger(__name__)


def local(path: str | os.PathLike[str]) -> Path:
    """A path as typed. No shell expands the `~` in `--flag=~/x`."""
    if "://" in str(path):
        raise InputError(f"{path} is not on this machine. Give a local or mounted path.")
    return Path(os.path.expanduser(path))


def default_path(recipe: config.Recipe, preset: config.Settings) -> Path:
    """A name that the same command gives again, and that other settings do not."""
    values, usual = recipe.settings.flat(), preset.flat()
    parts = [recipe.experiment, *(values[name] for name in preset.named_by), recipe.preset]
    parts.append(f"seed{values['seed']}")
    plain = {"seed", *preset.named_by, *preset.may_change}
    changed = sorted((k, v) for k, v in values.items() if k not in plain and v != usual[k])
    if changed:
        parts.append(hashlib.sha256(json.dumps(changed).encode()).hexdigest()[:6])
    return Path("runs", "-".join(parts))


def saved_steps(run: Path) -> list[int]:
    """The steps of a run's whole checkpoints, in order."""
    folders = (marker.parent for marker in run.glob("checkpoints/*/progress.json"))
    return sorted(int(folder.name) for folder in folders if folder.name.isdecimal())


def refuse_later_format(run: Path) -> None:
    """Refuses a run that a later qdeck has written to, whichever of its files says so."""
    if (settings := run / "config.yaml").is_file():
        refuse_later(settings, stored_config.version(settings))
    names = ("summary.json", "run.json", "inputs.json", "interface.json")
    for path in (*(run / name for name in names), *run.glob("checkpoints/*/progress.json")):
        with contextlib.suppress(Damaged):
            checked_files.read_json(path)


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

    def stored_recipe(
        self, experiments: Mapping[str, config.Presets[config.S]]
    ) -> config.Recipe[config.S]:
        """The run's settings, if it is from one of the presets of `experiments`."""
        values = self.stored_values()
        experiment, preset = values.pop("experiment"), values.pop("preset")
        if preset not in experiments.get(experiment, {}):
            raise InputError(f"{self.path} is from {experiment} ({preset}), which is unknown here.")
        # A setting that is newer than the run had its default there, whatever the preset says now.
        settings = config.form_for(experiments[experiment][preset], values).defaults()
        settings = settings.replace(**values)
        return config.Recipe(experiment, preset, settings)

    def as_begun(self, recipe: config.Recipe, forms: Sequence[dict[str, Any]]) -> config.Recipe:
        """`recipe` with whichever of `forms`, a few settings each, the run here began with."""
        values = self.stored_values() if forms and self._config.is_file() else {}
        for form in forms:
            if form.items() <= values.items():
                return dataclasses.replace(recipe, settings=recipe.settings.replace(**form))
        return recipe

    def check(self, recipe: config.Recipe) -> None:
        """Refuses a folder that holds anything that `recipe` would overwrite."""
        remedy = "Choose another --workdir"
        if not checked_files.was_written(self._config):
            if taken := [entry for entry in _ENTRIES if (self.path / entry).exists()]:
                raise InputError(
                    f"{self.path} holds {taken[0]} but no config.yaml. "
                    + stored_config.remedy(self._config)
                )
            return
        if "imported" in self.readable_summary():
            use = f", and add --init_from={self.path}" * ("init_from" in recipe.flat())
            raise InputError(f"{self.path} holds an imported policy. {remedy}{use}.")
        values = self.stored_values()
        if values.get("experiment") != recipe.experiment:
            raise InputError(f"{self._config} is not from a run of {recipe.experiment}. {remedy}.")
        resume = f"{remedy}, or resume that run with --config={self._config}."
        if values.get("preset") != recipe.preset:
            raise InputError(
                f"{self.path} holds a run of --{recipe.settings.preset_flag}={values.get('preset')}"
                f", not {recipe.preset}.\n{resume}"
            )
        # A setting that is newer than the run had its default there.
        stored, wanted = recipe.settings.defaults().flat() | values, recipe.flat()
        free = set(recipe.settings.may_change)
        reached = min(stored.get("total_steps", 0), max([0, *saved_steps(self.path)]))
        if wanted.get("total_steps", 0) < reached:
            free.remove("total_steps")
        differences = [
            f"{name} is {stored.get(name)} there and {value} here"
            for name, value in wanted.items()
            if name not in free and stored.get(name) != value
        ]
        if differences:
            raise InputError(
                f"{self.path} holds a run with other settings: {'; '.join(differences)}.\n{resume}"
            )
        began_with = self._read_if_written(self._inputs)
        for name, digest in recipe.settings.inputs().items():
            if began_with.get(name, digest) != digest:
                raise InputError(
                    f"--{name}={wanted[name]} has changed since the run in {self.path} began. "
                    f"{remedy}."
                )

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
    def claim(self, recipe: config.Recipe) -> Iterator[None]:
        """Makes the folder this process's alone. The system frees the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock():
            self.check(recipe)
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
        self, recipe: config.Recipe, inputs: dict[str, str], description: Mapping[str, Any] = {}
    ) -> None:
        """Records the settings. Only a finished run has a summary."""
        if self._summary.exists() and not self.readable_summary():
            _log.warning(f"{self._summary} is damaged. The run writes it again when it finishes.")
        self._summary.unlink(missing_ok=True)
        stored_config.write(self._config, recipe.to_yaml())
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
        remedy = "Run the run's command again, which writes it anew."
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
