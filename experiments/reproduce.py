"""python -m experiments.reproduce [NAME] [flags]

Without a name, lists every published figure that qdeck claims to match, with our value and its
cost. With one, runs it again, and prints the new value beside the published one. A value below
that ends with exit status 1.
"""

import dataclasses
import shlex
import sys
from collections.abc import Sequence

from agents.settings import Config, InputError, setting, suggest
from experiments.recipes import catalog
from experiments.reproduction import records, tables
from experiments.reproduction.claims import CLAIMS
from experiments.settings import entry, flags
from experiments.storage.run_folder import RunFolder


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    seed: int = setting(0, "The seed of the new run.", at_least=0)
    workdir: str = setting("", "The new run's folder. By default runs/reproduce/NAME-seedN.")
    run: str = setting("", "Score this finished run, and train nothing.")
    record: bool = setting(False, "Add the result to the list, in qdeck's own files.")
    processor: str = setting("", "For --record: what the run ran on, if not on this machine.")
    note: str = setting("", "For --record: a remark on its cost, such as that cores were shared.")


def main(argv: Sequence[str]) -> None:
    names: list[str] = []
    given = flags.parse(argv, __doc__, [_Options()], names)
    options = _Options(**given)
    if not (names or given):
        known = records.read()
        print(tables.scores(CLAIMS, known), tables.runs(CLAIMS, known), sep="\n\n")
        return
    name = _checked_name(names, list(given), options)
    claim, path = CLAIMS[name], options.run
    if not path:
        module, *arguments = shlex.split(claim.command)
        path = options.workdir or f"runs/reproduce/{name}-seed{options.seed}"
        catalog.find(module).main([*arguments, f"--seed={options.seed}", f"--workdir={path}"])

    new = records.from_run(name, claim, RunFolder(path))
    new = new._replace(processor=options.processor or new.processor, note=options.note)
    print(tables.scores({name: claim}, [new]), tables.runs({name: claim}, [new]), sep="\n\n")
    if options.record:
        records.add(new)
    if any(each.published.verdict(new.scores[each.label]) == "below" for each in claim.figures):
        sys.exit(1)


def _checked_name(names: list[str], given: list[str], options: _Options) -> str:
    if len(names) != 1:
        raise InputError("Give one name. python -m experiments.reproduce, alone, lists them.")
    if names[0] not in CLAIMS:
        raise InputError(f"There is no figure {names[0]!r}. {suggest(names[0], CLAIMS)}")
    if options.run and (unused := [flag for flag in given if flag in ("seed", "workdir")]):
        raise InputError(f"--{unused[0]} is for a new run, and --run trains none. Leave out one.")
    if not options.record and (unused := [flag for flag in given if flag in ("processor", "note")]):
        raise InputError(f"--{unused[0]} describes a record. Add --record.")
    return names[0]


if __name__ == "__main__":
    entry.run(main)
