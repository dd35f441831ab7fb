"""Trains RT-1's sequence policy on demonstrations. docs/sequence.md describes each task."""

from experiments.recipes.sequence import settings
from experiments.recipes.sequence.task import Imitation
from experiments.runtime import entry, program

PROGRAM = program.Training(settings.EXPERIMENT, settings.PRESETS, Imitation)
main = PROGRAM.main

if __name__ == "__main__":
    entry.run(main)
