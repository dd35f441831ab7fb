"""RLDS data sets, read through TensorFlow Datasets. It needs the extra `rlds`."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agents.settings import InputError
from envs.datasets import cameras, columns, reader
from envs.datasets.reader import Chunk, Episode, Field, Keep, keep_all

# Reading a chunk skips the records before it in its file, so a chunk must not be too small.
_CHUNK_EPISODES = 16


def find_folder(path: Path) -> Path | None:
    """The folder of a data set's version, given that or the one above it."""
    if (path / "dataset_info.json").is_file():
        return path
    found = [info.parent for info in path.glob("*/dataset_info.json")]
    versions = [folder for folder in found if re.fullmatch(r"\d+(\.\d+)*", folder.name)]
    if len(versions) > 1:
        names = ", ".join(sorted(folder.name for folder in versions))
        raise InputError(f"{path} has the versions {names}. Add one of them to --data.")
    return versions[0] if versions else None


class RldsReader(reader.Reader):
    """An episode is one record, which is read whole. Its images stay encoded until needed."""

    def __init__(self, folder: Path) -> None:
        self.path = folder
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        import tensorflow as tf
        import tensorflow_datasets as tfds

        self._tf, self._tfds = tf, tfds
        if tf.config.get_visible_devices("GPU"):
            tf.config.set_visible_devices([], "GPU")  # It would take the memory that JAX needs.
        try:
            self._info = tfds.builder_from_directory(folder.absolute()).info
            self._features = dict(self._leaves(self._info.features["steps"].feature))
        except Exception as error:  # Damaged JSON, a missing file, or no steps.
            raise InputError(
                f"{folder} is no RLDS data set: its dataset_info.json and features.json must "
                f"describe episodes of steps. {type(error).__name__}: {error}"
            ) from error
        self.fields = {key: self._describe(key, each) for key, each in self._features.items()}
        self._metadata = {
            key: feature
            for key, feature in self._leaves(self._info.features)
            if (field := self._describe(key, feature)).kind != "list" and not field.shape
        }
        self._count_downloaded()
        self.digest = hashlib.sha256((folder / "dataset_info.json").read_bytes()).hexdigest()
        self._parsers: dict[tuple[str, ...], Any] = {}
        self._decoders = {
            key: tf.function(
                feature.decode_example, [tf.TensorSpec((), tf.string)], autograph=False
            )
            for key, feature in self._features.items()
            if isinstance(feature, tfds.features.Image)
        }

    def chunks(self, split: str) -> list[Chunk]:
        try:
            files = self._info.splits[split].file_instructions
        except (KeyError, ValueError, AssertionError) as error:
            raise self._no_split(split) from error
        if files and not any(reader.is_downloaded(each.filename) for each in files):
            raise reader.damaged(files[0].filename, "")
        return [
            Chunk(each.filename, start, min(start + _CHUNK_EPISODES, each.skip + each.take))
            for each in files
            if reader.is_downloaded(each.filename)
            for start in range(each.skip, each.skip + each.take, _CHUNK_EPISODES)
        ]

    def contents(self, chunk: Chunk, keys: Sequence[str], keep: Keep) -> list[Path | str]:
        return [Path(chunk.file), f"{chunk.start}:{chunk.stop}"]

    def position(self, split: str, episode: int) -> int:
        passed = 0
        for file in self._info.splits[split].file_instructions:
            if not reader.is_downloaded(file.filename):
                episode += file.take
            elif episode < passed + file.take:
                break
            passed += file.take
        return episode

    def read(self, chunk: Chunk, keys: Sequence[str], keep: Keep = keep_all) -> Iterator[Episode]:
        last = ["is_last"] if "is_last" in self.fields else []
        parse, number = self._parser((*keys, *last)), chunk.start
        try:
            for record in self._records(chunk):
                parsed, name = parse(record), f"{chunk.file} (episode {number})"
                steps = {key: x.numpy() for key, x in parsed.pop("steps").items()}
                length = len(next(iter(steps.values())))
                # In RLDS, the action of an episode's last step has no meaning.
                mask = ~steps["is_last"].astype(bool) if last else np.arange(length) < length - 1
                found = {key: self._column(key, steps[key], chunk.file, number) for key in keys}
                metadata = {key: reader.text(x.numpy()) for key, x in parsed.items()}
                if keep(name, metadata | {"record": f"{Path(chunk.file).name}:{number}"}):
                    yield Episode(name, found, mask)
                number += 1
        except self._tf.errors.OpError as error:
            raise _damaged(chunk.file, number, error) from error
        if number < chunk.stop:
            cause = "it has fewer episodes than dataset_info.json says"
            raise reader.damaged(chunk.file, cause, f"episode {number}")

    def _count_downloaded(self) -> None:
        """A split of which no file is here is none of `splits`."""
        files = {name: split.file_instructions for name, split in self._info.splits.items()}
        here = {
            name: sum(each.take for each in own if reader.is_downloaded(each.filename))
            for name, own in files.items()
        }
        self.splits = [name for name in files if here[name]] or list(files)
        every = [each for own in files.values() for each in own]
        self.title = reader.title("RLDS", sum(here.values()), sum(each.take for each in every))
        reader.warn_of_pointers(each.filename for each in every if any(here.values()))

    def _records(self, chunk: Chunk) -> Iterator[Any]:
        if self._info.file_format != self._tfds.core.FileFormat.ARRAY_RECORD:
            # TensorFlow reads its argument as a file's name, never as a pattern.
            records = self._tf.data.TFRecordDataset(chunk.file).skip(chunk.start)
            yield from records.take(chunk.stop - chunk.start)
            return
        from array_record.python.array_record_module import ArrayRecordReader

        file = ArrayRecordReader(chunk.file, "readahead_buffer_size:0")
        try:
            for number in range(chunk.start, min(chunk.stop, file.num_records())):
                yield self._tf.constant(file.read([number])[0])
            file.close()
        except RuntimeError as error:
            raise reader.damaged(chunk.file, str(error).splitlines()[0]) from error

    def _parser(self, keys: tuple[str, ...]) -> Any:
        if keys not in self._parsers:
            features, encoded = self._tfds.features, self._tfds.decode.SkipDecoding
            steps = features.Sequence({key: self._features[key] for key in keys})
            episode = features.FeaturesDict({"steps": steps, **self._metadata})
            decoders = {"steps": {key: encoded() for key in keys if key in self._decoders}}
            self._parsers[keys] = self._tf.function(
                lambda record: episode.deserialize_example(record, decoders=decoders),
                autograph=False,
            )
        return self._parsers[keys]

    def _column(self, key: str, values: np.ndarray, file: str, number: int) -> Any:
        field = self.fields[key]
        if field.kind == "text":
            padded = values.dtype.kind in "iu"
            return reader.texts(bytes(x[x > 0].astype(np.uint8)) if padded else x for x in values)
        if field.kind != "image":
            return values
        origin = f"{key} of {file} (episode {number})"
        if key not in self._decoders:
            return cameras.frames(values.shape, field, lambda *time: values[slice(*time)], origin)

        def rows(start: int, stop: int) -> Iterator[np.ndarray]:
            try:
                for row in values[start:stop]:
                    yield self._decoders[key](row).numpy()
            except self._tf.errors.OpError as error:
                raise _damaged(file, number, error) from error

        return columns.frames(len(values), field.shape, rows, origin)

    def _leaves(self, feature: Any, key: str = "") -> Iterator[tuple[str, Any]]:
        if isinstance(feature, self._tfds.features.FeaturesDict):
            for name in sorted(feature.keys()):
                yield from self._leaves(feature[name], f"{key}/{name}".lstrip("/"))
        else:
            yield key, feature

    def _describe(self, key: str, feature: Any) -> Field:
        if isinstance(feature.np_dtype, dict):
            return Field("list", (None,))  # Of dictionaries.
        dtype = np.dtype(feature.np_dtype)
        if key.endswith("instruction") and dtype.kind in "iu" and len(feature.shape) == 1:
            return Field("text", ())  # UTF-8 that is padded with zeros.
        shape = tuple(feature.shape)
        if isinstance(feature, self._tfds.features.Image) or None in shape:
            if dtype == np.uint8 and len(shape) == 3:
                return Field("image", shape)
        elif len(shape) == 3:
            return cameras.describe(dtype, shape, bytes, key)
        return Field("text" if dtype.kind in "OSU" else dtype.name, shape)


def _damaged(file: str, number: int, error: Any) -> InputError:
    cause = error.message.split("}} ")[-1].strip().splitlines()[0]
    return reader.damaged(file, cause, f"episode {number}")
