"""python -m experiments.plot RUN_DIR... --output=FILE.png

Draws each run's training return as a line and its evaluations as dots.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from agents.settings import Config, InputError, setting
from experiments.runtime import entry, flags, run_folder
from experiments.runtime.metrics import read_metrics
from experiments.runtime.outputs import drafted

_AXES = {"minutes": ("wall_seconds", 60), "steps": ("step", 1)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(Config):
    output: str = setting("curves.png", "A .png, .svg or .pdf file.")
    against: str = setting("minutes", "The horizontal axis.", choices=tuple(_AXES))


def main(argv: Sequence[str]) -> None:
    paths: list[str] = []
    options = flags.parse_into(_Options(), argv, __doc__, paths)
    output = run_folder.local(options.output)
    if not paths:
        raise InputError("Name one or more run folders to draw.")
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--output must end in .png, .svg or .pdf, and {output} does not.")

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    key, unit = _AXES[options.against]
    folders = list(map(run_folder.RunFolder, paths))
    settings = [folder.stored_values() for folder in folders]
    for index, folder in enumerate(folders):
        lines = read_metrics(folder.path)
        if "figure" in folder.summary() and not any("train_return" in line for line in lines):
            raise InputError(f"{folder.path} is a study, which has drawn its own figure.png.")
        for score, style in (("train_return", "-"), ("eval_return", "o")):
            x, y = ([line[k] for line in lines if score in line] for k in (key, score))
            axes.plot([at / unit for at in x], y, style, color=f"C{index}")
    axes.set(xlabel=options.against, ylabel="score", xlim=(0, None))
    axes.set_title("Lines: mean of the last 32 training games. Dots: evaluation.", size="medium")
    axes.grid(alpha=0.3)
    # matplotlib would read a user's $ as mathematics, and hide a label that begins with _.
    legend = axes.legend(axes.lines[::2], [""] * len(folders), fontsize="small")
    for text, values in zip(legend.get_texts(), settings, strict=True):
        text.set(text=_label(values, settings), parse_math=False)
    with drafted(output) as draft:
        figure.savefig(draft, dpi=120)


def _label(values: dict[str, Any], everyone: list[dict[str, Any]]) -> str:
    """With the settings that tell a run from others of its environment and preset."""
    names = ("env", "preset")
    alike = [other for other in everyone if all(other.get(k) == values.get(k) for k in names)]
    differing = [
        f"{name}={value}"
        for name, value in values.items()
        if name != "seed" and any(other.get(name, value) != value for other in alike)
    ]
    subject = values.get("env", values["experiment"])
    return ", ".join([subject, values["preset"], *differing, f"seed {values['seed']}"])


if __name__ == "__main__":
    entry.run(main)
