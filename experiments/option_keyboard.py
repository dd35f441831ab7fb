"""Runs a study of the option keyboard. docs/keyboard.md describes each."""

from agents.settings import InputError
from experiments.recipes.keyboard import atari, stored, studies
from experiments.recipes.keyboard.task import StudyTask
from experiments.runtime import entry, hosts, program
from experiments.runtime.stopwatch import Stopwatch
from experiments.runtime.task import Task


def _make_task(study: studies.Study | atari.AtariStudy, stopwatch: Stopwatch) -> Task:
    if hosts.count() > 1:
        raise InputError("A study runs in one process. For more machines, sweep over --seed.")
    if isinstance(study, atari.AtariStudy):
        return atari.AtariKeyboard(study, stopwatch)
    return StudyTask(study, stopwatch)


PROGRAM = program.Training(stored.EXPERIMENT, {**studies.STUDIES, "atari": atari.ATARI}, _make_task)
main = PROGRAM.main

if __name__ == "__main__":
    entry.run(main)
