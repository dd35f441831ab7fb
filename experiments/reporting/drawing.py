"""What all figures share: a layout with a title and a legend, and each method's style."""

import contextlib
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from experiments.reporting.wording import factored, printable

# Keyword arguments of a line.
Pen = dict[str, Any]
Legend = Sequence[tuple[str, Pen]]

_STYLE: Any = {
    # A user's $ is no mathematics, whatever their matplotlibrc says.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.titlesize": 9,
    # Matplotlib otherwise measures every label to place a title.
    "axes.titley": 1.0,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.3,
    "svg.fonttype": "none",
    "svg.hashsalt": "qdeck",
    # Publishers refuse the default, Type 3 fonts.
    "pdf.fonttype": 42,
}
_COLOURS = [matplotlib.colors.to_hex(matplotlib.colormaps["tab10"](i)) for i in range(10)]
# So that lines differ in black and white too.
_DASHES = [
    (),
    (4, 1.5),
    (1, 1.2),
    (6, 1.5, 1, 1.5),
    (8, 3),
    (2, 3),
    (4, 1, 1, 1, 1, 1),
    (8, 1, 3, 1),
]
_MARKERS = "os^DvP*X"
# In inches: a line of small text, a generous width for one of its letters, and a legend's key.
LINE, LETTER, _KEY = 0.17, 0.066, 0.55
# A longer legend says only once what its names repeat.
_MOST_WHOLE_NAMES = 8


def style() -> contextlib.AbstractContextManager[None]:
    """Figures are made and saved within it."""
    return matplotlib.rc_context(_STYLE)


def pen(index: int, marked: bool = False) -> Pen:
    """The colour and dashes of a method's lines. Forty methods have different ones."""
    line = {"color": _COLOURS[index % len(_COLOURS)], "dashes": _DASHES[index % len(_DASHES)]}
    marks = {"marker": _MARKERS[index % len(_MARKERS)], "markersize": 3.5, "markevery": 0.2}
    return line | marks if marked else line


def width(narrow: bool) -> float:
    """In inches. At its own size, a narrow figure fits a screen of 390 pixels."""
    return 3.85 if narrow else 5.5


def wrapped(text: str, inches: float) -> str:
    return textwrap.fill(printable(text), int(inches / LETTER), break_on_hyphens=False)


class Layout(NamedTuple):
    """A grid of panels, in inches. `left` is the margin, and `gap` is between two columns."""

    rows: int
    columns: int
    width: float = 5.5
    panel_height: float = 1.45
    left: float = 0.7
    gap: float = 0.6


def figure(title: str, note: str, layout: Layout, *legends: Legend) -> tuple[Figure, list[Axes]]:
    """Grows with its text, so that no legend covers a curve or is cut off.

    The margins and the legend are laid out here: Matplotlib's own take twice as long for 57 games.
    """
    width = layout.width
    title, note = wrapped(title, (width - 0.2) / 1.4), wrapped(note, width - 0.2)
    below_title = 0.1 + 1.3 * LINE * _lines(title)
    top = below_title + LINE * _lines(note) + 0.3
    entries, legend_height = _arrange(legends, width)
    bottom = 0.55 + legend_height
    height = top + layout.rows * layout.panel_height + 0.7 * (layout.rows - 1) + bottom
    made = Figure(figsize=(width, height))
    made.text(0.1 / width, 1 - 0.1 / height, title, va="top", size=11)
    made.text(0.1 / width, 1 - below_title / height, note, va="top", size=8, color="0.3")
    inside = width - layout.left - 0.25
    panel_width = (inside - layout.gap * (layout.columns - 1)) / layout.columns
    grid = {
        **{"left": layout.left / width, "right": 1 - 0.25 / width},
        **{"top": 1 - top / height, "bottom": bottom / height},
        **{"wspace": layout.gap / panel_width, "hspace": 0.7 / layout.panel_height},
    }
    panels = list(made.subplots(layout.rows, layout.columns, squeeze=False, gridspec_kw=grid).flat)
    for panel in panels:
        panel.locator_params(nbins=4)
    inches = made.dpi_scale_trans
    for x, down, label, key in entries:
        y = legend_height - down
        if key:
            key = key | {"markevery": [1], "transform": inches}
            made.add_artist(Line2D([x, x + 0.16, x + 0.32], [y] * 3, **key))
        made.text(x + 0.4 if key else x, y + 0.05, label, va="top", size=8, transform=inches)
    return made, panels


def _arrange(
    legends: Sequence[Legend], width: float
) -> tuple[list[tuple[float, float, str, Pen]], float]:
    """Each entry's place from the top left corner, its text and its key, and the height of all.

    Each legend has columns of its own, under the one before. A heading has no key.
    """
    entries: list[tuple[float, float, str, Pen]] = []
    height = 0.0
    for legend in filter(None, legends):
        heading, names = "", [name for name, _ in legend]
        if len(names) > _MOST_WHOLE_NAMES:
            heading, names = factored(names)
        if heading:
            entries.append((0.1, height, heading := wrapped(f"{heading}:", width - 0.2), {}))
            height += LINE * _lines(heading)
        labels = [wrapped(name, width - _KEY) or "''" for name in names]
        pitch = _KEY + LETTER * max(len(line) for label in labels for line in label.splitlines())
        rows, top = math.ceil(len(labels) / max(1, int(width / pitch))), height
        for place, (label, (_, key)) in enumerate(zip(labels, legend, strict=True)):
            if place % rows == 0:
                down = top
            entries.append((0.1 + place // rows * pitch, down, label, key))
            down += LINE * _lines(label)
            height = max(height, down)
    return entries, height


def _lines(text: str) -> int:
    return len(text.splitlines())
