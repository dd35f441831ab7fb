"""`experiments.option_keyboard`: the studies on Scavenger, and the Atari keyboard."""

import dataclasses
from typing import Any, ClassVar

from agents.settings import Config, InputError, setting
from experiments.formats.model import Model
from experiments.recipes.keyboard import atari, exported, stored, studies
from experiments.recipes.keyboard.task import StudyTask
from experiments.runtime import hosts
from experiments.runtime.program import Program
from experiments.runtime.requests import Evaluation, Opening, Request
from experiments.runtime.stopwatch import Stopwatch


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ExportFlags(Config):
    topic: ClassVar[str] = "A keyboard study"

    part: str = setting("", "keyboard, phi, or one such as keyboard_3 or phi_3.")
    seed_index: int = setting(0, "Which of its seeds, from 0.", at_least=0)


class _KeyboardProgram(Program):
    export_flags = _ExportFlags()
    loader = "experiments.keyboards.load_keyboard"

    def for_preset(self, preset: str) -> Program:
        return atari.PROGRAM if preset in atari.PROGRAM.presets else self

    def make_task(self, request: Request, stopwatch: Stopwatch) -> StudyTask:
        if hosts.count() > 1:
            raise InputError("A study runs in one process. For more machines, sweep over --seed.")
        return StudyTask(request.recipe.settings, stopwatch)

    def score(self, evaluation: Evaluation, given: dict[str, Any]) -> dict[str, Any]:
        raise InputError(
            f"{evaluation.run} is a Scavenger study, whose scores are in its summary.json. For a "
            "new task, give it to another study of experiments.option_keyboard as --keyboard or "
            "--phi."
        )

    def model(self, opening: Opening, format: str, given: dict[str, Any]) -> Model:
        flags = _ExportFlags(**given)
        saved = stored.load(opening.run, flags.part, opening.checkpoint)
        return exported.of_stored(saved, flags.seed_index)


PROGRAM = _KeyboardProgram(stored.EXPERIMENT, {**studies.STUDIES, **atari.PROGRAM.presets})
