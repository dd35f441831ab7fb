"""What stored runs hold under names that are no longer used."""

from collections.abc import Mapping
from typing import Any

# Each setting's name in format 1. The hash in a default folder's name is still made of these.
FORMER_NAMES = {"optimize_for": "path", "image_keys": "image_key"}
# A user's own experiment may have a setting called `path`, so each goes by one stored beside it.
_BESIDE = {"optimize_for": "replay_on", "image_keys": "instruction_key"}


def renamed(values: Mapping[str, Any]) -> dict[str, Any]:
    """A run's stored settings, under today's names.

    >>> renamed({"path": "cpu", "replay_on": "auto"}), renamed({"path": "maze.txt"})
    ({'optimize_for': 'cpu', 'replay_on': 'auto'}, {'path': 'maze.txt'})
    """
    names = {
        old: new
        for new, old in FORMER_NAMES.items()
        if _BESIDE[new] in values and new not in values
    }
    return {names.get(name, name): value for name, value in values.items()}
