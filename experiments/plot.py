"""python -m experiments.plot RUN_OR_SWEEP_DIR... --output=FILE.png

Draws training scores as lines and evaluations as dots. Runs that are named one by one each get a
line. A sweep, or a run of many seeds, gets a panel for each game and the mean of each method.
"""

import dataclasses
import logging
from collections.abc import Sequence

from agents.settings import Config, InputError, setting
from experiments.reporting import drawing, overview, results
from experiments.reporting.curves import KINDS
from experiments.runtime import entry, flags, run_folder
from experiments.runtime.outputs import drafted


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    output: str = setting("curves.png", "A .png, .svg or .pdf file.")
    against: str = setting("minutes", "The horizontal axis.", choices=("minutes", "steps"))
    score: str = setting("both", "The kind of score to draw.", choices=("both", *KINDS))


def main(argv: Sequence[str]) -> None:
    paths: list[str] = []
    options = flags.parse_into(_Options(), argv, __doc__, paths)
    output = run_folder.local(options.output)
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--output must end in .png, .svg or .pdf, and {output} does not.")

    folders = results.find(paths)
    runs = results.read(folders)
    one_by_one = len(runs) == len(folders) and set(folders) <= set(map(run_folder.local, paths))
    for run in runs:
        if one_by_one and run.state == "damaged":
            raise InputError(f"{run.name} cannot be drawn. {run.note}")
        if one_by_one and not run.curves and run_folder.local(f"{run.name}/figure.png").exists():
            raise InputError(f"{run.name} is a study, which has drawn its own figure.png.")
    kinds = list(KINDS) if options.score == "both" else [options.score]
    has_scores = any(kind in run.curves for run in runs for kind in kinds)
    # A run that has only begun still gets its empty figure, so that a loop can redraw it.
    if not has_scores and not (one_by_one and options.score == "both"):
        raise InputError(f"No run has logged any {' or '.join(kinds)} score, so none is drawn.")
    draw = overview.of_runs if one_by_one else overview.of_methods
    with drawing.style(), drafted(output) as draft:
        draw(runs, kinds, options.against).savefig(draft, dpi=150)
    for run in runs:
        if run.state != "finished" and not one_by_one:
            logging.getLogger("experiments").warning(f"In no mean: {run.name}. {run.note}")


if __name__ == "__main__":
    entry.run(main)
