"""How a command's settings relate to those of the run that is already in its folder."""

import dataclasses
import hashlib
import json
import logging
import re
from collections.abc import Collection, Container
from pathlib import Path
from typing import Any

from agents.settings import InputError
from envs.arguments import hidden
from experiments.settings import config
from experiments.storage import descriptions, migrations
from experiments.storage.run_folder import RunFolder, saved_steps

_REMEDY = "Choose another --workdir"

_log = logging.getLogger(__name__)


def default_path(settings: config.Settings, usual: config.Settings, given: Collection[str]) -> Path:
    """A name that the same command gives again, and that other settings do not.

    It does not depend on the run's length, so that a larger one extends the run.
    """
    path = _named(settings, usual.flat(), given)
    return migrations.earlier_path(
        settings, given, path, lambda x: RunFolder(_named(settings, x, given))
    )


def _named(settings: config.Settings, usual: dict[str, Any], given: Container[str]) -> Path:
    values, former = settings.flat(), migrations.FORMER_NAMES
    parts = [settings.experiment, *(values[name] for name in settings.named_by), settings.preset]
    exact = "-".join([*parts, f"seed{values['seed']}"])
    plain = {"seed", *settings.named_by, *settings.may_change}
    changed = sorted(
        (former.get(name, name), value)
        for name, value in values.items()
        if name in given and name not in plain and value != usual[name]
    )
    if (name := re.sub(r"[^\w.+-]+", "-", exact)[-200:]) != exact:
        changed.append(("name", exact))
    if changed:
        name += "-" + hashlib.sha256(json.dumps(changed).encode()).hexdigest()[:6]
    return Path("runs", name)


def stored_settings(
    folder: RunFolder, experiment: str, presets: config.Presets[config.S]
) -> config.S:
    """The settings of the run in `folder`, which must be from one of `presets`."""
    values = migrations.stored_values(folder)
    owner, preset = values.pop("experiment"), values.pop("preset")
    if owner != experiment or preset not in presets:
        raise InputError(f"{folder.path} is from {owner} ({preset}), which is unknown here.")
    # A setting that is newer than the run had its default there, whatever the preset says now.
    settings = config.form_for(presets[preset], values).defaults().replace(**values)
    return dataclasses.replace(settings, experiment=experiment, preset=preset)


def as_begun(
    folder: RunFolder, settings: config.Settings, given: Container[str]
) -> config.Settings:
    """`settings` as it would run in `folder`. It is refused if that holds anything else.

    What a run took from its preset it keeps, even if the preset has changed since.
    """
    if not folder.holds_run():
        return settings
    if "imported" in folder.readable_summary():
        use = f", and add --init_from={folder.path}" if "init_from" in settings.record() else ""
        raise InputError(f"{folder.path} holds an imported policy. {_REMEDY}{use}.")
    values = migrations.stored_values(folder)
    file = folder.path / "config.yaml"
    if values["experiment"] != settings.experiment:
        raise InputError(f"{file} is not from a run of {settings.experiment}. {_REMEDY}.")
    resume = f"{_REMEDY}, or resume that run with --config={file}."
    if values["preset"] != settings.preset:
        raise InputError(
            f"{folder.path} holds a run of --{settings.preset_flag}={values['preset']}, "
            f"not {settings.preset}.\n{resume}"
        )
    if settings.length_flag in settings.flat().keys() - values.keys():
        raise InputError(f"{folder.path} holds a run with no --{settings.length_flag}.\n{resume}")

    description, defaults = descriptions.read(folder), settings.defaults().flat()
    stored = _plain(defaults | values)
    preset = _plain(defaults | description["preset_values"])
    preset["observation_spec"] = stored.get("observation_spec")
    kept = {
        name: stored[name]
        for name, value in _plain(settings.flat()).items()
        if name not in given and value != stored[name] == preset[name]
    }
    if kept and not _differences(folder, settings, stored).keys() - kept.keys():
        settings = settings.replace(**kept)
        spelled = ", ".join(f"{name}={value}" for name, value in kept.items())
        _log.info(f"The run in {folder.path} keeps the values that it began with: {spelled}.")
    differences = _differences(folder, settings, stored)
    if phrases := [phrase for name, phrase in differences.items() if name not in kept]:
        raise InputError(
            f"{folder.path} holds a run with other settings: {'; '.join(phrases)}.\n{resume}"
        )
    for name, digest in settings.inputs().items():
        if folder.inputs().get(name, digest) != digest:
            raise InputError(
                f"--{name}={settings.flat()[name]} has changed since the run in {folder.path} "
                f"began. {_REMEDY}."
            )
    return settings


def _differences(folder: RunFolder, settings: config.Settings, stored: dict) -> dict[str, str]:
    """A phrase for each setting that may not change, and has."""
    wanted, free = _plain(settings.flat()), set(settings.may_change)
    length = settings.length_flag
    reached = min(stored.get(length, 0), max([0, *saved_steps(folder.path)]))
    if wanted.get(length, 0) < reached:
        free.remove(length)
    if wanted.get(length, 0) > reached:
        free.update(settings.movable())
    # A schedule that has followed the run's length may be given one of its own.
    free |= {name for name in settings.declared("whole_run") if not stored[name]}
    return {
        name: f"{name} is {hidden(stored[name], name)} there and {hidden(value, name)} here"
        for name, value in wanted.items()
        if name not in free and stored[name] != value
    }


def _plain(values: dict) -> dict:
    """Files give a tuple back as a list."""
    return {name: list(x) if isinstance(x, tuple) else x for name, x in values.items()}
