"""python -m experiments.plot RUN_OR_SWEEP_DIR... --output=FILE.png

Draws training scores as lines and evaluations as dots. Runs that are named one by one each get a
line. A sweep, or a run of many seeds, gets a panel for each game and the mean of each method.
"""

import dataclasses
from collections.abc import Sequence

from agents.settings import InputError, setting
from experiments.reporting import drawing, grouping, overview
from experiments.settings import entry, flags
from experiments.storage import outputs, run_folder


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(overview.Options):
    output: str = setting("curves.png", "A .png, .svg or .pdf file.")


@entry.naming_flags()
def main(argv: Sequence[str]) -> None:
    paths: list[str] = []
    given = flags.parse(argv, __doc__, [_Options()], paths, {"label": grouping.HELP})
    labels, options = given.pop("label", []), _Options(**given)
    output = run_folder.local(options.output)
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--output must end in .png, .svg or .pdf, and {output} does not.")
    outputs.check(output)

    with drawing.style():
        figure = overview.draw(paths, options, labels)
        with outputs.written(output) as draft:
            figure.savefig(draft, dpi=150)


if __name__ == "__main__":
    entry.run(main)
