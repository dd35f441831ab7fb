"""python -m experiments.export --run=DIR --format=saved_model|onnx|tflite --output=PATH

Writes a run's policy for another runtime, and checks it there against JAX on real observations.
--output=NAME.qdeck writes one file that qdeck itself opens, to share.
"""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agents.settings import InputError, setting
from experiments.formats import exporting
from experiments.recipes import catalog
from experiments.settings import entry, flags
from experiments.settings.commands import Opening
from experiments.storage import run_folder, shared
from experiments.training.agent_program import SeedFlags


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Opening):
    format: str = setting("", "saved_model, onnx, tflite or qdeck. By default --output's suffix.")
    output: str = setting("", "The file to write, or the folder of a SavedModel.")
    overwrite: bool = setting(False, "Replace an earlier export.")
    opset: int = setting(0, "The ONNX opset, 11 or later; 0 for 11.", at_least=0)
    tolerance: float = setting(
        1e-4, "Largest difference from JAX, relative where outputs are above 1.", above=0
    )


def main(argv: Sequence[str]) -> None:
    known = [program.export_flags for program in catalog.built_in()]
    given = flags.parse(argv, __doc__, [_Options(), *known])
    options = _Options(**(typed := flags.take(given, _Options())))
    if not (options.run and options.output):
        raise InputError("Say what to export, and where: --run=DIR --format=onnx --output=PATH.")
    output = run_folder.local(options.output)
    format = exporting.choose_format(options.format, output)
    if format == exporting.SHARED:
        return _share(options, output, typed | given)
    exporting.check_request(format, output, options.overwrite, options.opset)

    # TensorFlow's native code logs a page of warnings at each conversion.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with shared.opened(options.run) as run:
        options = dataclasses.replace(options, run=str(run))
        program = catalog.for_run(run, options.experiment)
        catalog.check_flags(program, options, program.export_flags, given)
        model = program.model(options, format, given)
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


def _share(options: _Options, output: Path, given: dict[str, Any]) -> None:
    """It copies what the folder holds, and so needs none of the user's code."""
    if name := min(given.keys() & {"opset", "tolerance", "env", "experiment"}, default=""):
        raise InputError(f"--{name} has no meaning for a .qdeck file. Leave it out.")
    index = SeedFlags(seed_index=given["seed_index"]).seed_index if "seed_index" in given else None
    about = shared.write(options.run, options.checkpoint, index, output, options.overwrite)
    score = "" if about["eval_return"] is None else f", where it scored {about['eval_return']:.4g}"
    code = f" It holds your {', '.join(about['code'])}." if about["code"] else ""
    print(f"Wrote {output} from step {about['step']:,}{score}.{code}")


if __name__ == "__main__":
    entry.run(main)
