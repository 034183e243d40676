"""Candidate variables, served a block at a time from wherever they are stored."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from nfs_lightning.data.phrases import quoted
from nfs_lightning.errors import InputError

GAP_CODES = {-9.0: -4.5, -99.0: -50.0, -99.99: -90.0, -999.99: -900.0, -999.0: -500.0, -9999.0: -5000.0}
"""Numbers that are written for a gap, each with the value that the rest of its column must lie above."""
COULD_BE_MEASURED = (-9.0, -99.0)
"""Data can hit these by chance, so one alone is a code only in a column with no other negative value."""
LARGEST_GAP_CODE = max(GAP_CODES) + 1e-4
CELLS_AT_A_TIME = 2**20

Reader = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps stored row positions (n,) and stored column positions (k,) to their values (n, k)."""


@dataclass(frozen=True)
class Columns:
    """A lazy n × d table of numbers. A text column reads as the codes 0, 1, … of its `levels`."""

    reader: Reader
    names: pd.Index
    """The user's own labels, unique; 0 … d−1 when the data came without any."""
    ids: pd.Index | None
    """Unique row labels, or None when the data came without any."""
    stored_rows: np.ndarray
    stored_columns: np.ndarray
    levels: Mapping[Hashable, tuple[str, ...]] = field(default_factory=dict)
    all_rows: np.ndarray | None = None
    """The stored rows before any were taken. A code for a gap is judged against them all."""
    annotations: pd.DataFrame | None = None
    """What is known about each variable, as numbers or plain text with NaN for a gap. It is indexed by `names`."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.stored_rows), len(self.stored_columns)

    def read(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The columns at `positions` as float64 (n, k), with NaN for a gap. Callers must not write to it.

        Raises an InputError that names the cell if one is infinite or holds a vendor's code for a gap.
        """
        values = np.asarray(self.reader(self.stored_rows, self.stored_columns[positions]), dtype=np.float64)
        if not values.flags.writeable or min(values.strides) < 0:  # torch can wrap neither kind of view
            values = values.copy()
        self._check(values, positions)
        return values

    def read_as_rows(self, positions: np.ndarray) -> np.ndarray:
        """Likewise, but as a contiguous copy (k, n). A few columns of a tall array are then gathered only once."""
        values = np.array(self.reader(self.stored_rows, self.stored_columns[positions]).T, np.float64, order="C")
        self._check(values.T, positions)
        return values

    def take_rows(self, positions: np.ndarray | slice) -> Self:
        ids = None if self.ids is None else self.ids[positions]
        all_rows = self.stored_rows if self.all_rows is None else self.all_rows
        return replace(self, stored_rows=self.stored_rows[positions], ids=ids, all_rows=all_rows)

    def take_columns(self, positions: np.ndarray | slice) -> Self:
        stored, names = self.stored_columns[positions], self.names[positions]
        annotations = None if self.annotations is None else self.annotations.iloc[positions]
        return replace(self, stored_columns=stored, names=names, annotations=annotations)

    def _check(self, values: np.ndarray, positions: np.ndarray | slice) -> None:
        lowest, highest = (extreme.reduce(values, axis=None, initial=0) for extreme in (np.fmin, np.fmax))
        if np.isinf(lowest) or np.isinf(highest):
            faults, fault = np.isinf(values), "is not a finite number"
        elif lowest <= LARGEST_GAP_CODE and (faults := self._gap_codes(values, positions)).any():
            fault = "looks like a code for a gap"
        else:
            return
        row, column = np.argwhere(faults)[0]
        where = f"{self.stored_rows[row]} (counting from 0)" if self.ids is None else quoted(self.ids[row])
        value = f"{values[row, column]:g}"
        raise InputError(
            f"Row {where}, column {quoted(self.names[positions][column])}: {value} {fault}. "
            f"Correct it, or make it a gap (NaN; for a file, --na-values={value})."
        )

    def _gap_codes(self, values: np.ndarray, positions: np.ndarray | slice) -> np.ndarray:
        found = find_gap_codes(values)
        if found.any() and self.all_rows is not None:
            found &= find_gap_codes(self.reader(self.all_rows, self.stored_columns[positions])).any(axis=0)
        return found


def column_blocks(n_rows: int, n_columns: int) -> list[np.ndarray]:
    """The positions of all columns, in runs that are small enough to read at once."""
    step = max(1, CELLS_AT_A_TIME // max(1, n_rows))
    return np.split(np.arange(n_columns), range(step, n_columns, step))


def annotated(table: pd.DataFrame, columns: Columns, reserved: Iterable[str] = ()) -> pd.DataFrame:
    """`table`, with a row for each of `columns`, and their annotations. One with a name that the table has, or that is
    `reserved` for it, gets a suffix."""
    if columns.annotations is None:
        return table
    renamed = columns.annotations.rename(columns={name: f"{name}_annotation" for name in (*table, *reserved)})
    return table.join(renamed.set_axis(table.index))


def as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """The same positions as a slice if they are consecutive, so that indexing with them copies nothing."""
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1 and (np.diff(positions) == 1).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions


def read_array(array: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Read a block, touching no more of a memory-mapped array than the block."""
    down, across = as_slice(rows), as_slice(columns)
    block = (
        array[down, across] if isinstance(down, slice) or isinstance(across, slice) else array[np.ix_(rows, columns)]
    )
    return np.ma.filled(block.astype(np.float64), np.nan) if np.ma.isMaskedArray(block) else block


def equal_to_any(values: np.ndarray, numbers: Iterable[float]) -> np.ndarray:
    """Mask of the `values` that are one of `numbers`, in double or in single precision."""
    return np.isin(values, [rounded for number in numbers for rounded in (number, float(np.float32(number)))])


def find_gap_codes(values: np.ndarray) -> np.ndarray:
    """Mask (n, k) of the cells of `values` (n, k) that hold a gap code far below the rest of their column."""
    found = np.zeros(values.shape, dtype=bool)
    suspects = np.flatnonzero(equal_to_any(np.fmin.reduce(values, axis=0, initial=0), GAP_CODES))
    if not len(suspects):
        return found
    values = values[:, suspects]
    lowest_other = np.fmin.reduce(np.where(equal_to_any(values, GAP_CODES), np.inf, values), axis=0, initial=np.inf)
    for code, bound in GAP_CODES.items():
        coded = equal_to_any(values, [code])
        by_chance = (code in COULD_BE_MEASURED) & (coded.sum(axis=0) == 1) & (lowest_other < 0)
        found[:, suspects] |= coded & (lowest_other > bound) & ~by_chance
    return found
