"""Batched least squares on a few features per variable, some of which may repeat others."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

RIDGE = 1e-5
TILE = 16


class Gram(NamedTuple):
    """The Gram matrices ψψᵀ of features (B, k, n) of order one, ready for solving."""

    whitening: Tensor
    """L⁻¹ (B, k, k) for LLᵀ = ψψᵀ, with a zero row for each feature that is not kept."""
    kept: Tensor
    """One (B, k) where a feature adds to those before it, else zero."""

    @classmethod
    def of(cls, features: Tensor) -> "Gram":
        return cls.from_products(cross_products(features), features.shape[2])

    @classmethod
    def from_products(cls, products: Tensor, n: int) -> "Gram":
        """From ψψᵀ (B, k, k), summed over n rows. A ridge above its rounding error keeps it positive."""
        ridge = RIDGE * (products.diagonal(dim1=1, dim2=2) + 1e-3 * n)
        factor = torch.linalg.cholesky_ex(products + torch.diag_embed(ridge)).L
        identity = torch.eye(factor.shape[1], device=factor.device, dtype=factor.dtype)
        whitening = torch.linalg.solve_triangular(factor, identity.expand_as(factor), upper=False, left=False)
        kept = moments(whitening.square(), ridge) < 0.25  # the ridge's share of the whitened feature
        return cls(torch.where(kept[..., None], whitening, 0), kept.to(products))

    def solve(self, right: Tensor) -> Tensor:
        """`right` · (ψψᵀ)⁻¹, for `right` (B, k) or (B, ·, k)."""
        rows = right[:, None] if right.ndim == 2 else right
        return (rows @ self.whitening.mT @ self.whitening).view_as(right)


def cross_products(features: Tensor) -> Tensor:
    """ψψᵀ (B, k, k), for features (B, k, n). Where that saves work, half of its tiles are copied from the others."""
    k = features.shape[1]
    tiles = [slice(min(start, k - TILE), min(start + TILE, k)) for start in range(0, k, TILE)]
    pairs = list(combinations_with_replacement(tiles, 2))
    if len(pairs) * TILE**2 >= k**2:
        return features @ features.mT
    total = features.new_empty(len(features), k, k)
    for left, right in pairs:
        total[:, left, right] = tile = features[:, left] @ features[:, right].mT
        total[:, right, left] = tile.mT
    return total


def moments(features: Tensor, response: Tensor) -> Tensor:
    """ψR (B, k), for features (B, k, n) and a response (n,) or (B, n)."""
    return (response.expand(len(features), -1)[:, None] @ features.mT)[:, 0]


def combine(features: Tensor, weights: Tensor, subjects: Tensor | None = None) -> Tensor:
    """Σₖ weightsₖ ψₖ (D, n), for features (B, k, n) and weights (D, k): of all B, or of these `subjects` (D,).

    They may repeat, and their features are not copied.
    """
    rows = torch.arange(features.shape[:2].numel(), device=features.device).view(features.shape[:2])
    rows = rows if subjects is None else rows[subjects]
    return embedding_bag(rows, features.flatten(0, 1), per_sample_weights=weights, mode="sum")
