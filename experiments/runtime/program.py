"""What every command does around its own work."""

import dataclasses
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

from agents.settings import Config, InputError, choose, setting
from experiments.runtime import config, devices, flags, run_folder
from experiments.runtime.loop import Loop
from experiments.runtime.stopwatch import Stopwatch
from experiments.runtime.task import RunError, Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Invocation(Config):
    """Flags that change nothing in what is learned, and are not stored."""

    config: str = setting("", "A YAML file of settings. It overrides the preset, and flags it.")
    workdir: str = setting("", "The run's folder. By default a named one under runs/.")
    show_config: bool = setting(False, "Print the resolved settings and the devices, and exit.")
    profile: bool = setting(False, "Time each part of the loop. Parts then no longer overlap.")
    trace: bool = setting(False, "Write a JAX trace of two seconds' learning to tensorboard/.")


def run(main: Callable[[Sequence[str]], object]) -> None:
    """Calls `main` with the command line. What a user can mend ends with no traceback."""
    handler = logging.StreamHandler()
    for package in ("envs", "experiments"):
        logger = logging.getLogger(package)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    # Orbax logs a traceback of each error that it then raises.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    sys.unraisablehook = _report_unraisable
    try:
        main(sys.argv[1:])
    except (InputError, RunError) as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {subject}{error.strerror or error}.")
    except KeyboardInterrupt:
        sys.exit(130)


def _report_unraisable(event: Any) -> None:
    # After a failed save, each of Orbax's other writes calls back into the loop that it has closed.
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def _with_file(path: str, given: dict[str, Any], flag: str) -> dict[str, Any]:
    """The settings in a file, under those `given`."""
    values = config.read_yaml(run_folder.local(path))
    for name in sorted(values.keys() & vars(_Invocation()).keys()):
        raise InputError(f"{path} sets {name}, which only the command line can: --{name}.")
    if flag in values:
        values["preset"] = values.pop(flag)
    if "experiment" in values and "preset" in given and given["preset"] != values.get("preset"):
        raise InputError(
            f"{path} holds every setting of a run, so nothing of --{flag}={given['preset']} would "
            "be left. Leave out one of the two."
        )
    return values | given


def train(
    experiment: str,
    presets: config.Presets[config.S],
    make_task: Callable[[Any, Stopwatch], Task],
    argv: Sequence[str],
) -> None:
    """Starts or resumes the run that `argv` describes. The first preset is the default."""
    flag = config.preset_flag(presets)
    usage = (
        f"python -m experiments.{experiment} [flags]\n\n"
        "Trains, or resumes if the folder holds the same run.\n"
        f"Each default is that of the first {flag} with the flag. --show_config prints another's."
    )
    field = setting(next(iter(presets)), "The settings to start from.", choices=tuple(presets))
    choice = dataclasses.make_dataclass(
        "Choice", [(flag, str, field)], bases=(Config,), frozen=True
    )
    forms = [form for preset in presets.values() for form in config.forms(preset)]
    sections = [section for form in forms for section in form.sections().values()]
    given = flags.parse(argv, usage, [choice(), _Invocation(), *sections])
    invocation = _Invocation(**flags.take(given, _Invocation()))
    if flag in given:
        given["preset"] = choose(flag, given.pop(flag), presets)
    if invocation.config:
        given = _with_file(invocation.config, given, flag)
    recipe = config.resolve(experiment, presets, given)
    if invocation.show_config:
        print(f"{recipe.to_yaml()}# devices: {', '.join(devices.describe())}")
        return

    usual = config.form_for(presets[recipe.preset], given)
    workdir = invocation.workdir or run_folder.default_path(recipe, usual)
    folder = run_folder.RunFolder(workdir)
    recipe = folder.as_begun(recipe, given)
    folder.check(recipe)
    if folder.finished_steps() >= recipe.settings.schedule().total_steps:
        extensible = "total_steps" in recipe.flat()
        print(f"{folder.path} has finished." + " A larger --total_steps extends it." * extensible)
        return
    # Before the task is made: the other process's replay would be taken for a lack of memory.
    folder.check_unused()
    devices.keep_freed_memory()
    stopwatch = Stopwatch(invocation.profile)
    task = make_task(recipe.settings, stopwatch)
    with folder.claim(recipe):
        Loop(task, recipe, folder, stopwatch, invocation.trace).run()
