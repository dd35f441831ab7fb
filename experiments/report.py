"""python -m experiments.report RUN_OR_SWEEP_DIR... --output=FILE.html

Writes one self-contained page of scores and learning curves, and the same numbers beside it as
FILE.csv, FILE-curves.csv and FILE-iqm.csv.
"""

import dataclasses
from collections.abc import Sequence

from agents.settings import Config, InputError, setting
from experiments.reporting import methods, page, results, tables
from experiments.runtime import entry, flags, run_folder
from experiments.runtime.outputs import drafted


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    output: str = setting("report.html", "The page.")


def main(argv: Sequence[str]) -> None:
    paths: list[str] = []
    output = run_folder.local(flags.parse_into(_Options(), argv, __doc__, paths).output)
    if not paths:
        raise InputError("Name one or more folders of runs or of sweeps.")
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output must end in .html, and {output} does not.")

    runs = results.collect(paths)
    sections = methods.organise(runs)
    with drafted(output) as draft:
        draft.write_text(page.render(runs, sections), encoding="utf-8")
    files = {
        "": tables.runs(runs),
        "-curves": tables.curves(runs),
        "-iqm": tables.aggregates(sections),
    }
    for suffix, rows in files.items():
        tables.write(output.with_name(f"{output.stem}{suffix}.csv"), rows)
    counted = sum(run.state == "finished" for run in runs)
    print(f"Wrote {output} and three CSV files. {counted} of {len(runs)} runs count.")


if __name__ == "__main__":
    entry.run(main)
