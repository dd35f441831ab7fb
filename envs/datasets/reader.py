"""What the reader of every format gives."""

import abc
import hashlib
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agents.settings import InputError

_NUMBERS = re.compile(r"bool|u?int\d+|float\d+")


class Field(NamedTuple):
    """One step of a key.

    Attributes:
        kind: image, text, the name of a NumPy type, or in words something that cannot be used.
        shape: A size that varies is None.
        names: Of a vector's numbers, if the data set has them.
    """

    kind: str
    shape: tuple[Any, ...]
    names: tuple[str, ...] = ()

    @property
    def is_image(self) -> bool:
        return self.kind == "image" and None not in self.shape

    @property
    def is_text(self) -> bool:
        return self.kind == "text" and not self.shape

    @property
    def is_numbers(self) -> bool:
        return bool(_NUMBERS.fullmatch(self.kind)) and None not in self.shape


class Chunk(NamedTuple):
    """Episodes from `start` to `stop` of a file, or of the whole data set if `file` is empty."""

    file: str
    start: int
    stop: int


class Episode(NamedTuple):
    """`name` is its file and its number there, for messages.

    Attributes:
        columns: Each key's values, [time, ...]. A camera's are `Lazy`, and a text's are str.
        mask: Whether each step's action has a meaning.
    """

    name: str
    columns: dict[str, Any]
    mask: np.ndarray


# From an episode's name, and what the data set says of it as a whole, to whether it is wanted.
Keep = Callable[[str, dict[str, str]], bool]


def keep_all(name: str, metadata: dict[str, str]) -> bool:
    return True


class Reader(abc.ABC):
    """A data set on disk.

    Attributes:
        title: Its format, and how much of it is here.
        fields: A step, by keys such as `observation/image`.
        digest: Changes if episodes come or go. Runs that stored no `contents` are checked by it.
    """

    path: Path
    title: str
    fields: dict[str, Field]
    splits: list[str]
    digest: str

    @abc.abstractmethod
    def chunks(self, split: str) -> list[Chunk]:
        """`split` is a name, or a part such as `train[:90%]`."""

    @abc.abstractmethod
    def read(self, chunk: Chunk, keys: Sequence[str], keep: Keep = keep_all) -> Iterator[Episode]:
        """No other key is decoded, and a fault in an episode that is not kept does no harm."""

    @abc.abstractmethod
    def contents(self, chunk: Chunk, keys: Sequence[str], keep: Keep) -> Iterable[Path | str]:
        """All that `read` depends on: files, and facts as texts. Nothing depends on a path."""

    def position(self, split: str, episode: int) -> int:
        """What a part of `split` calls the downloaded episode with this number."""
        return episode

    def check_files(self, chunks: Sequence[Chunk], keys: Sequence[str], keep: Keep) -> None:
        """Refuses episodes that lack a file for these keys. Most formats have only one."""
        return

    def _no_split(self, split: str) -> InputError:
        return InputError(
            f"{self.path} has no episodes in {split!r}. Its splits are "
            f"{', '.join(self.splits)}; a part is written as train[:90%]."
        )


class ListedReader(Reader):
    """Of a format whose episodes can be listed, and then read in any order."""

    def _list(self, splits: Mapping[str, Sequence[int]], identity: object) -> None:
        """`splits` holds the episodes' numbers, and `identity` what `digest` is made of."""
        self._members = {name: members for name, members in splits.items() if members}
        self.splits = list(self._members)
        self.digest = hashlib.sha256(repr((identity, self._members)).encode()).hexdigest()

    @abc.abstractmethod
    def _about(self, number: int) -> tuple[str, dict[str, str]]:
        """An episode's name and metadata."""

    @abc.abstractmethod
    def _episode(self, number: int, keys: Sequence[str]) -> Episode: ...

    @abc.abstractmethod
    def _contents(self, number: int, keys: Sequence[str]) -> Iterable[Path | str]: ...

    def contents(self, chunk: Chunk, keys: Sequence[str], keep: Keep) -> Iterable[Path | str]:
        return self._contents(chunk.start, keys) if self._is_kept(chunk.start, keep) else ()

    def _is_kept(self, number: int, keep: Keep) -> bool:
        return keep is keep_all or keep(*self._about(number))

    def chunks(self, split: str) -> list[Chunk]:
        """Parts are written as in TensorFlow Datasets, and may be joined by +."""
        numbers: list[int] = []
        for part in split.replace(" ", "").split("+"):
            found = re.fullmatch(r"([^[]+)(?:\[(-?\d+%?)?:(-?\d+%?)?\])?", part)
            if not found or found[1] not in self._members:
                raise self._no_split(split)
            members = self._members[found[1]]
            start, stop = (_place(text, len(members)) for text in found.groups()[1:])
            numbers += members[start:stop]
        if not numbers:
            raise self._no_split(split)
        return [Chunk("", number, number + 1) for number in dict.fromkeys(numbers)]

    def read(self, chunk: Chunk, keys: Sequence[str], keep: Keep = keep_all) -> Iterator[Episode]:
        for number in range(chunk.start, chunk.stop):
            if not self._is_kept(number, keep):
                continue
            episode = self._episode(number, keys)
            for key, values in episode.columns.items():
                if len(values) != len(episode.mask):
                    raise InputError(
                        f"{episode.name} has {len(episode.mask)} steps, and {len(values)} of "
                        f"{key}. Mend it, or leave it out with --episode_filter."
                    )
                if values.shape[1:] != (shape := self.fields[key].shape):
                    raise InputError(
                        f"{episode.name} has a {key} of {list(values.shape[1:])}, where the data "
                        f"set's is {list(shape)}. Mend it, or choose other keys."
                    )
            yield episode


def _place(text: str | None, count: int) -> int | None:
    if text and text.endswith("%"):
        percent = int(text[:-1])
        return round((percent + 100 * (percent < 0)) * count / 100)
    return int(text) if text else None


def text(value: Any) -> str:
    """A missing value, which pandas writes as null or as NaN, is empty."""
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def texts(values: Any) -> np.ndarray:
    return np.array([text(value) for value in values], object)


def in_natural_order(name: object) -> list[Any]:
    """A key to sort by, which puts episode_2 before episode_10."""
    return [int(x) if x.isdecimal() else x for x in re.split(r"(\d+)", str(name))]


def no_key(name: str, key: str, keys: Sequence[str]) -> InputError:
    return InputError(f"{name} has no {key}. It has {', '.join(keys) or 'nothing'}.")


def title(format: str, here: int, listed: int) -> str:
    return format + (f", with {here:,} of its {listed:,} episodes here" if here < listed else "")


def is_downloaded(file: Path | str) -> bool:
    return os.path.isfile(file) and not _is_pointer(file)


def warn_of_pointers(files: Iterable[Path | str]) -> None:
    if pointer := next(filter(_is_pointer, files), None):
        logging.getLogger(__name__).warning(f"{damaged(pointer, '')} Until then it is left out.")


def _is_pointer(file: Path | str) -> bool:
    """Git LFS leaves a few lines of text in the place of a file that it has not fetched."""
    small = os.path.isfile(file) and os.path.getsize(file) < 1024
    return small and Path(file).read_bytes().startswith(b"version https://git-lfs")


def damaged(file: Path | str, cause: object, episode: str = "") -> InputError:
    """The error for a file that does not open, which may be only a stand-in for the real one."""
    subject = f"{file} ({episode})" if episode else file
    if not Path(file).is_file():
        return InputError(f"{subject} is missing. Download it.")
    if _is_pointer(file):
        return InputError(
            f"{subject} is a Git LFS pointer: its data have not been downloaded. Run "
            "`git lfs pull` in that repository."
        )
    return InputError(f"{subject} is cut off or damaged: {cause}. Download it again.")
