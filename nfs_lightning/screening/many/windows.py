"""Which variables each response is paired with: all, or those near it on the genome."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nfs_lightning.data.columns import Columns
from nfs_lightning.screening.many.pair_filter import Reach
from nfs_lightning.settings.declaration import require

APART = 1e12
"""Chromosomes are laid this far apart on one axis."""


@dataclass(frozen=True)
class Windows:
    columns: Columns
    responses: pd.DataFrame
    """Their annotations, by name."""
    width: float | None
    """On either side of a response. None pairs it with every variable."""

    def __post_init__(self) -> None:
        for side, known in {"annotations": self.columns.annotations, "response_annotations": self.responses}.items():
            is_placed = known is not None and "chromosome" in known and "position" in known.select_dtypes("number")
            require(is_placed or self.width is None, f"A window needs {side} with a chromosome and a position.")

    def count(self) -> int:
        """Of the pairs."""
        if self.width is None:
            return self.columns.shape[1] * len(self.responses)
        variables, responses = self._places()
        ordered, responses = np.sort(variables), responses[np.isfinite(responses)]
        first, last = (
            ordered.searchsorted(responses - self.width),
            ordered.searchsorted(responses + self.width, "right"),
        )
        require((last > first).any(), "No variable is in any response's window: do both name the chromosomes alike?")
        return int((last - first).sum())

    def reach(self, targets: Sequence[Hashable]) -> Reach:
        if (width := self.width) is None:
            return lambda places: np.ones((len(places), len(targets)), bool)
        variables, responses = self._places()
        responses = responses[self.responses.index.get_indexer(targets)]
        return lambda places: abs(variables[places, None] - responses) <= width

    def _places(self) -> list[np.ndarray]:
        """Of the variables and of the responses, with NaN where one is unknown."""
        both = pd.concat([self.columns.annotations, self.responses])
        codes = pd.factorize(both["chromosome"].astype("string").str.lower().str.removeprefix("chr"))[0]
        places = np.where(codes < 0, np.nan, APART * codes + both["position"].to_numpy(float))
        return np.split(places, [self.columns.shape[1]])
