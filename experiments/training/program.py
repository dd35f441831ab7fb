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
from experiments.hardware import compilation_cache, devices, hosts
from experiments.settings import config, entry, flags
from experiments.settings.commands import Command, CommandConfig, Evaluation, Opening
from experiments.settings.yaml_files import read_settings
from experiments.storage import descriptions, migrations, resuming, sources, stored_config
from experiments.storage.checkpoints import Checkpoints
from experiments.storage.run_folder import RunFolder, check_config, local, saved_steps
from experiments.training.driver import Driver
from experiments.training.loop import Loop, OnMetrics, refuse_diverged
from experiments.training.stopwatch import Stopwatch
from experiments.training.tracking import Tracker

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
        snapshot: The copy of the user's files that it was loaded from, if a sweep made one.
        own_settings: Those that its file sets. A resumed run must have the same values.
        evaluate_flags: Its own flags for `experiments.evaluate`.
        export_flags: Its own flags for `experiments.export`.
        loader: The function that loads its runs in Python.
    """

    snapshot: sources.Snapshot | None = None
    own_settings: frozenset[str] = frozenset()
    evaluate_flags = export_flags = Config()
    loader = "experiments.runs.load_run"

    def __init__(self, name: str, presets: config.Presets[Any]) -> None:
        self.name, self.presets = name, presets

    @abc.abstractmethod
    def make_driver(self, command: Command, stopwatch: Stopwatch) -> Driver: ...

    @abc.abstractmethod
    def score(self, evaluation: Evaluation, given: dict[str, Any]) -> dict[str, Any]:
        """Plays a stored policy. `given` holds the text of its `evaluate_flags`."""

    @abc.abstractmethod
    def model(self, opening: Opening, format: str, given: dict[str, Any]) -> Any:
        """A stored policy as a `formats.Model`. `given` holds the text of its `export_flags`."""

    def source(self) -> Path | None:
        """The user's file that defines it, if there is one."""
        return None

    def check_effects(self, command: Command) -> None:
        """Raises `UnusedSetting` if a setting that was chosen would have no effect."""
        return

    def check_inputs(self, settings: Any, folder: RunFolder) -> None:
        """For a run that has finished: raises `InputError` if its data have changed since."""
        return

    def default_preset(self, values: Mapping[str, Any]) -> str:
        return next(iter(self.presets))

    def resolve(self, given: dict[str, Any]) -> Any:
        """The settings that `given` chooses. It may add to that what follows from the inputs."""
        return config.resolve(self.name, self.presets, given)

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
                command = self.parse_flags(argv)
            if signal := self.train(command, psutil.Process().create_time()).signal:
                sys.exit(128 + signal)

    def parse_flags(self, argv: Sequence[str]) -> Command:
        """Checks every setting, and does no work."""
        presets, flag = self.presets, config.preset_flag(self.presets)
        command = source.name if (source := self.source()) else f"-m experiments.{self.name}"
        usage = (
            f"python {command} [flags]\n\nTrains, or resumes if the folder holds the same "
            f"run.\nDefaults depend on the {flag}: each one below is from the first {flag} that "
            "has the flag. --show_config prints the values that a run will use."
        )
        field = setting(
            next(iter(presets)), "The named set of settings to start from.", choices=tuple(presets)
        )
        options: Any = {"bases": (Config,), "namespace": {"topic": CommandConfig.topic}}
        choice = dataclasses.make_dataclass("Choice", [(flag, str, field)], frozen=True, **options)
        forms = [form for preset in presets.values() for form in config.forms(preset)]
        sections = [section for form in forms for section in form.sections().values()]
        return self.parse_values(flags.parse(argv, usage, [choice(), CommandConfig(), *sections]))

    @entry.naming_flags()
    def parse_values(self, values: Mapping[str, Any]) -> Command:
        """The same, from values by the names of their flags."""
        given, flag = dict(values), config.preset_flag(self.presets)
        options = CommandConfig(**flags.take(given, CommandConfig()))
        if options.deterministic:
            devices.make_deterministic()
        if flag in given:
            given["preset"] = choose(flag, given.pop(flag), self.presets)
        if options.config:
            given = _with_file(options.config, given, flag)
        # Before the environment is made with it.
        _refuse_secret(given, options)
        if "preset" not in given:
            folder = options.workdir and RunFolder(options.workdir)
            kept = folder and migrations.kept_preset(folder, self.presets)
            given["preset"] = kept or self.default_preset(given)
        settings = self.resolve(given)
        preset = config.form_for(self.presets[settings.preset], given)
        if options.config and stored_config.version(local(options.config)) == 1:
            given = migrations.later_defaults(self.name, settings.preset, preset) | given
            settings = config.resolve(self.name, self.presets, given)
        given = {k: v for k, v in given.items() if k in preset.flat()}
        _refuse_secret(settings.record(), options)
        return Command(settings, options, given, preset)

    def default_path(self, command: Command) -> Path:
        return resuming.default_path(command.settings, command.preset, command.given)

    def resumed_in(self, folder: RunFolder, command: Command) -> Command:
        """The command as it would run in `folder`. It is refused if that holds another run."""
        chosen = command.given.keys() | self.own_settings
        settings = resuming.as_begun(folder, command.settings, chosen)
        folder.check_own()
        return command._replace(settings=settings)

    def stored_settings(self, folder: RunFolder) -> config.Settings:
        return resuming.stored_settings(folder, self.name, self.presets)

    @entry.naming_flags()
    def train(self, command: Command, began: float, on_metrics: OnMetrics | None = None) -> Outcome:
        """Trains to the end, or until a signal comes. The run's clock counts from `began`."""
        with hosts.together():
            count = command.devices_each(jax.local_device_count(), hosts.count())
        if not hosts.is_primary():
            logging.getLogger("experiments").setLevel(logging.ERROR)
        devices.warn_of_unused_gpu()
        with devices.limited(count), compilation_cache.using(command.options.compilation_cache):
            if command.options.show_config:
                _say(f"{command.settings.to_yaml()}# devices: {', '.join(devices.describe())}")
                return Outcome(Path())
            outcome = self._train(command, began, on_metrics)
        with hosts.together():
            refuse_diverged(RunFolder(outcome.path))
        return outcome

    def _train(self, command: Command, began: float, on_metrics: OnMetrics | None) -> Outcome:
        options = command.options
        hosts.check_same(command.settings.record())
        with hosts.together():
            folder = RunFolder(options.workdir or self.default_path(command))
            command = self.resumed_in(folder, command)
            settings, program = command.settings, self.for_preset(command.settings.preset)
            module = getattr(settings.sections().get("env"), "module", "")
            snapshot = self.snapshot or sources.take(
                self.name, source := self.source(), source, filter(None, [module])
            )
            edited = descriptions.edited(folder, snapshot)
            program._refuse_other_computation(folder)
        total_steps = settings.schedule().total_steps
        if hosts.once(folder.finished_steps) >= total_steps:
            if edited and module:
                raise _edited(folder, f"{edited[0]} has been edited, which may change its scores")
            hosts.once(lambda: program.check_inputs(settings, folder))
            length = settings.length_flag
            hint = f" A larger --{length} extends it." if length in settings.record() else ""
            _say(f"{folder.path} has finished.{hint}")
            return Outcome(folder.path)
        # Before the driver is made: the other process's replay would be taken for a lack of memory.
        hosts.once(folder.check_unused)
        hosts.once(Checkpoints(folder.path).check_processes)
        devices.keep_freed_memory()
        stopwatch = Stopwatch(options.profile)
        with hosts.together():
            driver = program.make_driver(command, stopwatch)
            if not folder.holds_run():
                program.check_effects(command)
            facts = {
                "experiment": self.name,
                "preset_values": command.preset.flat(),
                "default_values": settings.defaults().flat(),
                "protocol": driver.protocol(),
                **program.describe(settings),
            }
        with contextlib.closing(driver), contextlib.ExitStack() as claim:
            hosts.once(lambda: claim.enter_context(folder.claim()))
            hosts.check_shared(folder.path)
            with hosts.together():
                # Another process may have begun a run here since the first look.
                self.resumed_in(folder, command._replace(given=settings.flat()))
            description = hosts.once(lambda: descriptions.describe(folder, snapshot, facts))
            description |= {"computation": program.computation(settings)}
            if tracker := program._tracker(command, folder):
                claim.callback(tracker.close)
            loop = Loop(
                driver, settings, folder, description, stopwatch, options, began, bool(edited)
            )
            if snapshot:
                hosts.once(lambda: snapshot.write(folder.path))
            return Outcome(folder.path, loop.run(tracker, on_metrics))

    def _refuse_other_computation(self, folder: RunFolder) -> None:
        """A run that went on with another loss, say, would be of neither method."""
        then = folder.description().get("computation") or {}
        now = then and self.computation(self.stored_settings(folder))
        if now and now["libraries"] == then["libraries"] and now != then:
            raise _edited(folder, "its code now acts or learns differently")

    def _tracker(self, command: Command, folder: RunFolder) -> Tracker | None:
        if not (command.options.wandb_project and hosts.is_primary()):
            return None
        settings = command.settings
        # This process has already imported the user's module.
        is_own = getattr(settings.sections().get("env"), "module", "")
        env = settings.record()["env"] if is_own else ""
        game = Evaluation(run=str(folder.path), env=env, episodes=1, video_seconds=_VIDEO_SECONDS)

        def film(step: int, path: Path) -> None:
            self.score(dataclasses.replace(game, checkpoint=str(step), video=str(path)), {})

        # `score` is written for a single process.
        alone = hosts.count() == 1
        project = command.options.wandb_project
        return Tracker(project, folder, settings.record(), film if alone else None)


def started(argv: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    """Acts on the flags that must come before JAX first uses a device, as an import may make it."""
    options = flags.parse_known(CommandConfig(), argv)
    if options.deterministic:
        devices.make_deterministic()
    return hosts.joined(options)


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


def _refuse_secret(values: Mapping[str, Any], options: CommandConfig) -> None:
    """A run that has stored one may go on. No resume can change its arguments."""
    if not (options.workdir and saved_steps(local(options.workdir))):
        secret_names.refuse(str(values.get("env_args", "")))


def _with_file(path: str, given: dict[str, Any], flag: str) -> dict[str, Any]:
    """The settings in a file, under those `given`."""
    check_config(local(path))
    values = migrations.renamed(read_settings(local(path)))
    if names := sorted(values.keys() & vars(CommandConfig()).keys()):
        raise InputError(f"{path} sets {names[0]}, which only the command line can: --{names[0]}.")
    if flag in values:
        values["preset"] = values.pop(flag)
    if "experiment" in values and "preset" in given and given["preset"] != values.get("preset"):
        raise InputError(
            f"{path} holds every setting of a run, so nothing of --{flag}={given['preset']} would "
            "be left. Leave out one of the two."
        )
    return values | given
