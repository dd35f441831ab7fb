"""A training program, from its command line to its loop."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from agents.settings import Config, InputError, choose, setting
from experiments.runtime import config, devices, flags, hosts, run_folder
from experiments.runtime.checkpoints import Checkpoints
from experiments.runtime.loop import Loop
from experiments.runtime.stopwatch import Stopwatch
from experiments.runtime.task import Task
from experiments.runtime.yaml_files import read_settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Invocation(hosts.ClusterConfig):
    """Flags that say where and how a run happens. They are not stored."""

    config: str = setting("", "A YAML file of settings. It overrides the preset, and flags it.")
    workdir: str = setting("", "The run's folder. By default a named one under runs/.")
    show_config: bool = setting(False, "Print the resolved settings and the devices, and exit.")
    profile: bool = setting(False, "Time each part of the loop. Parts then no longer overlap.")
    trace: bool = setting(False, "Write a JAX trace of two seconds' learning to tensorboard/.")
    num_devices: int = setting(0, "Devices that each process uses; 0 for all.", at_least=0)


class Request(NamedTuple):
    """A command line, understood.

    Attributes:
        given: The settings that it or its --config chose.
        by_length: What a short and a long run would set besides. An extended run keeps its own.
    """

    recipe: config.Recipe
    invocation: Invocation
    given: set[str]
    by_length: list[dict[str, Any]]

    def within(self, folder: run_folder.RunFolder) -> config.Recipe:
        """The recipe that would run in `folder`. It is refused if that holds another run."""
        recipe = folder.as_begun(self.recipe, self.by_length)
        folder.check(recipe)
        return recipe

    def devices_each(self, found: int, processes: int = 1) -> int:
        """How many of its `found` devices each process uses.

        A count that was typed must divide over all of them. A preset's own takes as many as it can.
        """
        settings, wanted = self.recipe.settings, self.invocation.num_devices
        if wanted > found:
            raise InputError(f"--num_devices={wanted} is more than the {found} that there are.")
        counts, each = {name: settings.flat()[name] for name in settings.divided}, wanted or found
        most = max(n for n in range(1, each + 1) if not any(c % n for c in counts.values()))
        for name, count in counts.items():
            if (left := -count % (each * processes)) and (
                name in self.given or wanted or processes > 1
            ):
                fewer = "processes." if processes > 1 else f"with --num_devices={most}."
                raise InputError(
                    f"--{name}={count} does not divide over {each * processes} devices. Make it a "
                    f"multiple, as --{name}={count + left}, or use fewer {fewer}"
                )
        return most


@dataclasses.dataclass(frozen=True)
class Training:
    """`python -m experiments.<experiment>`. The first preset is the default."""

    experiment: str
    presets: config.Presets[Any]
    make_task: Callable[[Any, Stopwatch], Task]

    def main(self, argv: Sequence[str]) -> None:
        """Starts or resumes the run that `argv` describes."""
        request = self.understand(argv)
        with hosts.joined(request.invocation):
            with hosts.together():
                devices.use(request.devices_each(jax.local_device_count(), hosts.count()))
            if not hosts.is_primary():
                logging.getLogger("experiments").setLevel(logging.ERROR)
            if request.invocation.show_config:
                _say(f"{request.recipe.to_yaml()}# devices: {', '.join(devices.describe())}")
            else:
                self._train(request)

    def understand(self, argv: Sequence[str]) -> Request:
        """Checks every setting, and does no work."""
        presets, flag = self.presets, config.preset_flag(self.presets)
        usage = (
            f"python -m experiments.{self.experiment} [flags]\n\n"
            "Trains, or resumes if the folder holds the same run.\nEach default is that of the "
            f"first {flag} with the flag. --show_config prints another's."
        )
        field = setting(next(iter(presets)), "The settings to start from.", choices=tuple(presets))
        choice = dataclasses.make_dataclass(
            "Choice", [(flag, str, field)], bases=(Config,), frozen=True
        )
        forms = [form for preset in presets.values() for form in config.forms(preset)]
        sections = [section for form in forms for section in form.sections().values()]
        given = flags.parse(argv, usage, [choice(), *sections, Invocation()])
        invocation = Invocation(**flags.take(given, Invocation()))
        if flag in given:
            given["preset"] = choose(flag, given.pop(flag), presets)
        if invocation.config:
            given = _with_file(invocation.config, given, flag)
        recipe = config.resolve(self.experiment, presets, given)
        by_length = config.by_length(presets[recipe.preset], given)
        return Request(recipe, invocation, set(given), by_length)

    def default_path(self, request: Request) -> Path:
        """It does not depend on the run's length, so that a larger one extends the run."""
        recipe, preset = request.recipe, self.presets[request.recipe.preset]
        usual = config.form_for(preset, recipe.flat())
        if both := config.by_length(preset):
            # A run's own config.yaml gives them all.
            own = {name: usual.flat()[name] for name in both[0]}
            is_usual = not request.by_length[0] and own.items() <= recipe.flat().items()
            short = both[0] if is_usual else request.by_length[0]
            recipe = dataclasses.replace(recipe, settings=recipe.settings.replace(**short))
            usual = config.forms(preset)[0]
        return run_folder.default_path(recipe, usual)

    def _train(self, request: Request) -> None:
        recipe, invocation, *_ = request
        hosts.check_same(recipe.flat())
        with hosts.together():
            folder = run_folder.RunFolder(invocation.workdir or self.default_path(request))
            recipe = request.within(folder)
        if hosts.once(folder.finished_steps) >= recipe.settings.schedule().total_steps:
            hint = " A larger --total_steps extends it." * ("total_steps" in recipe.flat())
            _say(f"{folder.path} has finished.{hint}")
            return
        # Before the task is made: the other process's replay would be taken for a lack of memory.
        hosts.once(folder.check_unused)
        hosts.once(Checkpoints(folder.path).check_processes)
        devices.keep_freed_memory()
        stopwatch = Stopwatch(invocation.profile)
        with hosts.together():
            task = self.make_task(recipe.settings, stopwatch)
        with contextlib.ExitStack() as claim:
            hosts.once(lambda: claim.enter_context(folder.claim(recipe)))
            hosts.check_shared(folder.path)
            Loop(task, recipe, folder, stopwatch, invocation.trace).run()


def _say(text: str) -> None:
    if hosts.is_primary():
        print(text)


def _with_file(path: str, given: dict[str, Any], flag: str) -> dict[str, Any]:
    """The settings in a file, under those `given`."""
    values = read_settings(run_folder.local(path))
    for name in sorted(values.keys() & vars(Invocation()).keys()):
        raise InputError(f"{path} sets {name}, which only the command line can: --{name}.")
    if flag in values:
        values["preset"] = values.pop(flag)
    if "experiment" in values and "preset" in given and given["preset"] != values.get("preset"):
        raise InputError(
            f"{path} holds every setting of a run, so nothing of --{flag}={given['preset']} would "
            "be left. Leave out one of the two."
        )
    return values | given
