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
from experiments.runtime import config, descriptions, migrations
from experiments.runtime.run_folder import RunFolder, saved_steps
from experiments.runtime.task import Anneals, Task

_REMEDY = "Choose another --workdir"

_log = logging.getLogger(__name__)


def default_path(recipe: config.Recipe, usual: config.Settings, given: Collection[str]) -> Path:
    """A name that the same command gives again, and that other settings do not.

    It does not depend on the run's length, so that a larger one extends the run.
    """
    settings, path = recipe.settings, _named(recipe, usual.flat(), given)
    # The same command may have begun a run when the preset had other values.
    for before in descriptions.format1_forms(recipe.experiment, recipe.preset)[:1]:
        defaults = settings.defaults().flat()
        earlier = RunFolder(_named(recipe, defaults | before, given))
        if earlier.path != path and earlier.holds_run():
            stored = defaults | earlier.stored_values()
            named = (name for name in given if name not in settings.may_change)
            if all(stored.get(name) == settings.flat()[name] for name in named):
                return earlier.path
    return path


def _named(recipe: config.Recipe, usual: dict[str, Any], given: Container[str]) -> Path:
    settings = recipe.settings
    values, former = settings.flat(), migrations.FORMER_NAMES
    parts = [recipe.experiment, *(values[name] for name in settings.named_by), recipe.preset]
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


def stored_recipe(
    folder: RunFolder, experiment: str, presets: config.Presets[config.S]
) -> config.Recipe[config.S]:
    """The settings of the run in `folder`, which must be from one of `presets`."""
    values = _stored_values(folder)
    owner, preset = values.pop("experiment"), values.pop("preset")
    if owner != experiment or preset not in presets:
        raise InputError(f"{folder.path} is from {owner} ({preset}), which is unknown here.")
    # A setting that is newer than the run had its default there, whatever the preset says now.
    settings = config.form_for(presets[preset], values).defaults().replace(**values)
    return config.Recipe(experiment, preset, settings)


def as_begun(folder: RunFolder, recipe: config.Recipe, given: Container[str]) -> config.Recipe:
    """`recipe` as it would run in `folder`. It is refused if that holds anything else.

    What a run took from its preset it keeps, even if the preset has changed since.
    """
    if not folder.holds_run():
        return recipe
    if "imported" in folder.readable_summary():
        use = f", and add --init_from={folder.path}" if "init_from" in recipe.flat() else ""
        raise InputError(f"{folder.path} holds an imported policy. {_REMEDY}{use}.")
    values, settings = _stored_values(folder), recipe.settings
    file = folder.path / "config.yaml"
    if values["experiment"] != recipe.experiment:
        raise InputError(f"{file} is not from a run of {recipe.experiment}. {_REMEDY}.")
    resume = f"{_REMEDY}, or resume that run with --config={file}."
    if values["preset"] != recipe.preset:
        raise InputError(
            f"{folder.path} holds a run of --{settings.preset_flag}={values['preset']}, "
            f"not {recipe.preset}.\n{resume}"
        )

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
    return dataclasses.replace(recipe, settings=settings)


def warn_of_new_length(folder: RunFolder, settings: config.Settings, task: Task) -> None:
    """A schedule jumps when its length changes, as it may when a run is extended."""
    values, stored = settings.flat(), folder.stored_values()
    for name in settings.declared("whole_run"):
        before, now = (each.get(name) or each["total_steps"] for each in (stored, values))
        old = new = None
        if before != now and isinstance(task, Anneals):
            old, new = (task.learning_rate(settings.replace(**{name: n})) for n in (before, now))
        if before == now or (old is not None and old == new):
            continue
        effect = "its schedule jumps"
        if old is not None and new is not None:
            verb = "raises" if new > old else "lowers"
            effect = f"that {verb} the learning rate from {old:.3g} to {new:.3g}"
        advice = f" To avoid that, stop and add --{name}={before} --workdir={folder.path}."
        _log.warning(
            f"--{name} was in effect {before:,} and is now {now:,}: {effect}."
            + ("" if values[name] else advice)
        )


def _differences(folder: RunFolder, settings: config.Settings, stored: dict) -> dict[str, str]:
    """A phrase for each setting that may not change, and has."""
    wanted, free = _plain(settings.flat()), set(settings.may_change)
    reached = min(stored.get("total_steps", 0), max([0, *saved_steps(folder.path)]))
    if wanted.get("total_steps", 0) < reached:
        free.remove("total_steps")
    if wanted.get("total_steps", 0) > reached:
        free.update(settings.movable())
    # A schedule that has followed the run's length may be given one of its own.
    free |= {name for name in settings.declared("whole_run") if not stored[name]}
    return {
        name: f"{name} is {hidden(stored[name], name)} there and {hidden(value, name)} here"
        for name, value in wanted.items()
        if name not in free and stored[name] != value
    }


def kept_preset(workdir: str, presets: Container[str]) -> str:
    """That of a run which keeps its spec, since the default follows today's spec. Otherwise ""."""
    values = (
        _stored_values(RunFolder(workdir)) if workdir and RunFolder(workdir).holds_run() else {}
    )
    return (
        values["preset"] if values.get("observation_spec") and values["preset"] in presets else ""
    )


def _stored_values(folder: RunFolder) -> dict[str, Any]:
    """A run outside Atari from before --image_layout keeps its reading of observations."""
    values = folder.stored_values()
    is_earlier = "env_args" in values and not values.keys() & {"image_layout", "noop_max"}
    if is_earlier and (spec := folder.description().get("env_spec")):
        values["observation_spec"] = json.dumps(spec["observation"])
    return values


def _plain(values: dict) -> dict:
    """Files give a tuple back as a list."""
    return {name: list(x) if isinstance(x, tuple) else x for name, x in values.items()}
