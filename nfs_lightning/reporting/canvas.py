"""What all plots share. They are plain Figures: pyplot, the backend and rcParams are left alone."""

import warnings
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, MUTED, FAINT, ACCENT = "#1f2933", "#66737f", "#a9b4bf", "#c8402b"
COLOURS = ("#1f66b0", "#e08a1e", "#2a9073", "#8a5bb5", "#c8402b", "#66737f")
WIDE, NARROW = 10.0, 3.2
"""Figure widths in inches: the page's, and a third of it."""
LEFT, RIGHT, BELOW, ABOVE = 0.68, 0.14, 0.52, 0.32
"""The margins of a panel, in inches. Fixed margins draw twice as fast as a layout engine."""
LONGEST_LABEL = 24


def panels(count: int, width: float, height: float, columns: int = 1) -> tuple["Figure", list["Axes"]]:
    """A figure of `count` panels, in rows of `columns` that are each `height` inches high."""
    from matplotlib.figure import Figure

    rows, cell = max(1, -(-count // columns)), width / columns
    figure = Figure((width, rows * height), facecolor="white")
    figure._repr_png_ = partial(as_png, figure)  # type: ignore[attr-defined]  # shown by notebooks without pyplot
    for place in range(count):
        row, column = divmod(place, columns)
        corner = (column * cell + LEFT) / width, 1 - ((row + 1) * height - BELOW) / (rows * height)
        axes = figure.add_axes((*corner, (cell - LEFT - RIGHT) / width, (height - BELOW - ABOVE) / (rows * height)))
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(FAINT)
        axes.tick_params(color=FAINT, labelcolor=MUTED, labelsize=8.5, length=3)
        axes.locator_params(nbins=6 if cell == WIDE else 4)
    return figure, figure.axes


def small_panels(count: int) -> tuple["Figure", list["Axes"]]:
    """A page-wide grid with a panel for each of `count` variables."""
    return panels(count, WIDE, 2.3, columns=3 if count in (1, 2, 3, 5, 6, 9) else 4)


def describe(axes: "Axes", title: str, x: str, y: str) -> None:
    """Set a panel's title and axis labels, in which dollar signs stay text."""
    axes.set_title(title, loc="left", y=1, color=INK, size=10, weight="bold", parse_math=False)
    axes.set_xlabel(x, color=MUTED, size=9, parse_math=False)
    axes.set_ylabel(y, color=MUTED, size=9, parse_math=False)


def legend(axes: "Axes") -> None:
    for text in axes.legend(loc="best", frameon=False, fontsize=8, labelcolor=MUTED, handlelength=1.4).get_texts():
        text.set_parse_math(False)


def name_points(axes: "Axes", names: pd.Index, x: pd.Series, y: pd.Series) -> None:
    """Write names beside points, in order, leaving out any that would cover an earlier one."""
    axes.autoscale_view()
    width, height = (pixels * 72 / axes.figure.dpi for pixels in (axes.bbox.width, axes.bbox.height))
    taken: list[tuple[float, float, float]] = []
    for name, point in zip(map(shortened, names), zip(x, y, strict=True), strict=True):
        across, up = axes.transLimits.transform(axes.transScale.transform(point)) * (width, height)
        length = 5.4 * len(name) + 8
        start, side = (across, 1) if across + length < width else (across - length, -1)
        if all(start > right or start + length < left or abs(up - level) > 9 for left, right, level in taken):
            taken.append((start, start + length, up))
            label = axes.annotate(name, point, (5 * side, 0), textcoords="offset points", parse_math=False)
            label.set(size=8.5, color=INK, ha="left" if side > 0 else "right", va="center")


def shortened(name: object) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def loss_curves(losses: pd.DataFrame, title: str) -> "Figure":
    """A line for each curve in `losses`: curve, step and loss."""
    figure, (axes,) = panels(1, NARROW, 2.6)
    axes.set_prop_cycle(color=COLOURS)
    for name, curve in losses.groupby("curve", sort=False):
        axes.plot(curve["step"], curve["loss"], label=name.replace("/", ": ").replace("_", " "))
    axes.locator_params("x", integer=True)
    describe(axes, title, "step", "loss")
    if len(losses):
        legend(axes)
    return figure


def as_png(figure: "Figure") -> bytes:
    image = BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # names in other scripts
        figure.savefig(image, format="png", dpi=150)
    return image.getvalue()
