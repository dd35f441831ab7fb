"""python -m experiments.evaluate --run=DIR [flags]

Plays fresh whole games with a run's policy, and prints their scores as one JSON object.
A sequence policy that learned from a data set is scored on recorded episodes.
"""

import dataclasses
import json
from collections.abc import Sequence

from agents.settings import InputError
from envs import arguments
from experiments.recipes import catalog
from experiments.settings import entry, flags
from experiments.settings.commands import Evaluation
from experiments.storage import shared


def main(argv: Sequence[str]) -> None:
    known = [program.evaluate_flags for program in catalog.built_in()]
    given = flags.parse(argv, __doc__, [Evaluation(), *known])
    evaluation = Evaluation(**flags.take(given, Evaluation()))
    if not evaluation.run:
        raise InputError("Say which run to evaluate: --run=DIR.")
    with shared.opened(evaluation.run) as run:
        evaluation = dataclasses.replace(evaluation, run=str(run))
        program = catalog.for_run(run, evaluation.experiment)
        catalog.check_flags(program, evaluation, program.evaluate_flags, given)
        scores = program.score(evaluation, given) | {"seed": evaluation.seed}
    print(json.dumps(arguments.hidden(scores)))


if __name__ == "__main__":
    entry.run(main)
