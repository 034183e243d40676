"""A table as it is stored, before any column has a role."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Reader, as_slice
from nfs_lightning.data.tables.variable import Notation, Variable, interpret


@dataclass(frozen=True)
class Table:
    """Numbers stay where they are, behind `reader`. The other columns are in memory."""

    reader: Reader
    """Serves the columns that are not in `text`."""
    names: pd.Index
    n_rows: int
    text: Mapping[int, pd.Series] = field(default_factory=dict)
    """The columns that are not stored as numbers, by position."""
    index: pd.Index | None = None
    """Row labels that are kept apart from the columns. They may repeat."""
    has_index: bool = False
    """Whether the source is a pandas object, whose rows are labelled 0, 1, 2, … if `index` is None."""
    annotations: Mapping[Hashable, Variable] = field(default_factory=dict)
    """Columns from elsewhere that can be a response, covariate or cluster, and are never candidates."""
    notation: Notation = field(default_factory=Notation)
    notes: tuple[str, ...] = ()

    @cached_property
    def interpreted(self) -> dict[int, Variable]:
        """The columns of `text`, understood."""
        return {
            position: interpret(self.names[position], cells, self.notation) for position, cells in self.text.items()
        }

    def cells(self, position: int) -> pd.Series:
        """One column as it is stored."""
        if position in self.text:
            return self.text[position]
        return pd.Series(self.reader(np.arange(self.n_rows), np.array([position]))[:, 0])

    def variable(self, position: int) -> Variable:
        """One column, understood."""
        if position in self.text:
            return self.interpreted[position]
        return interpret(self.names[position], self.cells(position), self.notation)

    def numbers(self) -> np.ndarray:
        """A new float64 array (n, d) of the whole table, with NaN in the columns of `text`."""
        numeric = np.setdiff1d(np.arange(len(self.names)), list(self.text))
        values = np.empty((len(self.names), self.n_rows)).T
        values[:, list(self.text)] = np.nan
        values[:, as_slice(numeric)] = self.reader(np.arange(self.n_rows), numeric)
        return values

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes)) if notes else self
