"""Diversified factors F̃ = WᵀX/d: observable stand-ins for the latent factors."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.runtime.blocks import skewed_right
from nfs_lightning.screening.components import Panel, leading_components
from nfs_lightning.screening.factor_count import EDGE_WINDOW, count_factors, diversified, factor_limit
from nfs_lightning.screening.sketches import SEGMENTS, sketch
from nfs_lightning.settings.declaration import require


@dataclass(frozen=True)
class Factors:
    values: Tensor
    """Uncorrelated, with unit variance, strongest first: (n, r)."""
    projection: Tensor
    """The W (d, r) that gives them from standardised columns."""
    scree: Tensor
    """Each leading component's share of the variance."""
    evident: int
    """How many stand out from the noise. The rest are there for safety."""
    sketches: Tensor
    """A few numbers per column that recognise it later, (d, 1 + SEGMENTS). Zero if the column is unusable."""

    def representative(self, count: int) -> np.ndarray:
        """Places of up to `count` usable columns, spread over their kurtosis, whatever their units, names and order."""
        loadings = self.projection.double().square().sum(1)
        kurtosis = self.sketches[:, 0].double()
        order = (kurtosis + loadings / loadings.sum().clamp(min=1e-300)).argsort(stable=True)
        usable = order[kurtosis[order] > 0].cpu().numpy()
        count = min(count, len(usable))
        return usable[((np.arange(count) + 0.5) * len(usable) / max(count, 1)).astype(int)]


def estimate_factors(
    panel: Panel,
    n_factors: int | Literal["auto"] = "auto",
    source: Panel | None = None,
    projection: Tensor | None = None,
) -> Factors:
    """Factors for the rows of `panel`, by the given `projection`, or by the principal components of `source`.

    Without either, the components are the panel's own.
    """
    n, d = panel.columns.shape
    if projection is not None or n_factors == 0:
        weights = panel.zeros(d, 0) if projection is None else projection
        return _whitened(*_project(panel, weights), panel.zeros(0), weights.shape[1])
    origin, limit = source or panel, factor_limit(n, d)
    scores, scree, used = leading_components(
        origin, max(limit, 0 if n_factors == "auto" else n_factors) + 2 * EDGE_WINDOW
    )
    weights = panel.zeros(d, len(scree))
    if source is None:
        values, weights, sketches = _project(panel, weights, scores)
    else:
        for block in source.blocks():
            weights[block.positions] = block.values @ scores
        values, weights, sketches = _project(panel, source.share.total(weights))

    if n_factors == "auto":
        kept = torch.from_numpy(diversified(weights.cpu().numpy(), scree.cpu().numpy(), used)).to(scree.device)
        values, weights, scores, scree = values[:, kept], weights[:, kept], scores[:, kept], scree[kept]
    else:
        require(n_factors <= len(scree), f"n_factors={n_factors} is more than the {len(scree)} that the data hold.")
    evident, safe = count_factors(scree.cpu().numpy(), scores.cpu().numpy(), used)
    count = safe if n_factors == "auto" else n_factors
    return _whitened(values[:, :count], weights[:, :count], sketches, scree, evident)


def _project(panel: Panel, weights: Tensor, scores: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """XW, W and the columns' sketches, in one pass. With the panel's own component `scores`, W is their loadings.

    A row with gaps is scaled up for the weight that it lacks.
    """
    (n, d), r = panel.columns.shape, weights.shape[1]
    factors, lacking, sketches = panel.zeros(n, r), panel.zeros(n, r), panel.zeros(d, 1 + SEGMENTS).float()
    for positions, values, observed in panel.blocks():
        if scores is not None:
            weights[positions] = values @ scores
        factors.addmm_(values.T, weights[positions])
        if observed is not None:
            lacking.addmm_((~observed).T.double(), weights[positions].square())
        sketches[positions] = sketch(values)
    factors, lacking, sketches = map(panel.share.total, (factors, lacking, sketches))
    weights = weights if scores is None else panel.share.total(weights)
    return factors / (1 - lacking / weights.square().sum(0).clamp(min=1e-300)).clamp(min=0.2), weights, sketches


def _whitened(values: Tensor, weights: Tensor, sketches: Tensor, scree: Tensor, evident: int) -> Factors:
    """The Factors that span `values` (n, r): their standardised principal components, skewed to the right."""
    values = values - values.mean(0)
    _, sizes, directions = torch.linalg.svd(values, full_matrices=False)
    kept = sizes > 1e-12 * sizes[:1]
    rotation = directions[kept].T / sizes[kept] * np.sqrt(len(values))
    rotation = rotation * skewed_right((values @ rotation).T).T
    projection = (weights @ rotation * len(weights)).float()
    return Factors(values @ rotation, projection, scree, min(evident, rotation.shape[1]), sketches)
