"""The price of a variable: what its likelihood statistic must reach."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri


@dataclass(frozen=True)
class Threshold:
    """The χ²₁ quantile at `alpha` over all the candidates or, given a constant C, the paper's C · k · log n · log p."""

    rows: int
    candidates: int
    alpha: float
    constant: float | None
    inflations: np.ndarray
    """Each term's multiple of it, (p,)."""

    def __call__(self, size: int, candidate: int) -> float:
        """The threshold for the candidate that brings a model to `size`."""
        return float(self.inflations[candidate]) * self.plain(size)

    def plain(self, size: float) -> float:
        """The same on independent rows."""
        if self.constant is None:
            return float(chdtri(1, self.alpha / self.candidates))
        return self.constant * size * math.log(self.rows) * math.log(max(self.candidates, 2))

    def total(self, members: Sequence[int]) -> float:
        """The price of a whole model."""
        return float(self.inflations[list(members)].sum()) * self.plain((len(members) + 1) / 2)
