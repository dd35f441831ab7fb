"""A data set's episodes under the names and in the types that a policy takes."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from agents import specs
from agents.settings import InputError
from agents.types import Steps
from envs.datasets import columns
from envs.datasets.reader import Chunk, Episode, Keep, Reader
from envs.sentences import SentenceEncoder
from experiments.recipes.sequence.keys import Keys, action_name


@dataclasses.dataclass(frozen=True)
class Demonstrations:
    """`Episodes` whose frames and sentences are decoded when they are used.

    Attributes:
        encoder: Needed if the instruction is a text.
        frame_size: Larger frames are shrunk to this square; 0 never.
    """

    reader: Reader
    chunks: list[Chunk]
    keys: Keys
    keep: Keep
    encoder: SentenceEncoder | None = None
    frame_size: int = 0

    def __len__(self) -> int:
        return len(self.chunks)

    def __getitem__(self, chunk: int) -> Iterator[Steps]:
        return map(self.convert, self.read(chunk))

    def read(self, chunk: int) -> Iterator[Episode]:
        episodes = self.reader.read(self.chunks[chunk], self.keys.all(), self.keep)
        return (episode for episode in episodes if len(episode.mask))

    def convert(self, episode: Episode) -> Steps:
        keys = self.keys
        seen: dict[str, Any] = {
            specs.camera(index): columns.shrunk(episode.columns[key], self.frame_size)
            for index, key in enumerate(keys.images)
        }
        if keys.state:
            parts = [_numbers(episode, key).reshape(len(episode.mask), -1) for key in keys.state]
            seen[specs.STATE] = np.concatenate(parts, axis=1, dtype=np.float32)
        if keys.instruction:
            seen[specs.INSTRUCTION] = self._instruction(episode)
        action = {action_name(key): _numbers(episode, key, episode.mask) for key in keys.actions}
        return Steps(seen, action, episode.mask)

    def texts(self, episode: Episode) -> set[str]:
        """Its instructions, if they are texts."""
        return set(episode.columns[self.keys.instruction]) if self.encoder else set()

    def _instruction(self, episode: Episode) -> np.ndarray | columns.Lazy:
        key, encoder = self.keys.instruction, self.encoder
        if not encoder:
            return _numbers(episode, key)
        texts = episode.columns[key]
        shape = len(texts), *encoder([""]).shape[1:]
        return columns.Lazy(
            shape, np.dtype(np.float32), lambda start, stop: encoder(texts[start:stop]), key
        )


def _numbers(episode: Episode, key: str, counted: np.ndarray | bool = True) -> np.ndarray:
    values = episode.columns[key]
    if values.dtype.kind != "f":
        return values.astype(np.int32)
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    if (bad := ~np.isfinite(values).reshape(len(values), -1).all(axis=1) & counted).any():
        raise InputError(
            f"{episode.name} has a value of {key} that is not finite, at step {bad.argmax()}. "
            "Mend it, or leave the episode out with --episode_filter."
        )
    return values
