"""Everything that one analysis needs from the user's data, aligned by row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Columns
from nfs_lightning.data.phrases import counted, quoted
from nfs_lightning.errors import InputError

MINIMUM_ROWS = 20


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
        response = self.responses[target].to_numpy()
        gaps = {
            f"no value of {quoted(target)}": np.isnan(response),
            "a gap in a covariate": self.covariates.isna().to_numpy().any(axis=1),
        }
        if self.clusters is not None:
            gaps["no cluster"] = self.clusters < 0

        usable, notes = np.ones(len(response), dtype=bool), []
        for reason, lacking in gaps.items():
            if count := np.count_nonzero(usable & lacking):
                notes.append(f"Dropped {counted(count, 'row')} with {reason}.")
            usable &= ~lacking
        rows = np.flatnonzero(usable)

        if len(rows) < MINIMUM_ROWS:
            shortage = f"Too few rows: {len(rows)} can be used, and at least {MINIMUM_ROWS} are needed."
            raise InputError(" ".join([shortage, *notes]))
        if np.ptp(response[rows]) == 0:
            raise InputError(f"The response {quoted(target)} is constant: it is {response[rows[0]]:g} in every row.")
        return rows, tuple(notes)
