"""RLDS data sets, read through TensorFlow Datasets. It needs the extra `rlds`."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agents.settings import InputError

# Reading a chunk skips the records before it in its file, so a chunk must not be too small.
_CHUNK_EPISODES = 16


class Field(NamedTuple):
    """`kind` is image, text, or the name of a NumPy type. A size that varies is None."""

    kind: str
    shape: tuple[Any, ...]


class Chunk(NamedTuple):
    """Records from `start` to `stop` of a file."""

    file: str
    start: int
    stop: int


def find_folder(path: Path) -> Path:
    """The folder of a data set's version, given that or the one above it."""
    if not path.is_dir():
        raise InputError(f"--data={path} is no folder. Give the one with dataset_info.json.")
    if (path / "dataset_info.json").is_file():
        return path
    found = [info.parent for info in path.glob("*/dataset_info.json")]
    versions = [folder for folder in found if re.fullmatch(r"\d+(\.\d+)*", folder.name)]
    if not versions:
        raise InputError(f"Neither {path} nor a version's folder in it has a dataset_info.json.")
    if len(versions) > 1:
        names = ", ".join(sorted(folder.name for folder in versions))
        raise InputError(f"{path} has the versions {names}. Add one of them to --data.")
    return versions[0]


class Dataset:
    """`fields` describes a step, by keys such as `observation/image`."""

    def __init__(self, path: Path) -> None:
        self.folder = find_folder(path)
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        import tensorflow as tf
        import tensorflow_datasets as tfds

        self._tf, self._tfds = tf, tfds
        if tf.config.get_visible_devices("GPU"):
            tf.config.set_visible_devices([], "GPU")  # It would take the memory that JAX needs.
        try:
            self._info = tfds.builder_from_directory(self.folder.absolute()).info
            self._features = dict(self._leaves(self._info.features["steps"].feature))
        except Exception as error:  # Damaged JSON, a missing file, or no steps.
            raise InputError(
                f"{self.folder} is no RLDS data set: its dataset_info.json and features.json must "
                f"describe episodes of steps. {type(error).__name__}: {error}"
            ) from error
        self.fields = {key: self._describe(key, each) for key, each in self._features.items()}
        self.splits = list(self._info.splits)
        self._parsers: dict[tuple[str, ...], Any] = {}

    def chunks(self, split: str) -> list[Chunk]:
        """`split` is a name, or a part such as `train[:90%]`."""
        try:
            files = self._info.splits[split].file_instructions
        except (KeyError, ValueError, AssertionError) as error:
            raise InputError(
                f"{self.folder} has no episodes in {split!r}. Its splits are "
                f"{', '.join(self.splits)}; a part is written as train[:90%]."
            ) from error
        if missing := [each.filename for each in files if not os.path.isfile(each.filename)]:
            raise InputError(
                f"{missing[0]} is missing. Download it, or read only a part, as "
                "--train_split='train[:100]' --held_out_split=none."
            )
        return [
            Chunk(each.filename, start, min(start + _CHUNK_EPISODES, each.skip + each.take))
            for each in files
            for start in range(each.skip, each.skip + each.take, _CHUNK_EPISODES)
        ]

    def read(self, chunk: Chunk, keys: Sequence[str]) -> list[dict[str, np.ndarray]]:
        """Each episode's `keys`, [time, ...]. No other field is decoded."""
        tf, parse, episodes = self._tf, self._parser(tuple(keys)), []
        # TensorFlow reads its argument as a file's name, never as a pattern.
        records = tf.data.TFRecordDataset(chunk.file).skip(chunk.start)
        try:
            for record in records.take(chunk.stop - chunk.start):
                episodes.append({k: self._value(k, x) for k, x in parse(record)["steps"].items()})
        except tf.errors.OpError as error:
            raise self._damaged(chunk, error.message.split("}} ")[-1].splitlines()[0]) from error
        if len(episodes) < chunk.stop - chunk.start:
            raise self._damaged(chunk, "it has fewer episodes than dataset_info.json says")
        return episodes

    def _parser(self, keys: tuple[str, ...]) -> Any:
        if keys not in self._parsers:
            features = self._tfds.features
            steps = features.Sequence({key: self._features[key] for key in keys})
            deserialize = features.FeaturesDict({"steps": steps}).deserialize_example
            self._parsers[keys] = self._tf.function(deserialize, autograph=False)
        return self._parsers[keys]

    def _leaves(self, feature: Any, key: str = "") -> Iterator[tuple[str, Any]]:
        if isinstance(feature, self._tfds.features.FeaturesDict):
            for name in sorted(feature.keys()):
                yield from self._leaves(feature[name], f"{key}/{name}".lstrip("/"))
        else:
            yield key, feature

    def _value(self, key: str, tensor: Any) -> np.ndarray:
        values = tensor.numpy()
        if self.fields[key].kind == "text" and values.dtype.kind in "iu":
            return np.array([bytes(row[row > 0].astype(np.uint8)) for row in values], object)
        return values

    def _describe(self, key: str, feature: Any) -> Field:
        dtype = np.dtype(feature.np_dtype)
        if key.endswith("instruction") and dtype.kind in "iu" and len(feature.shape) == 1:
            return Field("text", ())  # UTF-8 that is padded with zeros.
        if dtype == np.uint8 and len(feature.shape) == 3:
            return Field("image", tuple(feature.shape))
        return Field("text" if dtype.kind in "OSU" else dtype.name, tuple(feature.shape))

    @staticmethod
    def _damaged(chunk: Chunk, cause: str) -> InputError:
        return InputError(f"{chunk.file} is cut off or damaged: {cause}. Download it again.")
