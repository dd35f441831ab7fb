"""python -m experiments.export --run=DIR --format=saved_model|onnx|tflite --output=PATH

Writes a run's policy for another runtime, and checks it there against JAX on real observations.
"""

import dataclasses
import os
from collections.abc import Sequence

from agents.settings import Config, InputError, choose, setting
from experiments.formats import exporting
from experiments.q_learning import exported, stored
from experiments.runtime import flags, program, run_folder


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    run: str = setting("", "The run's folder.")
    checkpoint: str = setting("best", "best, latest or a step.")
    format: str = setting("", "saved_model, onnx or tflite. The last two can be --output's suffix.")
    output: str = setting("", "The file to write, or the folder of a SavedModel.")
    overwrite: bool = setting(False, "Replace an earlier export.")
    opset: int = setting(0, "The ONNX opset, 11 or later; 0 for 11.", at_least=0)
    tolerance: float = setting(
        1e-4, "Largest difference from JAX, relative where Q-values are above 1.", above=0
    )


def main(argv: Sequence[str]) -> None:
    options = flags.parse_into(_Options(), argv, __doc__)
    if not (options.run and options.output):
        raise InputError("Say what to export, and where: --run=DIR --format=onnx --output=PATH.")
    output = run_folder.local(options.output)
    suffix = output.suffix[1:].lower()
    format = choose("format", options.format or suffix, exporting.FORMATS)
    if suffix in exporting.FORMATS and suffix != format:
        raise InputError(f"--format={format} does not fit the name {output}. Change one of them.")
    exporting.check_request(format, output, options.overwrite, options.opset)

    # TensorFlow's native code logs a page of warnings at each conversion.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    policy = stored.load(options.run, options.checkpoint)
    difference = exporting.export(
        exported.make_model(policy, format),
        format,
        output,
        overwrite=options.overwrite,
        tolerance=options.tolerance,
        opset=options.opset,
    )
    print(
        f"Wrote {output} from step {policy.step:,}. Largest difference from JAX: {difference:.1e}"
    )


if __name__ == "__main__":
    program.run(main)
