"""How the noise's rows depend on each other, and so the sandwich variance of a score. Both methods use these."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import fft, signal
from torch import Tensor

from nfs_lightning.inference.autoregression import fit_autoregression, lagged_products

SPELL = 4
"""Rows on either side that share a row's volatility."""


@dataclass(frozen=True)
class Dependence:
    """Independent rows, and the interface of every model. Noise is L e for independent e; here L is the identity."""

    residual: Tensor
    """What projection left of the noise, (n,)."""
    basis: Tensor
    """What it was projected off: orthonormal float64 (n, m)."""
    kept: Tensor
    """The share (n,) of each row's variance that its residual has."""

    kind: ClassVar[str] = "independent"

    @property
    def freedom(self) -> int:
        """The number of independent terms behind a sandwich."""
        return round(float(self.kept.sum()))

    @property
    def facts(self) -> dict[str, float]:
        """What a summary should know."""
        return {}

    @property
    def parameters(self) -> dict[str, Any]:
        """Its further fields, as a checkpoint holds them."""
        return {}

    def refitted(self, residual: Tensor, basis: Tensor, kept: Tensor) -> Self:
        """The same kind of model, for what another projection leaves."""
        return replace(self, residual=residual, basis=basis, kept=kept)

    def innovations(self, errors: Tensor) -> Tensor:
        """e (…, n), made up for the variance that projection took."""
        return errors * self._inflation

    def colour(self, innovations: Tensor) -> Tensor:
        """L e."""
        return innovations

    def covariance(self, features: Tensor, errors: Tensor) -> Tensor:
        """The sandwich covariance (B, k, k) of the scores of `features` (B, k, n), for `errors` (n,) or (B, n)."""
        terms = self._terms(features, errors)
        return terms @ terms.mT

    def variances(self, features: Tensor, errors: Tensor) -> Tensor:
        """Each score's own sandwich variance, (B, k)."""
        return torch.linalg.vector_norm(self._terms(features, errors), dim=2).square()

    def plain_variances(self, features: Tensor) -> Tensor:
        """The variances (…,) of the scores of `features` (…, n), were all innovations independent and of one size."""
        return features.square().sum(-1) * self.innovations(self.residual).square().mean()

    def own_shares(self, features: Tensor) -> Tensor | float:
        """How much of the variance of each score of `features` (D, n) was fitted to that very score, beyond one term's
        share."""
        return 0.0

    def _terms(self, features: Tensor, errors: Tensor) -> Tensor:
        """Each row's term (B, k, n) of the scores."""
        return features * self.innovations(errors)[..., None, :]

    @cached_property
    def _inflation(self) -> Tensor:
        return self.kept.rsqrt().to(self.residual)


@dataclass(frozen=True)
class Clusters(Dependence):
    """Rows that depend on each other in any way if they share a cluster, in one way of clustering or in either of two.

    Two ways give V₁ + V₂ − V₁₂ (Cameron, Gelbach and Miller), except that V₂ − V₁₂ is never let below zero.
    """

    codes: Tensor
    """Each row's cluster 0 … G−1 in each way, (ways, n). The way with fewer clusters is first."""

    kind = "clustered"

    @property
    def freedom(self) -> int:
        return min(int(self.codes[0].max()) + 1, super().freedom)

    @property
    def facts(self) -> dict[str, float]:
        return {"clusters": int(self.codes[0].max()) + 1}

    @property
    def parameters(self) -> dict[str, Any]:
        return {"codes": self.codes}

    def covariance(self, features: Tensor, errors: Tensor) -> Tensor:
        first, *others = (totals @ totals.mT for totals in self._totals(features, errors))
        if not others:
            return first
        sizes, directions = torch.linalg.eigh(others[0] - others[1])
        return first + directions * sizes.clamp(min=0)[:, None] @ directions.mT

    def variances(self, features: Tensor, errors: Tensor) -> Tensor:
        first, *others = (totals.square().sum(2) for totals in self._totals(features, errors))
        return first + (others[0] - others[1]).clamp(min=0) if others else first

    def _totals(self, features: Tensor, errors: Tensor) -> list[Tensor]:
        """The scores' terms (B, k, G) by cluster: in each way, and then in both."""
        terms = self._terms(features, errors)
        return [terms.new_zeros(*terms.shape[:2], int(way.max()) + 1).index_add_(2, way, terms) for way in self._ways]

    @cached_property
    def _ways(self) -> list[Tensor]:
        return [*self.codes, self.codes.unique(dim=1, return_inverse=True)[1]][: 2 * len(self.codes) - 1]

    @cached_property
    def _inflation(self) -> Tensor:
        """By each cluster's leverage along its own residuals, which is a row's leverage for a cluster of one."""
        codes, residual, count = self.codes[0], self.residual.double(), int(self.codes[0].max()) + 1
        along = self.basis.new_zeros(count, self.basis.shape[1]).index_add_(0, codes, self.basis * residual[:, None])
        sizes = self.basis.new_zeros(count).index_add_(0, codes, residual.square()).clamp(min=1e-30)
        return (1 - along.square().sum(1) / sizes).clamp(min=0.02).rsqrt().to(self.residual)[codes]


@dataclass(frozen=True)
class TimeSeries(Dependence):
    """Rows in time order, with autoregressive noise: Rₜ = Σₖ coefficientsₖ Rₜ₋ₖ + eₜ."""

    coefficients: tuple[float, ...]
    restored: float = 1.0
    """As in `Autoregression`."""
    has_spells: bool = True
    """Whether the noise can be larger for a while."""

    kind = "serial"

    @classmethod
    def fit(cls, residual: Tensor, basis: Tensor, kept: Tensor, has_spells: bool = True) -> tuple[Self, float]:
        """The model, and twice the log likelihood that it gains over independent rows, less BIC's penalty."""
        coefficients, evidence, restored = fit_autoregression(residual, basis)
        return cls(residual, basis, kept, coefficients, restored, has_spells), evidence

    @property
    def facts(self) -> dict[str, float]:
        return {"autoregression_order": len(self.coefficients)}

    @property
    def parameters(self) -> dict[str, Any]:
        return {"coefficients": self.coefficients, "restored": self.restored, "has_spells": self.has_spells}

    def refitted(self, residual: Tensor, basis: Tensor, kept: Tensor) -> Self:
        return self.fit(residual, basis, kept, self.has_spells)[0]

    def innovations(self, errors: Tensor) -> Tensor:
        """Of the noise that generalised least squares finds behind the `errors`."""
        whitened, (whitened_basis, solver) = self._filter(errors, self._inverse_transfer), self._generalised
        return (whitened - self.restored * whitened @ solver @ whitened_basis) * self._inflation

    def colour(self, innovations: Tensor) -> Tensor:
        return self._filter(innovations, self._transfer)

    def plain_variances(self, features: Tensor) -> Tensor:
        size = self.innovations(self.residual)[len(self.coefficients) :].square().mean()
        return self._filter(features, self._transfer.conj()).square().sum(-1) * size

    def own_shares(self, features: Tensor) -> Tensor:
        """2Σρ²/n, for the autocorrelations ρ of Lᵀψ at the fitted lags. A slow feature lies in a narrow band of the
        spectrum, whose height rests on few terms."""
        weights, lags = self._filter(features, self._transfer.conj()), len(self.coefficients)
        products = lagged_products(weights, weights)
        return 2 * (products[:, 1 : lags + 1] / products[:, :1]).square().sum(1) / len(self.kept)

    def _terms(self, features: Tensor, errors: Tensor) -> Tensor:
        """The scores ψR take up the innovations with the weights Lᵀψ.

        Each innovation's square is averaged with its neighbours', which are far steadier and still follow a volatility
        that comes in spells; or, with no spells, with all. A quarter is left to the row itself, so that two outliers
        that meet prove little.
        """
        squares = self.innovations(errors).square().view(-1, 1, errors.shape[-1])
        nearby = (
            torch.nn.functional.avg_pool1d(squares, 2 * SPELL + 1, 1, SPELL, count_include_pad=False)
            if self.has_spells
            else squares[..., len(self.coefficients) :].mean(-1, keepdim=True)
        )
        return self._filter(features, self._transfer.conj()) * squares.lerp(nearby, 0.75).sqrt()

    def _filter(self, series: Tensor, transfer: Tensor) -> Tensor:
        return torch.fft.irfft(torch.fft.rfft(series, self._length) * transfer, self._length)[..., : series.shape[-1]]

    @cached_property
    def _generalised(self) -> tuple[Tensor, Tensor]:
        """L⁻¹P (m, n), and the matrix (n, m) that regresses on it, past the first rows, which lack their lags."""
        whitened, lags = self._filter(self.basis.T.to(self.residual), self._inverse_transfer), len(self.coefficients)
        solver = torch.linalg.pinv(whitened[:, lags:].double()).to(whitened)
        return whitened, torch.nn.functional.pad(solver, (0, 0, lags, 0))

    @cached_property
    def _inflation(self) -> Tensor:
        """For the basis that was fitted."""
        rows = len(self.kept) - len(self.coefficients)
        return self.residual.new_tensor(rows / max(rows - self.basis.shape[1], 1)).sqrt()

    @cached_property
    def _impulse(self) -> np.ndarray:
        impulse = signal.lfilter([1], np.r_[1, np.negative(self.coefficients)], signal.unit_impulse(len(self.kept)))
        return impulse[: np.flatnonzero(abs(impulse) > 1e-5)[-1] + 1]

    @cached_property
    def _length(self) -> int:
        return fft.next_fast_len(len(self.kept) + max(len(self._impulse), len(self.coefficients)), real=True)

    @cached_property
    def _transfer(self) -> Tensor:
        return torch.fft.rfft(self.residual.new_tensor(self._impulse), self._length)

    @cached_property
    def _inverse_transfer(self) -> Tensor:
        return torch.fft.rfft(self.residual.new_tensor([1, *(-c for c in self.coefficients)]), self._length)


DEPENDENCES = {model.kind: model for model in (Dependence, Clusters, TimeSeries)}


def cluster_codes(labels: np.ndarray, device: torch.device) -> Tensor:
    """`labels` (n,) or (n, ways) as the codes of `Clusters`."""
    ways = [np.unique(way, return_inverse=True)[1] for way in labels.reshape(len(labels), -1).T]
    return torch.as_tensor(np.array(sorted(ways, key=max)), device=device)
