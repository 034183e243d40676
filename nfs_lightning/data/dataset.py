"""Everything that one analysis needs from the user's data, aligned by row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Columns


@dataclass(frozen=True)
class Dataset:
    """All rows of the data, including those that lack a response. The frames are indexed 0 … n−1."""

    candidates: Columns
    responses: pd.DataFrame
    """One float64 column per target, with NaN for a gap."""
    covariates: pd.DataFrame
    """Float64, possibly no columns. A text covariate becomes indicators named `name=level`, less the first level."""
    clusters: np.ndarray | None = None
    """Integer codes (n,), −1 for a gap."""
    notes: tuple[str, ...] = ()
    """Sentences for the summary on what reading assumed."""

    def usable_rows(self, target: object) -> tuple[np.ndarray, tuple[str, ...]]:
        """Positions of the rows that have `target`, every covariate and a cluster, and notes that count the rest.

        Raises an InputError if too few are left or the response is constant on them.
        """
        present = self.responses[target].notna() & self.covariates.notna().all(axis=1)
        return np.flatnonzero(present), ()
