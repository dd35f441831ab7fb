"""A grid as points that have been checked, each with its flags and its folder's name."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agents.settings import InputError
from experiments.recipes import catalog
from experiments.runtime.program import Program
from experiments.runtime.run_folder import RunFolder, saved_steps
from experiments.runtime.sweeps import Point, Sweep
from experiments.runtime.yaml_files import flag_name
from launch import grid

# The launcher gives these, or they would run nothing.
_RESERVED = ("workdir", "show_config", "cluster", "coordinator", "num_processes", "process_id")
_LONGEST_VALUE, _LONGEST_NAME = 40, 160


def named(fixed: Sequence[str]) -> set[str]:
    """The flags that a command line may be setting."""
    names = {flag_name(word.partition("=")[0]) for word in fixed if word.startswith("-")}
    return names | {word[4:] for word in fixed if word.startswith("--no") and "=" not in word}


def make(experiment: str, axes: grid.Axes, fixed: Sequence[str], devices: int = 0) -> Sweep:
    """Each point's flags are spelled out, so that no later edit of a --config file changes it."""
    for name in sorted(named(fixed) & axes.keys()):
        raise InputError(f"--{name} is both in the grid and among the fixed flags. Leave out one.")
    for name in sorted((named(fixed) | axes.keys()) & set(_RESERVED)):
        hint = "Give it before the --." if name == "workdir" else "Leave it out."
        raise InputError(f"--{name} is no flag for a sweep's points. {hint}")
    program, points = _program(experiment), {}
    for values in grid.combinations(axes):
        try:
            request = program.understand([*fixed, *_flags(values)])
            if devices:
                request.devices_each(devices)
        except InputError as error:
            raise InputError(f"At {' '.join(_flags(values)) or 'the start'}: {error}") from error
        recipe, invocation, given, _ = request
        chosen = {recipe.settings.preset_flag: recipe.preset}
        chosen |= {name: value for name, value in recipe.settings.flat().items() if name in given}
        chosen |= {
            k: v
            for k in ("profile", "trace", "num_devices", "deterministic")
            if (v := getattr(invocation, k))
        }
        name = _folder_name({axis: chosen.get(axis, text) for axis, text in sorted(values.items())})
        points[name] = Point(name, _flags(chosen), recipe.settings.schedule().total_steps)
    return Sweep(program.name, list(points.values()))


def check_folders(sweep: Sweep, root: Path) -> None:
    """Refuses a sweep that would meet another run in one of its folders, or lack an input."""
    if (root / "config.yaml").exists():
        raise InputError(f"{root} holds a single run. Choose another --workdir for the sweep.")
    program = _program(sweep.experiment)
    for point in sweep.points:
        request, folder = program.understand(point.flags), RunFolder(root / point.name)
        if not saved_steps(folder.path):
            request.recipe.settings.check_paths()
        try:
            folder.stored_values()
        except InputError:
            continue  # It is new, or damaged. That is for its own run to find.
        try:
            program.within(folder, request)
        except InputError as error:
            cause = str(error).splitlines()[0].removesuffix(" Choose another --workdir.")
            raise InputError(f"{cause}\nUndo that, or choose another --workdir.") from error


def _program(experiment: str) -> Program:
    """Here it only reads flags: other processes do the work."""
    import jax

    # Some settings are checked with arrays, and the points need all of the GPU's memory.
    jax.config.update("jax_platforms", "cpu")
    return catalog.find(experiment)


def _flags(values: dict[str, Any]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


def _folder_name(values: dict[str, Any]) -> str:
    """As `env=Pong_seed=0`. If a value had to be respelled or cut, a digest keeps it apart."""
    exact = "_".join(f"{name}={value}" for name, value in values.items())
    plain = "_".join(
        f"{name}={re.sub(r'[^A-Za-z0-9_.+-]+', '-', str(value))[-_LONGEST_VALUE:]}"
        for name, value in values.items()
    )[:_LONGEST_NAME]
    digest = hashlib.sha256(exact.encode(errors="surrogateescape")).hexdigest()[:8]
    return (plain if plain == exact else f"{plain}_{digest}") or "run"
