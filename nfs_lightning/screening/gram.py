"""Batched least squares on a few features per variable, some of which may repeat others."""

from typing import NamedTuple

import torch
from torch import Tensor

RIDGE = 1e-5


class Gram(NamedTuple):
    """The Gram matrices ψψᵀ of features (B, k, n) of order one, ready for solving."""

    whitening: Tensor
    """L⁻¹ (B, k, k) for LLᵀ = ψψᵀ, with a zero row for each feature that is not kept."""
    kept: Tensor
    """One (B, k) where a feature adds to those before it, else zero."""

    @classmethod
    def of(cls, features: Tensor) -> "Gram":
        return cls.from_products(features @ features.mT, features.shape[2])

    @classmethod
    def from_products(cls, products: Tensor, n: int) -> "Gram":
        """From ψψᵀ (B, k, k), summed over n rows. A ridge above its rounding error keeps it positive."""
        ridge = RIDGE * (products.diagonal(dim1=1, dim2=2) + 1e-3 * n)
        factor = torch.linalg.cholesky_ex(products + torch.diag_embed(ridge)).L
        identity = torch.eye(factor.shape[1], device=factor.device, dtype=factor.dtype)
        whitening = torch.linalg.solve_triangular(factor, identity.expand_as(factor), upper=False)
        kept = moments(whitening.square(), ridge) < 0.25  # the ridge's share of the whitened feature
        return cls(torch.where(kept[..., None], whitening, 0), kept.to(products))

    def solve(self, right: Tensor) -> Tensor:
        """`right` · (ψψᵀ)⁻¹, for `right` (B, k) or (B, ·, k)."""
        rows = right[:, None] if right.ndim == 2 else right
        return (rows @ self.whitening.mT @ self.whitening).view_as(right)


def moments(features: Tensor, response: Tensor) -> Tensor:
    """ψR (B, k), for features (B, k, n) and a response (n,) or (B, n)."""
    return (response.expand(len(features), -1)[:, None] @ features.mT)[:, 0]


def combine(features: Tensor, weights: Tensor) -> Tensor:
    """Σₖ weightsₖ ψₖ (B, n), for features (B, k, n) and weights (B, k)."""
    return (weights[:, None] @ features)[:, 0]
