"""TensorFlow Lite, with built-in operators only."""

import json
import re
import tempfile
import zipfile
from pathlib import Path

import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from agents.settings import InputError
from experiments.formats import saved_model
from experiments.formats.model import Arrays, Model, Runner


def write(model: Model, path: Path) -> None:
    # The converter folds and fuses parameters only if they are constants.
    serve = saved_model.signature(
        model, lambda _, inputs: model.function(model.params, inputs), (), ("cpu",)
    )
    with tempfile.TemporaryDirectory() as scratch:
        tf.saved_model.save(tf.Module(), scratch, signatures={"serving_default": serve})
        try:
            path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(scratch).convert())
        except OSError:
            raise
        except Exception as error:  # The converter's own type is not public.
            named = re.search(r"'(\w+\.\w+)'", str(error))
            cause = f"the operation {named[1]}" if named else str(error).splitlines()[0][:200]
            raise InputError(
                f"TFLite cannot convert this model: {cause}. Try --format=saved_model."
            ) from error
    # TFLite's tools keep a model's associated files in a zip archive at its end.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("metadata.json", json.dumps(dict(model.metadata), indent=2))


def load(path: Path) -> Runner:
    def run(inputs: Arrays) -> Arrays:
        try:
            return Interpreter(model_content=path.read_bytes()).get_signature_runner()(**inputs)
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"TFLite cannot run this model: {str(error).splitlines()[0]} "
                "Try --format=saved_model."
            ) from error

    return run
