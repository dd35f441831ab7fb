"""python -m experiments.export --run=DIR --format=saved_model|onnx|tflite --output=PATH

Writes a run's policy for another runtime, and checks it there against JAX on real observations.
"""

import dataclasses
import os
from collections.abc import Sequence

from agents.settings import Config, InputError, setting
from experiments.formats import exporting
from experiments.formats.model import Model
from experiments.recipes.dqn import exported, stored
from experiments.recipes.keyboard import atari
from experiments.recipes.keyboard import exported as keyboard_exported
from experiments.recipes.keyboard import stored as keyboard_stored
from experiments.recipes.sequence import exported as sequence_exported
from experiments.recipes.sequence import settings as sequence_settings
from experiments.recipes.sequence.policy import load_policy
from experiments.runtime import entry, flags, run_folder


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    run: str = setting("", "The run's folder.")
    checkpoint: str = setting("best", "best, latest or a step.")
    part: str = setting(
        "", "Of a keyboard study: keyboard, phi, or one such as keyboard_3 or phi_3."
    )
    seed_index: int = setting(0, "Of a keyboard study: which of its seeds, from 0.", at_least=0)
    format: str = setting("", "saved_model, onnx or tflite. The last two can be --output's suffix.")
    output: str = setting("", "The file to write, or the folder of a SavedModel.")
    overwrite: bool = setting(False, "Replace an earlier export.")
    opset: int = setting(0, "The ONNX opset, 11 or later; 0 for 11.", at_least=0)
    tolerance: float = setting(
        1e-4, "Largest difference from JAX, relative where outputs are above 1.", above=0
    )


def main(argv: Sequence[str]) -> None:
    options = flags.parse_into(_Options(), argv, __doc__)
    if not (options.run and options.output):
        raise InputError("Say what to export, and where: --run=DIR --format=onnx --output=PATH.")
    output = run_folder.local(options.output)
    format = exporting.choose_format(options.format, output)
    exporting.check_request(format, output, options.overwrite, options.opset)

    # TensorFlow's native code logs a page of warnings at each conversion.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    model = _model(options, format)
    difference = exporting.export(
        model,
        format,
        output,
        overwrite=options.overwrite,
        tolerance=options.tolerance,
        opset=options.opset,
    )
    step = model.metadata["step"]
    print(f"Wrote {output} from step {step:,}. Largest difference from JAX: {difference:.1e}")


def _model(options: _Options, format: str) -> Model:
    values = run_folder.RunFolder(options.run).stored_values()
    if keyboard_stored.is_scavenger(values):
        saved = keyboard_stored.load(options.run, options.part, options.checkpoint)
        return keyboard_exported.of_stored(saved, options.seed_index)
    if options.part or options.seed_index:
        raise InputError(f"{options.run} holds one policy. Leave out --part and --seed_index.")
    if values["experiment"] == keyboard_stored.EXPERIMENT:
        return keyboard_exported.of_atari(*atari.load(options.run, options.checkpoint))
    if values["experiment"] == sequence_settings.EXPERIMENT:
        return sequence_exported.make_model(load_policy(options.run, options.checkpoint), format)
    return exported.make_model(stored.load(options.run, options.checkpoint), format)


if __name__ == "__main__":
    entry.run(main)
