"""The rows of one fit: their response, weights, clusters and fixed effects."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.data.dataset import MINIMUM_ROWS, Dataset
from nfs_lightning.inference.check_loss import robust_spread
from nfs_lightning.inference.dependence import cluster_codes
from nfs_lightning.inference.fixed_effects import FixedEffects
from nfs_lightning.settings.declaration import require

FARTHEST = 1e7
"""Responses are pulled in to this many spreads from the median: further out, they would only drown the sums."""
OUTLYING, REWEIGHTINGS = 4, 8
"""A row this many spreads from its fixed effects has less say in them, the further it lies."""


@dataclass(frozen=True)
class Sample:
    rows: np.ndarray
    """Positions (n,) in the data set."""
    response: Tensor
    """Less its fixed effects and `centre`, and over `spread`."""
    centre: float
    spread: float
    weights: Tensor
    """With mean one."""
    clusters: Tensor | None
    effects: FixedEffects | None

    @classmethod
    def of(cls, dataset: Dataset, target: Hashable, rows: np.ndarray, device: torch.device) -> Self:
        """Those of `rows` that the fixed effects leave something of."""
        if dataset.absorbed is not None:
            rows = _without_singletons(dataset.absorbed, rows)
            require(len(rows) >= MINIMUM_ROWS / 2, "Too few rows share their fixed effects with another row.")
        weights = torch.ones(len(rows)).double() if dataset.weights is None else torch.tensor(dataset.weights[rows])
        weights = weights / weights.max()
        response, centre, spread = robustly_scaled(torch.tensor(dataset.responses[target].to_numpy(float)[rows]))
        effects = None
        if dataset.absorbed is not None:
            effects = _resistant_effects(torch.tensor(dataset.absorbed[rows].T), response, weights)
            left = within(effects, response)
            require(left.any(), f"The fixed effects explain {target} exactly, so there is nothing to select.")
            average_effect = float((response - left) @ weights / weights.sum())
            response, middle, width = robustly_scaled(left)
            centre, spread = centre + spread * (average_effect + middle), spread * width
        clusters = None if dataset.clusters is None else cluster_codes(dataset.clusters[rows], device)
        return cls(rows, response.to(device), centre, spread, (weights / weights.mean()).to(device), clusters, effects)

    @property
    def kept(self) -> float:
        """The share of the noise's variance that the fixed effects leave."""
        return 1 if self.effects is None else max(len(self.rows) - self.effects.rank, 1) / len(self.rows)


def within(effects: FixedEffects, values: Tensor) -> Tensor:
    """What the effects leave of unweighted `values` (…, n) of about unit size. Rounding becomes an exact zero."""
    assert effects.scales is not None
    left = effects.take_out_((values * effects.scales).contiguous()) / effects.scales
    return left * (left.abs() > 1e-9)


def weighted_quantile(values: Tensor, weights: Tensor, quantile: float) -> float:
    """The least of `values` (n,) that has this share of the weight at or below it."""
    ordered, order = values.sort()
    return float(ordered[torch.searchsorted(weights[order].cumsum(0), quantile * weights.sum())])


def robustly_scaled(values: Tensor) -> tuple[Tensor, float, float]:
    """`values` (n,) less their median and over their spread; and those two."""
    centre, spread = float(values.median()), float(robust_spread(values))
    return ((values - centre) / spread).clamp(-FARTHEST, FARTHEST), centre, spread


def _resistant_effects(codes: Tensor, response: Tensor, weights: Tensor) -> FixedEffects:
    """Least squares would hand an outlier on to every row that shares a level with it, so outliers are weighed down.

    Every column is then projected with the same weights, which keeps a linear model exactly linear.
    """
    left = response
    for _ in range(REWEIGHTINGS):
        distance = (left.abs() / (OUTLYING * robust_spread(left))).nan_to_num()
        effects = FixedEffects(codes, weights.sqrt() / distance.clamp(1, FARTHEST))
        left = within(effects, response)
    return effects


def _without_singletons(codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A row that is alone in a level of `codes` (·, k) is fitted exactly, and without it another may be alone."""
    while (alone := np.any([np.bincount(effect)[effect] == 1 for effect in codes[rows].T], axis=0)).any():
        rows = rows[~alone]
    return rows
