"""Runs a study of the option keyboard. docs/keyboard.md describes each."""

from collections.abc import Sequence

from experiments.keyboard import atari, stored, studies
from experiments.keyboard.task import StudyTask
from experiments.runtime import program
from experiments.runtime.stopwatch import Stopwatch
from experiments.runtime.task import Task


def _make_task(study: studies.Study | atari.AtariStudy, stopwatch: Stopwatch) -> Task:
    if isinstance(study, atari.AtariStudy):
        return atari.AtariKeyboard(study, stopwatch)
    return StudyTask(study, stopwatch)


def main(argv: Sequence[str]) -> None:
    program.train(stored.EXPERIMENT, {**studies.STUDIES, "atari": atari.ATARI}, _make_task, argv)


if __name__ == "__main__":
    program.run(main)
