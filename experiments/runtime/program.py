"""A training program, from its command line to its loop."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from agents.settings import Config, InputError, choose, setting
from experiments.runtime import config, devices, flags, hosts, run_folder
from experiments.runtime.checkpoints import Checkpoints
from experiments.runtime.loop import Loop
from experiments.runtime.stopwatch import Stopwatch
from experiments.runtime.task import Task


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
        by_length: Those that its length chose. A run that is extended keeps its own.
    """

    recipe: config.Recipe
    invocation: Invocation
    given: set[str]
    by_length: set[str]

    def within(self, folder: run_folder.RunFolder) -> config.Recipe:
        """The recipe that would run in `folder`. It is refused if that holds another run."""
        recipe = folder.as_begun(self.recipe, self.by_length)
        folder.check(recipe)
        return recipe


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
                devices.use(request.invocation.num_devices)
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
        by_length = config.set_by_length(presets[recipe.preset]) - given.keys()
        return Request(recipe, invocation, set(given), by_length)

    def _train(self, request: Request) -> None:
        recipe, invocation, *_ = request
        usual = config.form_for(self.presets[recipe.preset], recipe.flat())
        hosts.check_same(recipe.flat())
        with hosts.together():
            folder = run_folder.RunFolder(
                invocation.workdir or run_folder.default_path(recipe, usual)
            )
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
    values = config.read_yaml(run_folder.local(path))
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
