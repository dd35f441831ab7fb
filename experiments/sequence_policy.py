"""Trains RT-1's sequence policy on demonstrations. docs/sequence.md describes each task."""

from experiments.runtime import entry, program
from experiments.sequence import settings
from experiments.sequence.task import Imitation

PROGRAM = program.Training(settings.EXPERIMENT, settings.PRESETS, Imitation)
main = PROGRAM.main

if __name__ == "__main__":
    entry.run(main)
