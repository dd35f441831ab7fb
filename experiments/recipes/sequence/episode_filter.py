"""`--episode_filter`: keeps the episodes whose metadata match."""

import fnmatch
import re
from collections.abc import Mapping, Sequence

from agents.settings import InputError
from envs.datasets.reader import Keep, keep_all

# Some formats store a truth as a number.
_TRUTH = {"1": "true", "1.0": "true", "0": "false", "0.0": "false"}
_NUMBERS = re.compile(r"\[?(\d+(-\d+)?(,\d+(-\d+)?)*)\]?")


class EpisodeFilter:
    """Conditions with commas between them, each `key=pattern` or `key!=pattern`. All must hold.

    A pattern may have a shell's `*`, `?` and `[...]`, and case does not matter. For a whole number
    it may also be a list with ranges, as `3,17,20-29`.

    >>> keep = EpisodeFilter("path=*/success/*, day != 1?")
    >>> keep("An episode", {"about/path": "lab/Success/3", "day": "20"})
    True
    """

    def __init__(self, text: str) -> None:
        self._conditions = []
        # A comma within a pattern is not followed by a key.
        for condition in re.split(r",(?=\s*[\w./-]+\s*!?=)", text) if text.strip() else ():
            if not (found := re.fullmatch(r"\s*([^!=<>]+?)\s*(!=|==?)\s*(.*?)\s*", condition)):
                raise InputError(
                    f"--episode_filter takes key=pattern or key!=pattern, as "
                    f"'file_path=*success*', not {condition!r}."
                )
            self._conditions.append((found[1], found[2] != "!=", found[3].strip("'\"").lower()))

    def __call__(self, episode: str, metadata: Mapping[str, str]) -> bool:
        return all(
            _matches(_value(episode, metadata, key).lower(), pattern) == wanted
            for key, wanted, pattern in self._conditions
        )


def parse(text: str) -> Keep:
    """Without conditions it is `keep_all`, for which no metadata need be read."""
    return EpisodeFilter(text) if text.strip() else keep_all


class Tally:
    """A filter that remembers the metadata of the episodes that it kept, and of the others."""

    def __init__(self, keep: Keep) -> None:
        self._keep = keep
        self.kept: list[dict[str, str]] = []
        self.left: list[dict[str, str]] = []

    def __call__(self, episode: str, metadata: dict[str, str]) -> bool:
        wanted = self._keep(episode, metadata)
        (self.kept if wanted else self.left).append(metadata)
        return wanted

    def check_any_kept(self) -> None:
        if self.left and not self.kept:
            raise InputError(
                f"--episode_filter keeps none of the {len(self.left):,} episodes that were looked "
                f"at. One has {_describe(self.left[0])}."
            )


def check_successful(metadata: Sequence[Mapping[str, str]], text: str) -> None:
    """Refuses episodes that seem to be failures, unless the filter `text` names the key."""
    for key in metadata[0] if metadata else ():
        values, name = [each.get(key, "").lower() for each in metadata], key.rpartition("/")[2]
        if "success" in name.lower():
            bad = [value for value in values if _TRUTH.get(value, value) == "false"]
            condition = f"{name}!=false"
        else:
            bad = [x for x in values if re.search(r"(?<![a-z])fail(ed|ures?)?(?![a-z])", x)]
            condition = f"{name}!=*fail*"
        if bad and not re.search(rf"(^|[\s,/]){re.escape(name)}\s*!?=", text):
            before = f"{text}," if text.strip() else ""
            raise InputError(
                f"{len(bad):,} of {len(values):,} episodes seem to be failures, as their {key} is "
                f"like {bad[0]!r}. Leave them out with --episode_filter='{before}{condition}', or "
                f"imitate them too with --episode_filter='{before}{name}=*'."
            )


def _describe(metadata: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value[:80]!r}" for key, value in metadata.items()) or "no metadata"


def _matches(value: str, pattern: str) -> bool:
    listed = _NUMBERS.fullmatch(pattern.replace(" ", ""))
    # As a shell's pattern, [10-20] would be one of the digits 0, 1 and 2.
    if listed and value.isdecimal() and not listed[1].isdecimal():
        ranges = (part.split("-") for part in listed[1].split(","))
        return any(int(ends[0]) <= int(value) <= int(ends[-1]) for ends in ranges)
    same_truth = _TRUTH.get(value, value) == _TRUTH.get(pattern, pattern)
    return same_truth or fnmatch.fnmatchcase(value, pattern)


def _value(episode: str, metadata: Mapping[str, str], key: str) -> str:
    found = [key] if key in metadata else [name for name in metadata if name.endswith(f"/{key}")]
    if len(found) != 1:
        raise InputError(
            f"--episode_filter names {key}, which is no single key of {episode}. That has "
            f"{_describe(metadata)}."
        )
    return metadata[found[0]]
