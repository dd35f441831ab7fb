"""Trains RT-1's sequence policy on demonstrations. docs/sequence.md describes each task."""

from collections.abc import Sequence

from experiments.runtime import program
from experiments.sequence import settings
from experiments.sequence.task import Imitation


def main(argv: Sequence[str]) -> None:
    program.train(settings.EXPERIMENT, settings.PRESETS, Imitation, argv)


if __name__ == "__main__":
    program.run(main)
