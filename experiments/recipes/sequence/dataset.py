"""`--task=dataset` and `--task=rlds`: a real robot's episodes, streamed from its files."""

import collections
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agents import specs
from agents.sequence import SequenceConfig
from agents.settings import InputError
from envs import sentences
from envs.datasets.reader import Episode
from envs.datasets.windows import Episodes
from experiments.recipes.sequence import episode_filter, identity, keys, readers, scan
from experiments.recipes.sequence.demonstrations import Demonstrations
from experiments.recipes.sequence.interface import Interface, describe_encoder, load_encoder
from experiments.recipes.sequence.policy import Policy
from experiments.recipes.sequence.settings import DatasetConfig
from experiments.storage import migrations

# An instruction of so many episodes is a task, and not one episode's own wording.
_TASK_EPISODES = 5

_log = logging.getLogger(__name__)


class DatasetSource:
    def __init__(
        self, config: DatasetConfig, agent: SequenceConfig, begun: Interface | None = None
    ) -> None:
        """A run that has `begun` keeps its keys, splits and bounds, however they were inferred."""
        self._config, self._agent = config, agent
        self._keep = episode_filter.parse(config.episode_filter)
        early = bool(begun and migrations.has_early_data(begun.origin))
        only_rlds, colors = config.task == "rlds", config.encoded_colors
        self._reader = reader = readers.open_reader(config.data, only_rlds, colors, early)
        if begun and not identity.may_match(reader, begun.origin):
            raise self._changed(begun)
        given = config.train_split, config.held_out_split
        self._splits = begun.origin["splits"] if begun else readers.choose_splits(reader, *given)
        self._chunks = [reader.chunks(split) if split else [] for split in self._splits]
        if readers.overlap(*self._chunks):
            raise InputError(
                f"The held-out {self._splits[1]} shares episodes with {self._splits[0]}. Give two "
                "parts, as --train_split='train[:90%]' --held_out_split='train[90%:]'."
            )
        if not self._chunks[0]:
            raise InputError(f"{reader.path} has no episodes in {self._splits[0]!r}.")

        fields = reader.fields
        # Before any is sampled, so that the message counts every episode that lacks a video.
        cameras = (
            keys.of_run(fields, begun).images if begun else keys.cameras(fields, config.image_keys)
        )
        reader.check_files(self._chunks[0] + self._chunks[1], cameras, self._keep)
        used = keys.of_run(fields, begun) if begun else keys.choose(fields, config, self._sample)
        encoder = None
        if used.instruction and fields[used.instruction].is_text:
            encoder = load_encoder(config.sentence_encoder or sentences.DEFAULT)
        size = agent.image_size if config.resize_on_load else 0
        self.training = Demonstrations(reader, self._chunks[0], used, self._keep, encoder, size)
        if others := [key for key in used.images if key not in cameras]:
            reader.check_files(self._chunks[0] + self._chunks[1], others, self._keep)
        self._held_out = dataclasses.replace(self.training, chunks=self._chunks[1])
        if begun and not identity.matches(reader, begun.origin, used, self._keep):
            raise self._changed(begun)
        self._scan = scan.Scan(self.training, config.scan_episodes)
        if not begun:
            episode_filter.check_successful(self._scan.tally.kept, config.episode_filter)
            self._check_held_out(self._held_out)
        self.interface = self._describe(begun)

    def open(self, run: Path) -> tuple[Episodes, Episodes]:
        _log.info("\n".join(self._summary()))
        return self.training, self._held_out

    def play(self, policy: Policy, run: Path) -> dict[str, Any]:
        return {}

    def protocol(self) -> dict[str, Any]:
        return {"held_out_split": self._splits[1]}

    def _changed(self, begun: Interface) -> InputError:
        counts = begun.origin.get("episodes")
        return InputError(
            f"{self._reader.path} has changed since the run began"
            + (f" with {sum(counts):,} episodes" if counts else "")
            + ". Restore it, or start another --workdir from this run with --init_from."
        )

    def _check_held_out(self, data: Demonstrations) -> None:
        """This also finds a fault in these episodes now, and not when training is over."""
        training, held_out = self._splits
        prints, unseen = set(), collections.Counter[str]()
        for chunk in scan.spread(data.chunks, self._config.scan_episodes):
            for episode in data.read(chunk):
                prints.add(scan.fingerprint(data.convert(episode)))
                unseen.update(sorted(data.texts(episode) - self._scan.instructions))
        if data.chunks and not prints and self._config.episode_filter:
            _log.warning(f"--episode_filter keeps no episode of {held_out}, so none is held out.")
        if prints and prints <= self._scan.fingerprints:
            _log.warning(
                f"The split {held_out} repeats the actions of {training}, so held-out figures say "
                "nothing of generalisation."
            )
        # The last episodes of a set that is sorted by task, as LIBERO is, may be whole tasks.
        tasks = [text for text, episodes in unseen.items() if episodes >= _TASK_EPISODES]
        if tasks and not self._config.held_out_split and held_out not in self._reader.splits:
            raise InputError(
                f"Holding out {held_out} would leave tasks that no scanned episode of {training} "
                f"has: {tasks[0]!r}, {len(tasks)} in all. Give --held_out_split=none to learn "
                f"them, or --train_split='{training}' --held_out_split='{held_out}' to test them."
            )

    def _sample(self, wanted: Sequence[str]) -> Iterator[Episode]:
        chunks, tally = self._chunks[0], episode_filter.Tally(self._keep)
        some = scan.spread(chunks, self._config.scan_episodes)
        order = np.random.default_rng(0).permutation(some)
        read = (each for at in order for each in self._reader.read(chunks[at], wanted, tally))
        yield from (each for each in read if len(each.mask))
        tally.check_any_kept()

    def _describe(self, begun: Interface | None) -> Interface:
        used, fields, encoder = self.training.keys, self._reader.fields, self.training.encoder
        observation = {
            specs.camera(index): specs.Array(fields[key].shape, "uint8")
            for index, key in enumerate(used.images)
        }
        if used.state:
            scale = begun.observation[specs.STATE] if begun else self._scan.state_spec()
            observation[specs.STATE] = scale
        if used.instruction:
            shape = encoder([""]).shape[1:] if encoder else fields[used.instruction].shape
            observation[specs.INSTRUCTION] = specs.Array(shape)
        if begun:
            action, origin = begun.action, begun.origin
        else:
            action = self._scan.action_spec(self._config, self._agent)
            origin = {"keys": used.stored(fields), "splits": self._splits}
            origin |= identity.record(self._reader, self._splits, used, self._keep)
        described = describe_encoder(encoder) if encoder else None
        return Interface(observation, action, origin, described)

    def _summary(self) -> list[str]:
        reader, found = self._reader, self._scan
        training, held_out = (
            f"{split} ({readers.count(chunks):,} episodes)" if split else "nothing"
            for split, chunks in zip(self._splits, self._chunks, strict=True)
        )
        lines = [
            f"{reader.path} is {reader.title}.",
            f"It learns from {training}, and holds out {held_out}.",
            *keys.describe(reader.fields, self.training.keys),
        ]
        if self._config.episode_filter:
            kept, left = len(found.tally.kept), len(found.tally.left)
            lines.append(f"  The filter keeps {kept:,} of the {kept + left:,} episodes scanned.")
        bins = self._agent.bins
        if counts := scan.bins_in_use(found.actions, self.interface.action, bins):
            lines.append(f"  Bins in use, of {bins}: {', '.join(map(str, counts))}")
        return lines
