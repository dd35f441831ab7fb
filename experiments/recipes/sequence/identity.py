"""Whether a data set is the one that a run began with, wherever it is now."""

from collections.abc import Mapping, Sequence
from typing import Any

from agents.settings import InputError
from envs.datasets import contents
from envs.datasets.reader import Keep, Reader
from experiments.recipes.sequence import readers
from experiments.recipes.sequence.keys import Keys
from experiments.storage import migrations

_CONTENTS = "contents_sha256"


def record(reader: Reader, splits: Sequence[str], keys: Keys, keep: Keep) -> dict[str, Any]:
    """For `Interface.origin`."""
    chunks = [chunk for split in splits if split for chunk in reader.chunks(split)]
    parts = (part for chunk in chunks for part in reader.contents(chunk, keys.all(), keep))
    return {"episodes": _counts(reader, splits), _CONTENTS: contents.sha256(parts)}


def may_match(reader: Reader, origin: Mapping[str, Any]) -> bool:
    """By the list of episodes alone."""
    if "splits" not in origin or origin.get("info_sha256", reader.digest) != reader.digest:
        return False
    try:
        counts = _counts(reader, origin["splits"])
    except InputError:  # It has no such split.
        return False
    return counts == origin.get("episodes", counts)


def matches(reader: Reader, origin: Mapping[str, Any], keys: Keys, keep: Keep) -> bool:
    if not may_match(reader, origin):
        return False
    if migrations.has_early_data(origin):
        return migrations.has_same_first_actions(reader, origin, keys.actions, keep)
    return record(reader, origin["splits"], keys, keep)[_CONTENTS] == origin[_CONTENTS]


def _counts(reader: Reader, splits: Sequence[str]) -> list[int]:
    return [readers.count(reader.chunks(split)) if split else 0 for split in splits]
