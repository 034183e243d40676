"""Markdown tables, and the numbers in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

BLANK = "–"


@dataclass(frozen=True)
class Table:
    rows: Sequence[dict[str, str]]
    """Cells by heading. A row may lack some."""
    notes: Sequence[str]

    def markdown(self) -> str:
        headings = list(dict.fromkeys(heading for row in self.rows for heading in row))
        body = [[row.get(heading, BLANK).replace("|", r"\|") for heading in headings] for row in self.rows]
        lines = [f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *body)]
        return "\n".join([*lines, "", *(f"- {note}" for note in self.notes)])


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if value >= 100 else np.format_float_positional(value, 3, fractional=False, trim="-")


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if abs(seconds) >= 1 else (1e3, "ms") if abs(seconds) >= 1e-5 else (1e6, "µs")
    return f"{figure(seconds * scale)} {unit}"


def ratio(value: float) -> str:
    return f"{figure(value)} ×"


def memory(size: float) -> str:
    return BLANK if math.isnan(size) else f"{max(size, 0) / 1e6:,.0f} MB"


def shape(rows: int, columns: int) -> str:
    return f"{rows:,} × {columns:,}"
