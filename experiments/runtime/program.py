"""A training program: from its flags to its loop, and from a run folder back to its policy."""

import abc
import contextlib
import dataclasses
import logging
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import psutil

from agents.settings import Config, InputError, choose, setting
from envs import secret_names
from experiments.runtime import (
    config,
    descriptions,
    devices,
    entry,
    flags,
    hosts,
    migrations,
    resuming,
    sources,
    stored_config,
)
from experiments.runtime.checkpoints import Checkpoints
from experiments.runtime.loop import Loop, OnMetrics, refuse_diverged
from experiments.runtime.requests import Evaluation, Invocation, Opening, Request
from experiments.runtime.run_folder import RunFolder, check_config, local, saved_steps
from experiments.runtime.stopwatch import Stopwatch
from experiments.runtime.task import Task
from experiments.runtime.tracking import Tracker
from experiments.runtime.yaml_files import read_settings

_VIDEO_SECONDS = 60


class Outcome(NamedTuple):
    """`signal` is the number of the one that stopped the run, or 0 if it has finished."""

    path: Path
    signal: int = 0


class Program(abc.ABC):
    """What the commands need of an experiment. They know nothing else about it.

    Attributes:
        name: What its run folders call it.
        presets: Its settings to start from.
        source: The user's file that defines it, if there is one.
        snapshot: The copy of the user's files that it was loaded from, if a sweep made one.
        own_settings: Those that this file sets. A resumed run must have the same values.
        evaluate_flags: Its own flags for `experiments.evaluate`.
        export_flags: Its own flags for `experiments.export`.
        loader: The function that loads its runs in Python.
    """

    source: Path | None = None
    snapshot: sources.Snapshot | None = None
    own_settings: frozenset[str] = frozenset()
    evaluate_flags = export_flags = Config()
    loader = "experiments.runs.load_run"

    def __init__(self, name: str, presets: config.Presets[Any]) -> None:
        self.name, self.presets = name, presets

    @abc.abstractmethod
    def make_task(self, request: Request, stopwatch: Stopwatch) -> Task: ...

    @abc.abstractmethod
    def score(self, evaluation: Evaluation, given: dict[str, Any]) -> dict[str, Any]:
        """Plays a stored policy. `given` holds the text of its `evaluate_flags`."""

    @abc.abstractmethod
    def model(self, opening: Opening, format: str, given: dict[str, Any]) -> Any:
        """A stored policy as a `formats.Model`. `given` holds the text of its `export_flags`."""

    def default_preset(self, values: Mapping[str, Any]) -> str:
        return next(iter(self.presets))

    def describe(self, settings: Any) -> dict[str, Any]:
        """Further facts for `run.json`."""
        return {}

    def computation(self, settings: Any) -> dict[str, str] | None:
        """For a user's code: a `digest` of what training computes, and of its `libraries`."""
        return None

    def for_preset(self, preset: str) -> "Program":
        """The program that makes and opens the runs of one of its presets."""
        return self

    def main(self, argv: Sequence[str] | None = None) -> None:
        """Starts or resumes the run that `argv` describes: by default, the command line."""
        if argv is None:
            entry.run(self.main)
            return
        with started(argv):
            with hosts.together():
                request = self.understand(argv)
            if signal := self.train(request, psutil.Process().create_time()).signal:
                sys.exit(128 + signal)

    def understand(self, argv: Sequence[str]) -> Request:
        """Checks every setting, and does no work."""
        presets, flag = self.presets, config.preset_flag(self.presets)
        command = self.source.name if self.source else f"-m experiments.{self.name}"
        usage = (
            f"python {command} [flags]\n\nTrains, or resumes if the folder holds the same "
            f"run.\nDefaults depend on the {flag}: each one below is from the first {flag} that "
            "has the flag. --show_config prints the values that a run will use."
        )
        field = setting(
            next(iter(presets)), "The named set of settings to start from.", choices=tuple(presets)
        )
        choice = dataclasses.make_dataclass(
            "Choice",
            [(flag, str, field)],
            bases=(Config,),
            frozen=True,
            namespace={"topic": Invocation.topic},
        )
        forms = [form for preset in presets.values() for form in config.forms(preset)]
        sections = [section for form in forms for section in form.sections().values()]
        return self.request(flags.parse(argv, usage, [choice(), Invocation(), *sections]))

    def request(self, values: Mapping[str, Any]) -> Request:
        """The same, from values by the names of their flags."""
        given, flag = dict(values), config.preset_flag(self.presets)
        invocation = Invocation(**flags.take(given, Invocation()))
        if invocation.deterministic:
            devices.make_deterministic()
        if flag in given:
            given["preset"] = choose(flag, given.pop(flag), self.presets)
        if invocation.config:
            given = _with_file(invocation.config, given, flag)
        # Before the environment is made with it.
        _refuse_secret(given, invocation)
        if "preset" not in given:
            kept = resuming.kept_preset(invocation.workdir, self.presets)
            given["preset"] = kept or self.default_preset(given)
        recipe = config.resolve(self.name, self.presets, given)
        preset = config.form_for(self.presets[recipe.preset], given)
        if invocation.config and stored_config.version(local(invocation.config)) == 1:
            # The run that wrote this file had the default of each setting that came later.
            earlier = descriptions.format1_forms(self.name, recipe.preset)
            known = {name for form in earlier for name in form}
            later = {k: v for k, v in preset.defaults().flat().items() if k not in known}
            given = {k: v for k, v in later.items() if v != preset.flat()[k]} | given
            recipe = config.resolve(self.name, self.presets, given)
        given = {k: v for k, v in given.items() if k in preset.flat()}
        _refuse_secret(recipe.flat(), invocation)
        return Request(recipe, invocation, given, preset)

    def default_path(self, request: Request) -> Path:
        preset = self.presets[request.recipe.preset]
        usual = preset.usual(request.given) if isinstance(preset, config.Forms) else preset
        return resuming.default_path(request.recipe, usual, request.given)

    def within(self, folder: RunFolder, request: Request) -> Request:
        """The request as it would run in `folder`. It is refused if that holds another run."""
        chosen = request.given.keys() | self.own_settings
        recipe = resuming.as_begun(folder, request.recipe, chosen)
        folder.check_own()
        return request._replace(recipe=recipe)

    def stored_recipe(self, folder: RunFolder) -> config.Recipe:
        return resuming.stored_recipe(folder, self.name, self.presets)

    def train(self, request: Request, began: float, on_metrics: OnMetrics | None = None) -> Outcome:
        """Trains to the end, or until a signal comes. The run's clock counts from `began`."""
        with hosts.together():
            count = request.devices_each(jax.local_device_count(), hosts.count())
        if not hosts.is_primary():
            logging.getLogger("experiments").setLevel(logging.ERROR)
        with devices.limited(count):
            if request.invocation.show_config:
                _say(f"{request.recipe.to_yaml()}# devices: {', '.join(devices.describe())}")
                return Outcome(Path())
            outcome = self._train(request, began, on_metrics)
        with hosts.together():
            refuse_diverged(RunFolder(outcome.path))
        return outcome

    def _train(self, request: Request, began: float, on_metrics: OnMetrics | None) -> Outcome:
        invocation = request.invocation
        hosts.check_same(request.recipe.flat())
        with hosts.together():
            folder = RunFolder(invocation.workdir or self.default_path(request))
            request = self.within(folder, request)
            recipe, program = request.recipe, self.for_preset(request.recipe.preset)
            module = getattr(recipe.settings.sections().get("env"), "module", "")
            snapshot = self.snapshot or sources.take(
                self.name, self.source, self.source, filter(None, [module])
            )
            edited = descriptions.edited(folder, snapshot)
            program._refuse_other_computation(folder)
        total_steps = recipe.settings.schedule().total_steps
        if hosts.once(folder.finished_steps) >= total_steps:
            if edited and module:
                raise _edited(folder, f"{edited[0]} has been edited, which may change its scores")
            hint = " A larger --total_steps extends it." if "total_steps" in recipe.flat() else ""
            _say(f"{folder.path} has finished.{hint}")
            return Outcome(folder.path)
        # Before the task is made: the other process's replay would be taken for a lack of memory.
        hosts.once(folder.check_unused)
        hosts.once(Checkpoints(folder.path).check_processes)
        devices.keep_freed_memory()
        stopwatch = Stopwatch(invocation.profile)
        with hosts.together():
            task = program.make_task(request, stopwatch)
            facts = {
                "experiment": self.name,
                "preset_values": request.preset.flat(),
                "default_values": recipe.settings.defaults().flat(),
                "protocol": task.protocol(),
                **program.describe(recipe.settings),
            }
        with contextlib.closing(task), contextlib.ExitStack() as claim:
            hosts.once(lambda: claim.enter_context(folder.claim()))
            hosts.check_shared(folder.path)
            with hosts.together():
                # Another process may have begun a run here since the first look.
                self.within(folder, request._replace(given=recipe.settings.flat()))
            description = hosts.once(lambda: descriptions.describe(folder, snapshot, facts))
            description |= {"computation": program.computation(recipe.settings)}
            if tracker := program._tracker(request, folder):
                claim.callback(tracker.close)
            loop = Loop(
                task, recipe, folder, description, stopwatch, invocation, began, bool(edited)
            )
            if snapshot:
                hosts.once(lambda: snapshot.write(folder.path))
            return Outcome(folder.path, loop.run(tracker, on_metrics))

    def _refuse_other_computation(self, folder: RunFolder) -> None:
        """A run that went on with another loss, say, would be of neither method."""
        then = folder.description().get("computation") or {}
        now = then and self.computation(self.stored_recipe(folder).settings)
        if now and now["libraries"] == then["libraries"] and now != then:
            raise _edited(folder, "its code now acts or learns differently")

    def _tracker(self, request: Request, folder: RunFolder) -> Tracker | None:
        if not (request.invocation.wandb_project and hosts.is_primary()):
            return None
        recipe = request.recipe
        # This process has already imported the user's module.
        is_own = getattr(recipe.settings.sections().get("env"), "module", "")
        env = recipe.flat()["env"] if is_own else ""
        game = Evaluation(run=str(folder.path), env=env, episodes=1, video_seconds=_VIDEO_SECONDS)

        def film(step: int, path: Path) -> None:
            self.score(dataclasses.replace(game, checkpoint=str(step), video=str(path)), {})

        # `score` is written for a single process.
        alone = hosts.count() == 1
        project = request.invocation.wandb_project
        return Tracker(project, folder, recipe.flat(), film if alone else None)


def started(argv: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    """Acts on the flags that must come before JAX first uses a device, as an import may make it."""
    invocation = flags.parse_known(Invocation(), argv)
    if invocation.deterministic:
        devices.make_deterministic()
    return hosts.joined(invocation)


def _edited(folder: RunFolder, change: str) -> InputError:
    copy = folder.path / sources.FOLDER
    undo = f"Undo the edit (the run has a copy in {copy})" if copy.exists() else "Undo the edit"
    return InputError(
        f"Since the run in {folder.path} trained, {change}. {undo}, or choose another --workdir, "
        f"where --init_from={folder.path} can start from its policy."
    )


def _say(text: str) -> None:
    if hosts.is_primary():
        print(text)


def _refuse_secret(values: Mapping[str, Any], invocation: Invocation) -> None:
    """A run that has stored one may go on. No resume can change its arguments."""
    if not (invocation.workdir and saved_steps(local(invocation.workdir))):
        secret_names.refuse(str(values.get("env_args", "")))


def _with_file(path: str, given: dict[str, Any], flag: str) -> dict[str, Any]:
    """The settings in a file, under those `given`."""
    check_config(local(path))
    values = migrations.renamed(read_settings(local(path)))
    if names := sorted(values.keys() & vars(Invocation()).keys()):
        raise InputError(f"{path} sets {names[0]}, which only the command line can: --{names[0]}.")
    if flag in values:
        values["preset"] = values.pop(flag)
    if "experiment" in values and "preset" in given and given["preset"] != values.get("preset"):
        raise InputError(
            f"{path} holds every setting of a run, so nothing of --{flag}={given['preset']} would "
            "be left. Leave out one of the two."
        )
    return values | given
