"""A grid as points that have been checked, each with its flags and its folder's name."""

import hashlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from agents.settings import InputError
from envs import secret_names
from experiments.recipes import catalog
from experiments.settings.commands import CommandConfig, UnusedSetting
from experiments.settings.yaml_files import flag_name
from experiments.storage import shared, sources, sweeps
from experiments.storage.run_folder import RunFolder, saved_steps
from experiments.storage.searches import Search
from experiments.storage.sweeps import Point, Sweep
from experiments.training.agent_settings import AgentSettings
from experiments.training.program import Program
from launch import grid, snapshot

# The launcher gives these, or they would run nothing.
_RESERVED = (
    *("workdir", "compilation_cache", "show_config", "stop_at"),
    *("cluster", "coordinator", "num_processes", "process_id"),
)
_PASSED_ON = ("profile", "trace", "num_devices", "deterministic", "resume_seconds", "wandb_project")
_LONGEST_VALUE, _LONGEST_NAME = 40, 160
_CACHES = "~/.cache/qdeck/compiled"
EDITED = "changed since an earlier launch of this sweep"


class Plan(NamedTuple):
    """A sweep that is about to run. `code` is the user's own, if it needs any."""

    program: Program
    points: list[Point]
    code: sources.Snapshot | None
    search: Search | None = None

    def arguments(self, point: Point, root: object) -> list[str]:
        """What follows `python` to run a point."""
        module = [f"experiments.{self.program.name}"]
        if self.code:
            module = ["launch.train", f"{root}/{self.code.folder()}"]
        shared = [f"--compilation_cache={folder}"] if (folder := cache(root)) else []
        stop = [f"--stop_at={point.until}"] if 0 < point.until < point.steps else []
        return ["-m", *module, *point.flags, *stop, *shared, f"--workdir={root}/{point.name}"]

    def write(self, root: Path) -> None:
        if self.code:
            self.code.write(root)
        Sweep(self.program.name, self.points, self.search).write(root)

    def check_folders(self, root: Path) -> None:
        """Refuses a sweep that would meet another run in one of its folders, or lack an input."""
        if (root / "config.yaml").exists():
            raise InputError(f"{root} holds a single run. Choose another --workdir for the sweep.")
        sweeps.check_own(root, self.points, bool(self.search))
        for point in (point for point in self.points if not point.dropped):
            request, folder = self.program.parse_flags(point.flags), RunFolder(root / point.name)
            if not saved_steps(folder.path):
                request.settings.check_paths()
                if source := request.settings.flat().get("init_from"):
                    shared.check_source(source)
            try:
                folder.stored_values()
            except InputError:
                continue  # It is new, or damaged. That is for its own run to find.
            try:
                self.program.resumed_in(folder, request)
            except InputError as error:
                cause = str(error).splitlines()[0].removesuffix(" Choose another --workdir.")
                raise InputError(f"{cause}\nUndo that, or choose another --workdir.") from error
        if self.code and (names := self.code.changed(root)):
            print(
                f"{', '.join(names)} {'have' if names[1:] else 'has'} {EDITED}. The points that "
                "start now run the edited code, and those that resume refuse it if it learns "
                "differently. Those that have finished, run or are "
                f"queued keep the earlier code, which is in the sweep's {sources.FOLDER}/. To run "
                "the same code in every point, choose another --workdir.",
                file=sys.stderr,
            )

    def check_agents(self) -> None:
        """Refuses a flag that the agent never uses, in the first point and the last.

        Tracing each point's agent would take too long. Any other refusal is left to the point,
        since it may depend on the machine.
        """
        for point in self.points[:: max(1, len(self.points) - 1)]:
            try:
                request = self.program.parse_flags(point.flags)
                self.program.for_preset(request.settings.preset).check_effects(request)
            except UnusedSetting as error:
                raise InputError(f"At {point.name}: {error}") from error
            except InputError:
                continue


def cache(root: object) -> str:
    """Where a sweep's points share compiled programs, unless the user has given JAX a folder.

    It is not in the sweep's folder: that may come from someone else, and this holds machine code.
    """
    digest = hashlib.sha256(os.fsencode(str(root))).hexdigest()[:16]
    return "" if os.environ.get("JAX_COMPILATION_CACHE_DIR") else f"{_CACHES}/{digest}"


def named(fixed: Sequence[str]) -> set[str]:
    """The flags that a command line may be setting."""
    names = {flag_name(word.partition("=")[0]) for word in fixed if word.startswith("-")}
    return names | {word[4:] for word in fixed if word.startswith("--no") and "=" not in word}


def make(
    experiment: str,
    axes: grid.Axes,
    fixed: Sequence[str],
    devices: int = 0,
    remote: bool = False,
    prefix: str = "",
) -> Plan:
    """Each point's flags are spelled out, so that no later edit of a --config file changes it.

    `remote` points run where the user's files are not, so `--env` names a module in place of one.
    The names of their folders begin with `prefix`.
    """
    if name := min(named(fixed) & axes.keys(), default=""):
        raise InputError(f"--{name} is both in the grid and among the fixed flags. Leave out one.")
    if name := min((named(fixed) | axes.keys()) & set(_RESERVED), default=""):
        hint = "Give it before the --." if name == "workdir" else "Leave it out."
        raise InputError(f"--{name} is no flag for a sweep's points. {hint}")
    # Before any message quotes a point's flags.
    for text in axes.get("env_args", []):
        secret_names.refuse(text)
    _use_cpu()
    program, points, modules = catalog.find(experiment), {}, set()
    for values in grid.combinations(axes):
        try:
            request = program.parse_flags([*fixed, *_flags(values)])
            if devices:
                request.devices_each(devices)
            env: Any = request.settings.sections().get("env")
            if (module := getattr(env, "module", "")) and module not in modules:
                env.spec()
                modules.add(module)
        except InputError as error:
            raise InputError(f"At {' '.join(_flags(values)) or 'the start'}: {error}") from error
        settings, options, given, _ = request
        chosen = {settings.preset_flag: settings.preset}
        chosen |= {name: value for name, value in settings.flat().items() if name in given}
        chosen |= {
            k: v for k in _PASSED_ON if (v := getattr(options, k)) != getattr(CommandConfig(), k)
        }
        name = _folder_name({axis: chosen.get(axis, text) for axis, text in sorted(values.items())})
        name = "_".join(filter(None, [prefix, name])) or "run"
        if remote and module.endswith(".py"):
            chosen["env"] = env.env.replace(f":{module}:", f":{Path(module).stem}:", 1)
        protocol = settings.protocol() if isinstance(settings, AgentSettings) else None
        steps = settings.schedule().total_steps
        points[name] = Point(name, _flags(chosen), steps, protocol=protocol)
    code = sources.take(program.name, catalog.own_file(experiment), program.source(), modules)
    return Plan(program, list(points.values()), code)


def shipped(folder: Path) -> Plan:
    """The plan that a launcher wrote to `folder` for this machine. It runs the code there."""
    _use_cpu()
    sweep = sweeps.read(folder)
    if copy := next(folder.glob(f"{sources.FOLDER}/*"), None):
        return Plan(snapshot.load(copy), sweep.points, sources.read(copy), sweep.search)
    return Plan(catalog.find(sweep.experiment), sweep.points, None, sweep.search)


def _use_cpu() -> None:
    # Some settings are checked with arrays, and the points need all of the GPU's memory.
    jax.config.update("jax_platforms", "cpu")


def _flags(values: dict[str, Any]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


def _folder_name(values: dict[str, Any]) -> str:
    """As `env=Pong_seed=0`. If a value had to be respelled or cut, a digest keeps it apart."""
    values = {k: ",".join(map(str, x)) if isinstance(x, tuple) else x for k, x in values.items()}
    exact = "_".join(f"{name}={value}" for name, value in values.items())
    plain = "_".join(
        f"{name}={re.sub(r'[^A-Za-z0-9_.+-]+', '-', str(value))[-_LONGEST_VALUE:]}"
        for name, value in values.items()
    )[:_LONGEST_NAME]
    digest = hashlib.sha256(exact.encode(errors="surrogateescape")).hexdigest()[:8]
    return plain if plain == exact else f"{plain}_{digest}"
