"""A study's figure: means with confidence bands, as JSON and as an image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from experiments.storage.outputs import drafted

# More than these along an axis would overlap, so only the ends and the middle are then shown.
_MOST_NAMES = 10


def curve(x: Sequence[float | str] | None, samples: np.ndarray) -> dict[str, Any]:
    """The means of `samples` [samples, points], with 95% intervals by Student's t.

    A curve without `x` has one point, and is a level across the figure. Names as `x` are drawn as
    separate points. One sample gives no interval.
    """
    from scipy import stats

    samples, half_width = np.asarray(samples, float), None
    if (n := len(samples)) > 1:
        half_width = (stats.t.ppf(0.975, n - 1) * stats.sem(samples)).tolist()
    x = None if x is None else list(x)
    return {"x": x, "mean": samples.mean(axis=0).tolist(), "half_width": half_width}


def figure(
    title: str, x_label: str, y_label: str, curves: Mapping[str, Any], log_x: bool = False
) -> dict[str, Any]:
    labels = {"title": title, "x_label": x_label, "y_label": y_label}
    return labels | {"log_x": log_x, "curves": dict(curves)}


def draw(figure: Mapping[str, Any], path: Path) -> None:
    # Matplotlib takes half a second to import, which most runs need not wait for.
    from matplotlib.figure import Figure

    canvas = Figure(figsize=(6.4, 4), layout="constrained")
    axes = canvas.subplots()
    for index, (name, each) in enumerate(figure["curves"].items()):
        x, mean, color = each["x"], np.array(each["mean"]), f"C{index}"
        half = np.array(each["half_width"] or 0 * mean)
        if x is None:
            axes.axhline(mean[0], color=color, linestyle="--", label=name)
            axes.axhspan(mean[0] - half[0], mean[0] + half[0], color=color, alpha=0.2, linewidth=0)
        elif isinstance(x[0], str) or len(x) == 1:
            axes.errorbar(x, mean, half, fmt="o", color=color, capsize=4, label=name)
            if len(x) > _MOST_NAMES:
                axes.set_xticks([x[0], x[len(x) // 2], x[-1]])
        else:
            axes.plot(x, mean, color=color, label=name)
            axes.fill_between(x, mean - half, mean + half, color=color, alpha=0.2, linewidth=0)
    axes.set(title=figure["title"], xlabel=figure["x_label"], ylabel=figure["y_label"])
    if figure["log_x"]:
        axes.set_xscale("log")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    with drafted(path) as draft:
        canvas.savefig(draft, dpi=110)
