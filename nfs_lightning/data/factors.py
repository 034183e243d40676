"""Diversified factors F̃ = WᵀX/d: observable stand-ins for the latent factors."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.data.blocks import skewed_right
from nfs_lightning.data.components import Panel, leading_components
from nfs_lightning.data.factor_count import EDGE_WINDOW, count_factors, factor_limit
from nfs_lightning.data.sketches import SEGMENTS, sketch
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
    if projection is not None:
        return _project(panel, projection, panel.zeros(0), projection.shape[1])
    n, d = panel.columns.shape
    if n_factors == 0:
        return _project(panel, panel.zeros(d, 0), panel.zeros(0), 0)
    origin = source or panel
    asked = factor_limit(n, d) if n_factors == "auto" else n_factors
    scores, scree, used = leading_components(origin, max(asked, factor_limit(n, d)) + EDGE_WINDOW)
    evident, count = count_factors(scree.cpu().numpy(), origin.columns.shape[0], used) if len(scree) else (0, 0)
    if n_factors == "auto":
        count = min(count, factor_limit(n, used))
    else:
        require(n_factors <= len(scree), f"n_factors={n_factors} is more than the {len(scree)} that the data hold.")
        count = n_factors
    scores = scores[:, :count]
    loadings = panel.zeros(d, scores.shape[1])
    if source is None:
        return _project(panel, loadings, scree, evident, scores)
    for positions, values, _ in source.blocks():
        loadings[positions] = values @ scores
    return _project(panel, source.share.total(loadings), scree, evident)


def _project(panel: Panel, projection: Tensor, scree: Tensor, evident: int, scores: Tensor | None = None) -> Factors:
    """One pass that applies `projection`, first filling it in from the panel's own component `scores` if given.

    A row with gaps is scaled up for the weight that it lacks.
    """
    (n, d), r = panel.columns.shape, projection.shape[1]
    factors, lacking, sketches = panel.zeros(n, r), panel.zeros(n, r), panel.zeros(d, 1 + SEGMENTS).float()
    for positions, values, observed in panel.blocks():
        if scores is not None:
            projection[positions] = values @ scores
        weights = projection[positions]
        factors.addmm_(values.T, weights)
        if observed is not None:
            lacking.addmm_((~observed).T.double(), weights.square())
        sketches[positions] = sketch(values)
    factors, lacking, sketches = map(panel.share.total, (factors, lacking, sketches))
    if scores is not None:
        projection = panel.share.total(projection)
    factors /= (1 - lacking / projection.square().sum(0).clamp(min=1e-300)).clamp(min=0.2)
    factors -= factors.mean(0)
    rotation = _whitening(factors)
    rotation = rotation * skewed_right((factors @ rotation).T).T
    projection = (projection @ rotation * d).float()
    return Factors(factors @ rotation, projection, scree, min(evident, rotation.shape[1]), sketches)


def _whitening(factors: Tensor) -> Tensor:
    """The map (r, rank) from centred `factors` (n, r) to their standardised principal components."""
    _, sizes, directions = torch.linalg.svd(factors, full_matrices=False)
    kept = sizes > 1e-12 * sizes[:1]
    return directions[kept].T / sizes[kept] * np.sqrt(len(factors))
