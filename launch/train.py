"""python -m launch.train CODE FLAGS...

How the launchers run a user's own code. CODE is an experiment's file, which needs no call of
`main()`, or a sweep's copy of the code.
"""

from collections.abc import Sequence
from pathlib import Path

from agents.settings import InputError
from experiments.hardware import hosts
from experiments.recipes import catalog
from experiments.settings import entry
from experiments.training.program import started
from launch import snapshot


def main(argv: Sequence[str]) -> None:
    if not argv or argv[0] in ("-h", "--help"):
        raise InputError(f"Say what to train: {__doc__.splitlines()[0]}")
    code, *flags = argv
    with started(flags):
        with hosts.together():
            program = catalog.find(code) if code.endswith(".py") else snapshot.load(Path(code))
        program.main(flags)


if __name__ == "__main__":
    entry.run(main)
