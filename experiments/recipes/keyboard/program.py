"""`experiments.option_keyboard`: the keyboard's studies, and universal successor features."""

import dataclasses
from typing import Any, ClassVar

from agents.settings import Config, InputError, setting
from experiments.formats.model import Model
from experiments.hardware import hosts
from experiments.recipes.keyboard import stored, studies, trained
from experiments.recipes.keyboard.online import ATARI_PROGRAM, UNIVERSAL_PROGRAM
from experiments.recipes.keyboard.task import StudyTask
from experiments.settings.commands import Command, Evaluation, Opening
from experiments.storage.run_folder import RunFolder
from experiments.training.program import Program
from experiments.training.stopwatch import Stopwatch


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ExportFlags(Config):
    topic: ClassVar[str] = "A keyboard study (every one but atari, universal and trip)"

    part: str = setting("", "What to export: keyboard, phi, or a numbered one such as phi_3.")
    seed_index: int = setting(0, "Which seed to use, counting from 0.", at_least=0)


class _KeyboardProgram(Program):
    export_flags = _ExportFlags()

    def __init__(self, loader: str) -> None:
        online = {**ATARI_PROGRAM.presets, **UNIVERSAL_PROGRAM.presets}
        super().__init__(stored.EXPERIMENT, {**studies.STUDIES, **online})
        self.loader = f"experiments.keyboards.{loader}"

    def for_preset(self, preset: str) -> Program:
        if preset in UNIVERSAL_PROGRAM.presets:
            return UNIVERSAL_PROGRAM
        return {"atari": ATARI_PROGRAM, "phi": _PHI_PROGRAM}.get(preset, PROGRAM)

    def make_driver(self, command: Command, stopwatch: Stopwatch) -> StudyTask:
        if hosts.count() > 1:
            raise InputError("A study runs in one process. For more machines, sweep over --seed.")
        return StudyTask(command.settings, stopwatch)

    def score(self, evaluation: Evaluation, given: dict[str, Any]) -> dict[str, Any]:
        if RunFolder(evaluation.run).stored_values().keys() & {"world", "cumulants"}:
            raise InputError(
                f"{evaluation.run} was trained on a world or cumulants of your own, whose code it "
                f"does not hold. Load it with {self.loader}, and use agents.keyboard.play."
            )
        raise InputError(
            f"{evaluation.run} is a Scavenger study, whose scores are in its summary.json. For a "
            "new task, give it to another study of experiments.option_keyboard as --keyboard or "
            "--phi."
        )

    def model(self, opening: Opening, format: str, given: dict[str, Any]) -> Model:
        flags = _ExportFlags(**given)
        saved = stored.load(opening.run, flags.part, opening.checkpoint)
        part = saved.seed(flags.seed_index)
        return trained.make_model(part, saved.values, step=saved.step, seed_index=flags.seed_index)


PROGRAM, _PHI_PROGRAM = _KeyboardProgram("load_keyboard"), _KeyboardProgram("load_phi")
