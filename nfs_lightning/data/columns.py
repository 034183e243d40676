"""Candidate variables, served a block at a time from wherever they are stored."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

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

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.stored_rows), len(self.stored_columns)

    def read(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The columns at `positions` as float64 (n, k), with NaN for a gap. Callers must not write to it."""
        return np.asarray(self.reader(self.stored_rows, self.stored_columns[positions]), dtype=np.float64)

    def take_rows(self, positions: np.ndarray | slice) -> Self:
        ids = None if self.ids is None else self.ids[positions]
        return replace(self, stored_rows=self.stored_rows[positions], ids=ids)

    def take_columns(self, positions: np.ndarray | slice) -> Self:
        return replace(self, stored_columns=self.stored_columns[positions], names=self.names[positions])
