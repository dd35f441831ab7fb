"""Instructions as vectors, from a sentence encoder in ONNX. It needs the extra `text`."""

import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from agents.settings import InputError

DEFAULT = "Xenova/all-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "onnx/model.onnx")
_MAX_TOKENS = 256


class SentenceEncoder:
    """The mean of a model's outputs over a text's tokens, scaled to length 1.

    Attributes:
        name: A model of the Hugging Face hub, or a folder with the same layout.
        sha256: Of its files. It tells encoders apart, wherever they were loaded from.
    """

    def __init__(self, name: str = DEFAULT) -> None:
        import onnxruntime
        import tokenizers

        folder = os.path.abspath(os.path.expanduser(name.strip()))
        self.name = folder if os.path.isdir(folder) else name.strip()
        paths = _locate(self.name)
        self.sha256 = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            tokenizer = tokenizers.Tokenizer.from_file(paths[0])
            tokenizer.truncation = tokenizer.padding = None
            self._tokenizer = tokenizer.compile()
            self._model = onnxruntime.InferenceSession(paths[1], options)
        except Exception as error:  # Neither library has a type for a damaged file.
            raise InputError(f"The sentence encoder {name} is damaged: {error}") from error
        self._one = functools.lru_cache(10_000)(self._encode)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width]"""
        if isinstance(texts, str):
            raise InputError(f"Give a list of texts, as [{texts!r}].")
        return np.stack([self._one(text) for text in texts])

    def _encode(self, text: str) -> np.ndarray:
        ids = np.array([self._tokenizer.encode(text).ids])
        if ids.size > _MAX_TOKENS:
            raise InputError(f"The instruction {text[:40]!r}... has over {_MAX_TOKENS} tokens.")
        inputs = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
        wanted = {each.name: inputs[each.name] for each in self._model.get_inputs()}
        mean = self._model.run(None, wanted)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)


def _locate(name: str) -> list[Path]:
    import huggingface_hub

    folder = Path(name)
    layout = f"A sentence encoder has the files {' and '.join(_FILES)}."
    if folder.is_dir():
        if missing := [file for file in _FILES if not (folder / file).is_file()]:
            raise InputError(f"{folder} has no {missing[0]}. {layout}")
        return [folder / file for file in _FILES]
    try:
        return [Path(huggingface_hub.hf_hub_download(name, file)) for file in _FILES]
    except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
        raise InputError(
            f"The sentence encoder {name} is no folder, and the model hub did not give it: "
            f"{str(error).splitlines()[0]}\n{layout}"
        ) from error
