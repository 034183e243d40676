"""Diversified factors F̃ = WᵀX/d: observable stand-ins for the latent factors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.runtime.blocks import Block
from nfs_lightning.screening.basis.design import skewed_right
from nfs_lightning.screening.basis.variables import row_keys
from nfs_lightning.screening.factors.components import Panel, leading_components
from nfs_lightning.screening.factors.factor_count import (
    EDGE_WINDOW,
    FEW_FACTORS,
    SPARE_FACTORS,
    affordable,
    count_factors,
    factor_limit,
    spread_and_folds,
)
from nfs_lightning.settings.declaration import require

SEGMENTS = 8
SHARPENINGS, MOST_PRECISION = 2, 10.0
"""A column's precision counts up to this multiple of the average column's, so that no few columns take over."""
Weigh = Callable[[np.ndarray, Tensor], Tensor]
"""A block's rows of W, from its places among the columns and its values."""


@dataclass(frozen=True)
class Factors:
    values: Tensor
    """Uncorrelated, with unit variance, strongest first: (n, r)."""
    projection: Tensor
    """The W (d, r) that gives them from standardised columns, before any sharpening."""
    scree: Tensor
    """The share of the variance of each leading component that is no clump."""
    evident: int
    """How many stand out from the noise. The rest are there for safety."""
    sketches: Tensor
    """A few numbers per column that recognise it later, (d, 1 + SEGMENTS). Zero if the column is unusable."""
    content_order: np.ndarray
    """The usable columns' places, in an order that ignores their units, names and positions."""
    folds: np.ndarray | None
    """Each column's fold (d,). None without principal components, which show whether neighbours are linked."""
    overfit: float = 1.0
    """How much they widen a null statistic, if they have seen the response."""

    def representative(self, count: int) -> np.ndarray:
        """Places of up to `count` usable columns, spread over their kurtosis."""
        usable = len(self.content_order)
        count = min(count, usable)
        return self.content_order[((np.arange(count) + 0.5) * usable / max(count, 1)).astype(int)]


def estimate_factors(
    panel: Panel,
    n_factors: int | Literal["auto"] = "auto",
    source: Panel | None = None,
    projection: Tensor | None = None,
    leave_rest: bool = True,
    clusters: np.ndarray | None = None,
) -> Factors:
    """Factors for the rows of `panel`, by the given `projection`, or by the principal components of `source`.

    Without either, the components are the panel's own. `leave_rest` says that a background will take what is left.
    """
    n, d = panel.columns.shape
    if projection is not None or n_factors == 0:
        values, weights, sketches = _given(panel, panel.zeros(d, 0) if projection is None else projection)
        order = _content_order(sketches, weights)
        return Factors(*_whitened(values, weights), panel.zeros(0), weights.shape[1], sketches, order, None)

    limit = factor_limit(n, d)
    most = max(limit, 0 if n_factors == "auto" else n_factors)
    scores, scree, used = leading_components(source or panel, most + 2 * EDGE_WINDOW)
    if source is None:
        values, weights, sketches = _sketched(panel, len(scree), lambda positions, values: values @ scores)
    else:
        values, weights, sketches = _given(panel, source.per_column(lambda values: values @ scores, len(scree)))
    order = _content_order(sketches, weights)
    spread, folds = spread_and_folds(weights.cpu().numpy() / len(scores) ** 0.5, order)

    evident = count_factors(scree.cpu().numpy(), scores.cpu().numpy(), used)
    if n_factors == "auto":
        spread = spread if clusters is None else affordable(values.cpu().numpy(), clusters, spread)
        is_endless = leave_rest and evident >= limit > FEW_FACTORS
        evident = min(int(spread[:evident].sum()), FEW_FACTORS - SPARE_FACTORS if is_endless else evident)
        n_factors = min(evident + SPARE_FACTORS, factor_limit(n, used))
        kept = torch.from_numpy(spread).to(scree.device)
        values, weights, scree = values[:, kept], weights[:, kept], scree[kept]
    else:
        require(n_factors <= len(scree), f"n_factors={n_factors} is more than the {len(scree)} that the data hold.")
    values, weights = _whitened(values[:, :n_factors], weights[:, :n_factors])
    return Factors(values, weights, scree, min(evident, values.shape[1]), sketches, order, folds)


def sharpened(factors: Factors, panel: Panel) -> Factors:
    """The evident factors again, with each column weighed by the precision of its own part.

    Principal components weigh all columns alike, so each column still holds some news about the factors, and so about
    any response to them. Many rows would show that in few columns. Precision weights leave none, if all is normal.
    """
    n, k = len(factors.values), factors.evident
    evident, least = factors.values[:, :k], max(1 - float(factors.scree[:k].sum()), 1e-6) / MOST_PRECISION

    def by_precision(scores: Tensor, positions: np.ndarray, values: Tensor) -> Tensor:
        loadings, energies = values @ scores, torch.linalg.vector_norm(values, dim=1, keepdim=True).square()
        own = torch.maximum(energies - loadings.square().sum(1, keepdim=True), least * energies)
        return loadings / own.clamp(min=1e-300)

    scores = evident / n**0.5
    for _ in range(SHARPENINGS if k else 0):
        values = _project(panel, k, partial(by_precision, scores))
        scores = torch.linalg.qr(values - values.mean(0)).Q
    left, _, right = torch.linalg.svd(scores.T @ evident)  # the rotation that keeps each factor's identity
    basis, triangle = torch.linalg.qr(torch.cat([scores @ left @ right, factors.values[:, k:]], 1))
    return replace(factors, values=basis * triangle.diagonal().sign() * n**0.5)


def segment_of_rows(n: int) -> Tensor:
    return torch.arange(n) * SEGMENTS // n


def sketch(values: Tensor) -> Tensor:
    """For standardised `values` (B, n): the kurtosis, which ignores row order, then a checksum per run of rows."""
    n = values.shape[1]
    weights = values.new_zeros(n, SEGMENTS)
    weights[torch.arange(n), segment_of_rows(n)] = row_keys(values)
    kurtosis = torch.linalg.vector_norm(values.square(), dim=1, keepdim=True).square() / n
    return torch.cat([kurtosis, values @ weights], dim=1)


def _content_order(sketches: Tensor, weights: Tensor) -> np.ndarray:
    """By kurtosis, and among equals by loading."""
    loadings, kurtosis = weights.square().sum(1), sketches[:, 0].double()
    order = (kurtosis + loadings / loadings.sum().clamp(min=1e-300)).argsort(stable=True)
    return order[kurtosis[order] > 0].cpu().numpy()


def _project(panel: Panel, count: int, weigh: Weigh) -> Tensor:
    """XW (n, count) in one pass. A row with gaps is scaled up for the weight that it lacks."""

    def add(positions: np.ndarray, block: Block, factors: Tensor, lacking: Tensor, whole: Tensor) -> None:
        weights = weigh(positions, block.values)
        factors.addmm_(weights.T, block.values)
        whole += weights.square().sum(0)
        if block.observed is not None:
            lacking.addmm_(weights.square().T, (~block.observed).double())

    factors, lacking, whole = panel.visit(add, *panel.zeros(2, count, panel.columns.shape[0]), panel.zeros(count))
    return factors.T / (1 - lacking.T / whole.clamp(min=1e-300)).clamp(min=0.2)


def _sketched(panel: Panel, count: int, weigh: Weigh) -> tuple[Tensor, Tensor, Tensor]:
    """XW, W and the columns' sketches, in one pass."""
    d = panel.columns.shape[1]
    weights, sketches = panel.zeros(d, count), panel.zeros(d, 1 + SEGMENTS).float()

    def noting(positions: np.ndarray, values: Tensor) -> Tensor:
        weights[positions], sketches[positions] = weigh(positions, values), sketch(values).float()
        return weights[positions]

    return _project(panel, count, noting), panel.share.total(weights), panel.share.total(sketches)


def _given(panel: Panel, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Likewise for a W that is known."""
    return _sketched(panel, weights.shape[1], lambda positions, values: weights[positions])


def _whitened(values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The standardised principal components of `values` (n, r), skewed to the right, and the W that gives them."""
    values = values - values.mean(0)
    _, sizes, directions = torch.linalg.svd(values, full_matrices=False)
    kept = sizes > 1e-12 * sizes[:1]
    rotation = directions[kept].T / sizes[kept] * np.sqrt(len(values))
    rotation = rotation * skewed_right((values @ rotation).T).T
    return values @ rotation, (weights @ rotation * len(weights)).float()
