"""Drawing a plot with Matplotlib, as a plain Figure: pyplot, the backend and rcParams are left alone."""

import warnings
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np

from nfs_lightning.reporting.charts import ACCENT, FAINT, INK, MUTED, Chart, Mark, Plot, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SIZES = {"wide": (10.0, 3.2, 0.45), "narrow": (3.2, 2.6, 0.14), "grid": (10.0, 2.3, 0.14)}
"""In inches: the width of a figure, the height of each of its rows, and a panel's right margin."""
LEFT, BELOW, ABOVE = 0.68, 0.52, 0.32
"""Its other margins. Fixed margins draw twice as fast as a layout engine."""
STYLES = {"line": "-", "dashes": "--", "dots": "o", "up": "^", "down": "v", "crosses": "X"}
MOST_VECTOR_POINTS = 50_000
"""More points than this are one bitmap within an SVG or a PDF, which could not be opened otherwise."""


def draw(plot: Plot) -> "Figure":
    from matplotlib.figure import Figure

    charts, (width, height, right) = plot.charts[: plot.shown], SIZES[plot.layout]
    columns = 1 if plot.layout != "grid" else 3 if len(charts) in (1, 2, 3, 5, 6, 9) else 4
    rows, cell = max(1, -(-len(charts) // columns)), width / columns
    figure = Figure((width, rows * height), facecolor="white")
    figure._repr_png_ = partial(as_png, figure)  # type: ignore[attr-defined]  # shown by notebooks without pyplot
    for place, chart in enumerate(charts):
        row, column = divmod(place, columns)
        corner = (column * cell + LEFT) / width, 1 - ((row + 1) * height - BELOW) / (rows * height)
        axes = figure.add_axes((*corner, (cell - LEFT - right) / width, (height - BELOW - ABOVE) / (rows * height)))
        axes.locator_params(nbins=6 if plot.layout == "wide" else 4)
        _draw_chart(axes, chart)
    return figure


def as_png(figure: "Figure") -> bytes:
    image = BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # names in other scripts
        figure.savefig(image, format="png", dpi=150)
    return image.getvalue()


def _draw_chart(axes: "Axes", chart: Chart) -> None:
    """Dollar signs in its text stay text."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)
    axes.tick_params(color=FAINT, labelcolor=MUTED, labelsize=8.5, length=3)
    title = shortened(chart.title) if chart.variable else chart.title
    axes.set_title(title, loc="left", y=1, color=INK, size=10, weight="bold", parse_math=False)
    axes.set_xlabel(chart.x_label, color=MUTED, size=9, parse_math=False)
    axes.set_ylabel(chart.y_label, color=MUTED, size=9, parse_math=False)
    if chart.zero == "rule":
        axes.axhline(0, color=FAINT, linewidth=0.8)
    for mark in chart.marks:
        _draw_mark(axes, mark)
    axes.margins(0.03, 0.08)
    if chart.zero == "floor":
        axes.set_ylim(bottom=0)
    _set_x_axis(axes, chart)
    if any(mark.label for mark in chart.marks):
        axes.set_ylim(top=axes.get_ylim()[1] + 0.3 * np.ptp(axes.get_ylim()))
        for text in axes.legend(loc="best", frameon=False, fontsize=8, labelcolor=MUTED, handlelength=1.4).get_texts():
            text.set_parse_math(False)
    if chart.remark:
        axes.text(0.04, 1, chart.remark, transform=axes.transAxes, va="top", size=8, color=ACCENT)
    _name_points(axes, chart)


def _draw_mark(axes: "Axes", mark: Mark) -> None:
    if mark.kind == "band":
        axes.fill_between(mark.x, mark.low, mark.y, color=mark.colour, alpha=0.15, linewidth=0)
    elif mark.kind == "stems":
        axes.vlines(mark.x, mark.low, mark.y, mark.colour, linewidth=mark.size)
    else:
        (line,) = axes.plot(mark.x, mark.y, STYLES[mark.kind], color=mark.colour, label=mark.label, markeredgewidth=0)
        line.set(linewidth=mark.size, markersize=mark.size, rasterized=len(mark.x) > MOST_VECTOR_POINTS)


def _set_x_axis(axes: "Axes", chart: Chart) -> None:
    if chart.sections:
        start, end = chart.sections[0].start, chart.sections[-1].end
        roomy = [each for each in chart.sections if each.end - each.start > (end - start) / 80]
        axes.set_xticks(
            [(each.start + each.end) / 2 for each in roomy], [each.name for each in roomy], parse_math=False
        )
        axes.update_datalim([(start, 0), (end, 0)], updatey=False)
    elif chart.x_scale == "log":
        axes.set_xscale("log")
        axes.minorticks_off()
    elif chart.x_scale == "whole":
        axes.locator_params("x", integer=True)
    if chart.x_scale != "linear" and not chart.sections:
        axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.autoscale_view()


def _name_points(axes: "Axes", chart: Chart) -> None:
    width, height = (pixels * 72 / axes.figure.dpi for pixels in (axes.bbox.width, axes.bbox.height))
    taken: list[tuple[float, float, float]] = []
    for name, x, y in chart.names:
        across, up = axes.transLimits.transform(axes.transScale.transform((x, y))) * (width, height)
        length = 5.4 * len(name) + 8
        start, side = (across, 1) if across + length < width else (across - length, -1)
        if all(start > right or start + length < left or abs(up - level) > 9 for left, right, level in taken):
            taken.append((start, start + length, up))
            label = axes.annotate(name, (x, y), (5 * side, 0), textcoords="offset points", parse_math=False)
            label.set(size=8.5, color=INK, ha="left" if side > 0 else "right", va="center")
