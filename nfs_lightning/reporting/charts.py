"""What a plot shows, apart from how it is drawn. Matplotlib draws it in `canvas`, and the report in `charts.js`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any, Literal, NamedTuple

import pandas as pd

INK, MUTED, FAINT, ACCENT = "#1f2933", "#66737f", "#a9b4bf", "#c8402b"
COLOURS = ("#1f66b0", "#e08a1e", "#2a9073", "#8a5bb5", "#c8402b", "#66737f")
LONGEST_LABEL = 24
MOST_PANELS = 12

Kind = Literal["line", "dashes", "band", "stems", "dots", "up", "down", "crosses"]
Scale = Literal["linear", "whole", "log"]


@dataclass(frozen=True)
class Mark:
    """Points (x, y) that are drawn alike. A band, or stems, rise from `low` to y."""

    kind: Kind
    x: Any
    y: Any
    colour: str
    size: float = 1.5
    """The width of a line or a symbol, in points."""
    label: str = ""
    """For the legend."""
    low: Any = None
    rows: Any = None
    """Each point's row in the result's first table, by which the report names it."""


class Section(NamedTuple):
    """A named stretch of the x axis, such as a chromosome. Within it, positions count from `origin`."""

    name: str
    start: float
    end: float
    origin: float = 0.0


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    marks: Sequence[Mark]
    names: Sequence[tuple[str, float, float]] = ()
    """To write beside points, in order, leaving out any that would cover an earlier one."""
    x_scale: Scale = "linear"
    sections: Sequence[Section] = ()
    zero: Literal["", "floor", "rule"] = ""
    """Whether the y axis starts at zero, or has a line there."""
    remark: str = ""
    variable: str | None = None
    """The variable that the chart is about."""


@dataclass(frozen=True)
class Plot:
    charts: Sequence[Chart]
    layout: Literal["wide", "narrow", "grid"]
    """As wide as the page, a third of that, or several to a row."""
    shown: int = MOST_PANELS
    """A figure has only the first so many charts. The report has the others too, for the asking."""


def shortened(name: object) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def point_names(names: Any, x: Any, y: Any, most: int) -> list[tuple[str, float, float]]:
    points = zip(map(shortened, names[:most]), map(float, x), map(float, y), strict=False)
    return [(name, across, up) for name, across, up in points if math.isfinite(up)]


def loss_curves(losses: pd.DataFrame, title: str) -> Plot:
    """A line for each curve in `losses`: curve, step and loss."""
    kinds: tuple[Kind, ...] = "line", "dashes"
    marks = [
        Mark(kind, curve["step"], curve["loss"], colour, label=name.replace("/", ": ").replace("_", " "))
        for (name, curve), (kind, colour) in zip(losses.groupby("curve", sort=False), cycle(product(kinds, COLOURS)))
    ]
    return Plot([Chart(title, "step", "loss", marks, x_scale="whole")], "narrow")
