"""Runs a sweep's points without an interpreter for each, which would take most of the time."""

import importlib
import types

from experiments.settings import entry
from experiments.storage import sweeps


def in_this_process(faults=None):
    """In place of `local.start_logged`. `faults` has further flags for some points."""

    def start(words, folder, **_):
        module, *flags = words[words.index("-m") + 1 :]
        flags = [x for x in flags if "compilation_cache" not in x]
        flags += (faults or {}).get(folder.name, [])
        folder.mkdir(exist_ok=True)
        status = 0
        try:
            importlib.import_module(module).main(flags)
        except entry.EXPECTED as error:
            (folder / sweeps.LOG).write_text(f"Error: {entry.explain(error)}\n")
            status = 1
        return types.SimpleNamespace(returncode=status, poll=lambda: status)

    return start
