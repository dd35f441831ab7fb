"""Finds the program that a name, a file or a run folder stands for."""

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agents.settings import Config, InputError, suggest
from experiments.settings.commands import Opening
from experiments.storage.run_folder import RunFolder, local
from experiments.training.agent_program import AgentProgram
from experiments.training.program import Program
from experiments.training.stored import Stored

BUILT_IN = {
    "dqn": ("dqn.programs", "ANY"),
    "dqn_atari": ("dqn.programs", "ATARI"),
    "dqn_cartpole": ("dqn.programs", "CARTPOLE"),
    "sac": ("actor_critic.sac", "PROGRAM"),
    "ppo": ("actor_critic.ppo", "PROGRAM"),
    "offline": ("offline.program", "PROGRAM"),
    "option_keyboard": ("keyboard.program", "PROGRAM"),
    "sequence_policy": ("sequence.program", "PROGRAM"),
}
# The one preset of an experiment whose config is no built-in agent's.
OWN_PRESET = "default"
# The experiments' files that are being run by `load_file`, and so must not start to train.
loading: list[Path] = []

AnyExperiment = Program | str | os.PathLike[str]


def find(experiment: AnyExperiment) -> Program:
    """From the name of a built-in command, or a .py file that defines `EXPERIMENT`."""
    if isinstance(experiment, Program):
        return experiment
    if path := own_file(experiment):
        return load_file(path)
    text = str(experiment).strip()
    if (name := _name(text)) in BUILT_IN:
        module, attribute = BUILT_IN[name]
        return getattr(importlib.import_module(f"experiments.recipes.{module}"), attribute)
    if text.endswith(".py") or os.sep in text:
        raise InputError(f"--experiment={text}: there is no such file.")
    raise InputError(
        f"--experiment={text} is no training program, and no .py file. {suggest(name, BUILT_IN)}"
    )


def own_file(experiment: str | os.PathLike[str]) -> Path | None:
    """The user's file that `experiment` names, if it names one."""
    text = str(experiment).strip()
    is_ours = local(text).resolve().parent == Path(__file__).resolve().parents[1]
    if _name(text) in BUILT_IN and (is_ours or not text.endswith(".py")):
        return None
    return next((p.resolve() for p in (local(text), local(f"{text}.py")) if p.is_file()), None)


def built_in() -> list[Program]:
    """Every program that opens runs of a built-in command."""
    programs = map(find, BUILT_IN)
    return list({each.for_preset(name): None for each in programs for name in each.presets})


def for_run(path: str | os.PathLike[str], experiment: AnyExperiment | None = None) -> Program:
    """It imports no file that the folder names: the user passes that as `experiment`."""
    folder = RunFolder(path)
    values = folder.stored_values()
    name = str(values["experiment"])
    # A user's own PPO may be called ppo, and then has none of the built-in one's presets.
    if not (experiment or (name in BUILT_IN and values["preset"] != OWN_PRESET)):
        file = folder.description().get("file") or "FILE.py"
        raise InputError(
            f"{folder.path} is from the experiment {name}, and opening a folder imports no code. "
            f"Name its file: --experiment={file}, or in Python experiment=EXPERIMENT."
        )
    program = find(experiment or name)
    if program.name != name:
        raise InputError(f"{folder.path} is from the experiment {name}, not {program.name}.")
    return program.for_preset(values["preset"])


def load(
    path: str | os.PathLike[str],
    checkpoint: str | int = "best",
    experiment: AnyExperiment | None = None,
    seed_index: int | None = None,
) -> Stored:
    """The policy of an `Agent` or a `RecurrentAgent`."""
    if not isinstance(program := for_run(path, experiment), AgentProgram):
        raise InputError(f"{path} is from {program.name}. Load it with {program.loader}.")
    return program.load(path, checkpoint, seed_index)


def check_flags(program: Program, opening: Opening, declared: Config, given: Iterable[str]) -> None:
    """Refuses those of `given` that are another program's."""
    foreign = [name for name in given if name not in vars(declared)]
    if opening.env and not isinstance(program, AgentProgram):
        foreign.append("env")
    if foreign:
        raise InputError(
            f"--{foreign[0]} has no meaning for {opening.run}, a run of {program.name}. "
            "Leave it out."
        )


def _name(text: str) -> str:
    return re.sub(r"^experiments[./]|\.py$", "", text)


def load_file(path: Path, copy: Path | None = None) -> Program:
    """Runs the file, or a `copy` in its place, as `python` would but not as `__main__`."""
    if path.suffix != ".py":
        raise InputError(f"--experiment={path} must be a .py file.")
    path = path.resolve()
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    spec: Any = importlib.util.spec_from_file_location(f"qdeck_experiment_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    loading.append(path)
    try:
        # Cached bytecode would hide an edit made within a second of the last.
        exec(compile((copy or path).read_bytes(), copy or path, "exec"), vars(module))
    except SystemExit as error:
        raise InputError(
            f'{path} exits when it is imported. Put that code under `if __name__ == "__main__":`.'
        ) from error
    finally:
        loading.pop()
    if not isinstance(program := getattr(module, "EXPERIMENT", None), Program):
        raise InputError(f"{path} must define EXPERIMENT = Experiment(...), outside any function.")
    return program
