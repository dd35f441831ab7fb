"""Whether a data set is the one that a run began with, wherever it is now."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from agents.settings import InputError
from envs.datasets import contents
from envs.datasets.reader import Keep, Reader
from experiments.recipes.sequence import readers
from experiments.recipes.sequence.keys import Keys

_CONTENTS = "contents_sha256"


def record(reader: Reader, splits: Sequence[str], keys: Keys, keep: Keep) -> dict[str, Any]:
    """For `Interface.origin`."""
    chunks = [chunk for split in splits if split for chunk in reader.chunks(split)]
    parts = (part for chunk in chunks for part in reader.contents(chunk, keys.all(), keep))
    return {"episodes": _counts(reader, splits), _CONTENTS: contents.sha256(parts)}


def is_early(origin: Mapping[str, Any]) -> bool:
    """Whether a run stored only a digest of the list of episodes, and none of their contents."""
    return "info_sha256" in origin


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
    if not is_early(origin):
        return record(reader, origin["splits"], keys, keep)[_CONTENTS] == origin[_CONTENTS]
    if "first_actions_sha256" not in origin:
        return True
    chunks = reader.chunks(origin["splits"][0])
    first = next(
        (each for chunk in chunks for each in reader.read(chunk, keys.actions, keep)), None
    )
    actions = b"".join(first.columns[key].tobytes() for key in keys.actions) if first else b""
    return hashlib.sha256(actions).hexdigest() == origin["first_actions_sha256"]


def _counts(reader: Reader, splits: Sequence[str]) -> list[int]:
    return [readers.count(reader.chunks(split)) if split else 0 for split in splits]
