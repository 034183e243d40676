"""Where each variable lies along the axis of a Manhattan plot."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from nfs_lightning.reporting.charts import Section

UNPLACED = "unplaced"
LAST = ("X", "Y", "XY", "M", "MT", UNPLACED.upper())
GAP = 0.005
"""Between chromosomes, as a share of their total length."""


class Axis(NamedTuple):
    x: np.ndarray
    label: str
    sections: list[Section]
    """The chromosomes, if there are several."""
    stripes: np.ndarray
    """Whether each variable is on every other one of them."""
    is_whole: bool
    """Whether positions are whole numbers."""


def axis_of(table: pd.DataFrame) -> Axis:
    """By chromosome and position, as far as `table` has them, and otherwise in input order."""
    chromosomes, positions = chromosomes_of(table), positions_of(table)
    is_placed = np.isfinite(positions)
    label = "position" if is_placed.any() else "variable, in input order"
    if not is_placed.any():
        positions, is_placed = np.arange(len(table)) + 1.0, ~is_placed
    codes, names = pd.factorize(np.where(is_placed, chromosomes, UNPLACED))
    is_whole = np.array_equal(positions, positions.round(), equal_nan=True)
    if len(names) == 1:
        on = "" if names[0] in ("", UNPLACED) else f" on chromosome {names[0]}"
        return Axis(positions, label + on, [], codes > 0, is_whole)

    ends = pd.Series(positions).groupby(codes).agg(["min", "max"]).to_numpy()
    length = np.nansum(np.diff(ends)) or 1.0
    x, sections, stripes, start = np.empty(len(table)), list[Section](), np.zeros(len(names), bool), 0.0
    members = pd.Series(codes).groupby(codes).indices
    for code in sorted(range(len(names)), key=lambda code: _natural(names[code])):
        within = positions[members[code]]
        if np.isnan(within).any():
            within = np.arange(len(within)) * length / len(table)
        origin, stripes[code] = float(start - within.min()), len(sections) % 2
        x[members[code]] = origin + within
        sections.append(Section(names[code] or "placed", start, origin + float(within.max()), origin))
        start = sections[-1].end + GAP * length
    return Axis(x, "chromosome" if chromosomes.any() else label, sections, stripes[codes], is_whole)


def chromosomes_of(table: pd.DataFrame) -> np.ndarray:
    if "chromosome" not in table:
        return np.full(len(table), "", dtype=object)
    return table["chromosome"].fillna(UNPLACED).to_numpy(object)


def positions_of(table: pd.DataFrame) -> np.ndarray:
    """NaN where there is none, or it is no number."""
    if "position" not in table:
        return np.full(len(table), np.nan)
    return pd.to_numeric(table["position"], errors="coerce").to_numpy(float)


def _natural(name: str) -> tuple[int, list[str]]:
    """2 comes before 10, and both before X."""
    bare = name.upper().removeprefix("CHR")
    parts = [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", bare)]
    return LAST.index(bare) if bare in LAST else -1, parts
