"""The projector: taking out of any feature what is held fixed. Only it knows of gaps, weights and fixed effects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from nfs_lightning.inference.fixed_effects import FixedEffects
from nfs_lightning.runtime.blocks import ALL, PASS_BYTES, Rows, at_rows

GAP_ROUNDS = 12
"""With fixed effects, each round shrinks what is left of a level's mean by the share of its rows that are gaps."""


def orthonormal_basis(columns: Tensor) -> Tensor:
    """An orthonormal basis (n, rank) for the span of `columns` (n, m), strongest direction first."""
    strengths, directions = torch.linalg.eigh(columns.T @ columns)
    kept = strengths > 1e-11 * strengths[-1:].clamp(min=1)
    return torch.linalg.qr(columns @ directions[:, kept].flip(1)).Q


@dataclass(frozen=True)
class Projector:
    """Weighs each row, takes the least-squares residual, and allows for each row's noise.

    A feature is multiplied by the noise's deviation and a response is divided by it. Their product, the score, stays as
    it is, while the response gets unit variance and the features' Gram matrix becomes the covariance of their scores.
    """

    basis: Tensor
    """Orthonormal float64 (n, m), for the weighted rows, and orthogonal to any fixed effects."""
    scales: Tensor | None = None
    """The root of each row's weight (n,), with mean square one. None for equal weights."""
    spreads: Tensor | None = None
    """The deviation of each weighted row's noise (n,), with mean square one. None if it is the same."""
    effects: FixedEffects | None = None
    observed: Tensor | None = None
    """The rows (B, n) on which each of B variables is projected. None for all."""

    @classmethod
    def off(cls, functions: Tensor, scales: Tensor | None = None, effects: FixedEffects | None = None) -> Self:
        """The projector off a constant, `functions` (k, n) and any fixed `effects`."""
        functions = torch.cat([functions.new_ones(1, functions.shape[1]), functions])
        left = cls(functions[:0].T, scales, effects=effects).project_(functions)
        left = left[left.norm(dim=1) > 1e-6 * functions.shape[1] ** 0.5]  # the effects may span one wholly
        return cls(orthonormal_basis(left.T), scales, effects=effects)

    def weighted(self, weights: Tensor) -> Self:
        """With each row's weight multiplied by one of `weights` (n,). Unequal ones cannot go with fixed effects."""
        if weights.max() == weights.min():
            return self
        scales = self.scaled(weights.sqrt())
        basis = torch.linalg.qr(self.basis * weights.sqrt()[:, None]).Q
        return replace(self, basis=basis, scales=scales / scales.square().mean().sqrt())

    def with_variances(self, variances: Tensor) -> Self:
        return replace(self, spreads=(variances / variances.mean()).sqrt())

    def on(self, observed: Tensor | None) -> Self:
        """The projector for a block of variables with gaps."""
        return self if observed is None else replace(self, observed=observed)

    def of_variables(self, part: slice) -> Self:
        """The projector for a `part` of its block."""
        return self if self.observed is None else self.on(self.observed[part])

    @property
    def weights(self) -> Tensor:
        """(n,), with mean one."""
        return torch.ones_like(self.kept) if self.scales is None else self.scales.square()

    @property
    def cell_bytes(self) -> int:
        """The working memory for one row of one variable, which has its own copy of the basis on its gaps."""
        n, m = self.basis.shape
        return PASS_BYTES + 16 * (m + 2 * m**2 // n)

    @cached_property
    def freedom(self) -> int:
        return round(self.spare(len(self.basis)))

    def spare(self, rows: Any) -> Any:
        """The degrees of freedom that are left on so many of the rows."""
        absorbed = 0 if self.effects is None else self.effects.rank / len(self.basis)
        return rows * (1 - absorbed) - self.basis.shape[1]

    @cached_property
    def kept(self) -> Tensor:
        """The share (n,) of each row's noise variance that its residual has: 1 − leverage, if all are alike."""
        leverage = self.basis.square().sum(1)
        variances = torch.ones_like(leverage) if self.spreads is None else self.spreads.square()
        gained = torch.linalg.vecdot(self.basis @ (self.basis.T * variances @ self.basis), self.basis) / variances
        return (1 - 2 * leverage + gained - (0 if self.effects is None else self.effects.leverage)).clamp(min=0.02)

    @cached_property
    def evenness(self) -> float:
        """Kish's effective share of the rows: one if they all weigh the same."""
        return 1 / float(self.weights.square().mean())

    @cached_property
    def normal_concentration(self) -> float:
        """Σa⁴ for the unit vector a of a normal feature, once its rows are weighed."""
        return 3 / (self.evenness * len(self.basis))

    @property
    def outside_residuals(self) -> Tensor:
        """An orthonormal basis (n, m) of the directions in which a projected response is zero."""
        return self.basis if self.spreads is None else torch.linalg.qr(self.basis * self.spreads[:, None]).Q

    @property
    def taken_from_residuals(self) -> Tensor:
        """An orthonormal basis (n, m) of the directions along which projection has moved a response."""
        return self.basis if self.spreads is None else torch.linalg.qr(self.basis / self.spreads[:, None]).Q

    def mean_square(self, residual: Tensor) -> Tensor:
        """The variance (…,) that a `residual` (…, n) shows, with each row counted by its weight."""
        return residual.double().square() @ self.weights / (self.kept @ self.weights / self.kept.sum() * self.freedom)

    def shortfall(self, residual: Tensor) -> Tensor:
        """How many times too small a `residual` (n,) is, however its rows count, as where a fit separates the cases."""
        return 1 / torch.maximum(self.mean_square(residual), residual.square().sum() / self.freedom).clamp(max=1)

    def own_autocorrelation(self) -> float:
        """What projection alone gives white noise at lag one, as taking out the means of short runs of rows does."""
        white = torch.randn(16, len(self.basis), generator=torch.Generator().manual_seed(0), dtype=torch.float32)
        white = white.to(self.basis)
        before, after = ((each[:, 1:] * each[:, :-1]).sum() / each.square().sum() for each in (white, self(white)))
        return float(after - before)

    def __call__(self, features: Tensor) -> Tensor:
        """The projected copy of `features` (…, n). With gaps they are (B, n) or (B, k, n), and zero in the gaps."""
        return self.project_(features.clone(memory_format=torch.contiguous_format))

    def project_(self, features: Tensor) -> Tensor:
        """As a call, in place."""
        features = self._take_out(features if self.scales is None else features.mul_(self.scales.to(features)))
        return features if self.spreads is None else features.mul_(self.spreads.to(features))

    def residuals(self, values: Tensor) -> Tensor:
        """What the fit leaves of `values` (…, n), in their own units."""
        projected = self(values)
        return projected if self.scales is self.spreads is None else projected / self.scaled(values.new_ones(()))

    def response(self, values: Tensor) -> Tensor:
        """The projected copy of responses (…, n)."""
        weighted = values if self.scales is None else values * self.scales.to(values)
        return self.like_residual(weighted if self.spreads is None else weighted / self.spreads.to(values))

    def like_residual(self, noise: Tensor) -> Tensor:
        """What the fit would leave of `noise` (…, n) that has unit variance."""
        spreads = 1 if self.spreads is None else self.spreads.to(noise)
        return self._take_out((noise * spreads).contiguous()) / spreads

    def scaled(self, values: Tensor, rows: Rows = ALL) -> Tensor:
        """Features (…, rows) with their rows weighed and spread, and not projected."""
        for factors in self.scales, self.spreads:
            values = values if factors is None else values * at_rows(factors, rows).to(values)
        return values

    def masked(self, values: Tensor, rows: Rows = ALL) -> Tensor:
        """`values` (B, rows) with zeros in each variable's gaps."""
        return values if self.observed is None else values * at_rows(self.observed, rows)

    def _take_out(self, features: Tensor) -> Tensor:
        if self.effects is None:
            return self._take_out_basis(features)
        if self.observed is None:
            return self._take_out_basis(self.effects.take_out_(features))
        for _ in range(GAP_ROUNDS):
            self.effects.take_out_(self._take_out_basis(features))
        return self._take_out_basis(features)

    def _take_out_basis(self, features: Tensor) -> Tensor:
        basis = self.basis if features.dtype == torch.float64 else self._single_basis
        flat = features.view(-1, len(basis))
        if self.observed is None:
            flat.addmm_((basis.T @ flat.T).T, basis.T, alpha=-1)  # a wide product is faster than a tall one
            return features
        stacked, observed = features.view(len(self.observed), -1, len(basis)), self.observed[:, None].to(features)
        coefficients = (stacked.mul_(observed) @ basis).double() @ self._observed_gram_inverse
        flat.addmm_(coefficients.to(flat).flatten(0, 1), basis.T, alpha=-1)
        return stacked.mul_(observed).view_as(features)

    @cached_property
    def _single_basis(self) -> Tensor:
        return self.basis.float()

    @cached_property
    def _observed_gram_inverse(self) -> Tensor:
        """(PᵀP)⁻¹ over each variable's observed rows, (B, m, m). Over all rows it is the identity."""
        assert self.observed is not None
        gaps = (~self.observed).float()
        is_gap, rows = gaps.topk(int(gaps.sum(1).max()), dim=1, sorted=False)
        lost = self.basis[rows] * is_gap[..., None]
        return torch.linalg.inv((1 + 1e-8) * torch.eye(self.basis.shape[1]).to(lost) - lost.mT @ lost)
