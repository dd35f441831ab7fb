"""`--task=rlds`: a real robot's episodes, streamed from an RLDS data set."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import numpy as np

from agents import specs
from agents.settings import InputError
from agents.types import Steps
from envs import sentences
from envs.datasets.rlds import Chunk, Dataset, find_folder
from envs.datasets.windows import Episodes
from experiments.recipes.sequence.interface import Interface, describe_encoder, load_encoder
from experiments.recipes.sequence.policy import Policy
from experiments.recipes.sequence.rlds_keys import action_name, choose_keys, infer_action
from experiments.recipes.sequence.settings import RldsConfig
from experiments.runtime import extras, run_folder

_log = logging.getLogger(__name__)


class RldsSource:
    def __init__(self, config: RldsConfig) -> None:
        folder = find_folder(run_folder.local(config.data))
        extras.require("rlds")
        self._data = data = Dataset(folder)
        self._keys = keys = choose_keys(data.fields, config)
        self._splits = _choose_splits(data, config)
        self._chunks = [data.chunks(split) if split else [] for split in self._splits]
        if _overlap(*self._chunks):
            raise InputError(
                f"The held-out {self._splits[1]} shares episodes with {self._splits[0]}. Give two "
                "parts, as --train_split='train[:90%]' --held_out_split='train[90%:]'."
            )
        if not self._chunks[0]:
            raise InputError(f"{folder} has no episodes in {self._splits[0]!r}.")

        observation = {specs.IMAGE: specs.Array(data.fields[keys.image].shape, "uint8")}
        self._encoder = None
        if keys.instruction and data.fields[keys.instruction].kind == "text":
            self._encoder = load_encoder(config.sentence_encoder or sentences.DEFAULT)
            observation[specs.INSTRUCTION] = specs.Array(self._encoder([""]).shape[1:])
        elif keys.instruction:
            observation[specs.INSTRUCTION] = specs.Array(data.fields[keys.instruction].shape)
        origin = {
            "keys": keys._asdict(),
            "splits": self._splits,
            "info_sha256": hashlib.sha256((folder / "dataset_info.json").read_bytes()).hexdigest(),
        }
        action = infer_action(self._scan(config.scan_episodes), config)
        encoder = describe_encoder(self._encoder) if self._encoder else None
        self.interface = Interface(observation, action, origin, encoder)

    def open(self, run: Path) -> tuple[Episodes, Episodes]:
        _log.info(
            f"The image is {self._keys.image}, the instruction {self._keys.instruction or 'absent'}"
            f", and the action {', '.join(self._keys.actions)}. "
            f"It learns from {self._splits[0]}, and holds out {self._splits[1] or 'nothing'}."
        )
        training, held_out = (_Split(self, chunks) for chunks in self._chunks)
        sample = self.read(self._chunks[1][0], observations=False) if held_out else []
        if sample and all(_fingerprint(episode) in self._scanned for episode in sample):
            _log.warning(
                f"The split {self._splits[1]} repeats the actions of {self._splits[0]}, so "
                "held-out figures say nothing of generalisation."
            )
        return training, held_out

    def play(self, policy: Policy, run: Path) -> dict[str, Any]:
        return {}

    def protocol(self) -> dict[str, Any]:
        return {"held_out_split": self._splits[1]}

    def read(self, chunk: Chunk, observations: bool = True) -> list[Steps]:
        keys = self._keys
        seen = [key for key in (keys.image, keys.instruction) if key and observations]
        last = ["is_last"] if "is_last" in self._data.fields else []
        episodes = []
        for raw in self._data.read(chunk, [*keys.actions, *last, *seen]):
            if not (length := len(raw[keys.actions[0]])):
                continue
            # In RLDS, the action of an episode's last step has no meaning.
            mask = ~raw["is_last"].astype(bool) if last else np.arange(length) < length - 1
            action = {action_name(key): _number(raw[key]) for key in keys.actions}
            observation = self._observation(raw) if observations else {}
            for name, values in (action | observation).items():
                counted = values[mask] if name in action else values
                if values.dtype.kind == "f" and not np.isfinite(counted).all():
                    raise InputError(f"{chunk.file} has a {name} that is not finite.")
            episodes.append(Steps(observation, action, mask))
        return episodes

    def _observation(self, raw: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        observation = {specs.IMAGE: raw[self._keys.image]}
        if self._encoder:
            texts = [text.decode(errors="replace") for text in raw[self._keys.instruction]]
            observation[specs.INSTRUCTION] = self._encoder(texts)
        elif self._keys.instruction:
            observation[specs.INSTRUCTION] = _number(raw[self._keys.instruction])
        return observation

    def _scan(self, episodes: int) -> dict[str, np.ndarray]:
        """The actions of about so many episodes, from all over the training split."""
        chunks, scanned = self._chunks[0], []
        for index in np.random.default_rng(0).permutation(len(chunks)):
            scanned += self.read(chunks[index], observations=False)
            if len(scanned) >= episodes:
                break
        self._scanned = set(map(_fingerprint, scanned))
        if not any(episode.mask.any() for episode in scanned):
            raise InputError(f"No episode of {self._data.folder} has an action to learn from.")
        return {
            name: np.concatenate([episode.action[name][episode.mask] for episode in scanned])
            for name in scanned[0].action
        }


class _Split:
    def __init__(self, source: RldsSource, chunks: list[Chunk]) -> None:
        self._source, self._chunks = source, chunks

    def __len__(self) -> int:
        return len(self._chunks)

    def __getitem__(self, chunk: int) -> list[Steps]:
        return self._source.read(self._chunks[chunk])


def _choose_splits(data: Dataset, config: RldsConfig) -> list[str]:
    """The training and the held-out split. A large set without the latter gives up a twentieth."""
    training, held_out = config.train_split.strip(), config.held_out_split.strip()
    named = [name for name in ("val", "validation", "test") if name in data.splits]
    if not (training or held_out or named) and "train" in data.splits:
        episodes = sum(chunk.stop - chunk.start for chunk in data.chunks("train"))
        if (cut := episodes - episodes // 20) < episodes:
            return [f"train[:{cut}]", f"train[{cut}:]"]
    held_out = held_out or "".join(named[:1])
    return [training or "train", "" if held_out.lower() == "none" else held_out]


def _overlap(training: list[Chunk], held_out: list[Chunk]) -> bool:
    records = {(chunk.file, at) for chunk in held_out for at in range(chunk.start, chunk.stop)}
    return any((c.file, at) in records for c in training for at in range(c.start, c.stop))


def _fingerprint(episode: Steps) -> int:
    return hash(tuple(values.tobytes() for values in episode.action.values()))


def _number(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
