"""Score tests on blocks of features, and their combination into one measure of evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from nfs_lightning.screening.gram import Gram, moments, ridged_cholesky
from nfs_lightning.screening.hinges import CURVES
from nfs_lightning.screening.noise import Noise
from nfs_lightning.screening.variables import Layout


class Component(NamedTuple):
    """One test: the features that it reads, given all those before them, and its weight in the combination."""

    features: range
    weight: float
    shape: str = ""


def omnibus_components(layout: Layout) -> list[Component]:
    """Tests for a trend, for ever wigglier curves, and for effects that vary with the factors."""
    singles, modifiers = CURVES + layout.n_single, CURVES + layout.n_modifiers
    components = [
        Component(range(1), 0.28, "trend"),
        Component(range(1, 2), 0.1, "curve"),
        Component(range(1, CURVES), 0.15, "curve"),
        Component(range(2), 0.05),
        Component(range(CURVES), 0.12),
        Component(range(CURVES, singles), 0.16, "interaction"),
        Component(range(singles, modifiers), 0.11, "interaction"),
        Component(range(modifiers, layout.size), 0.015, "interaction"),
        Component(range(layout.size), 0.015),
    ]
    return [component for component in components if component.features]


@dataclass(frozen=True)
class ScoreTest:
    """Tests whether a response is correlated with `features` (B, k, n), which are already projected off P."""

    features: Tensor
    gram: Gram
    components: Sequence[Component]
    noise: Noise
    observed: Tensor | None = None
    plain_floor: bool = True

    def log_p_values(self, response: Tensor, more_terms: Tensor | None = None) -> Tensor:
        """Each component's approximate log p-value (B, components), for a response (n,) or (B, n).

        The statistic is sᵀV⁻¹s with s = ψᵀR. The sandwich V holds under any heteroskedasticity, but collapses when
        the few large residuals miss the few large features; the plain σ²ψψᵀ does the reverse. The smaller statistic
        is safe from both. `more_terms` (B, k, ·) are further independent sources of variance in s.
        """
        scores = moments(self.features, response)
        covariance = self.noise.covariance(self._carriers, response)
        if more_terms is not None:
            covariance += more_terms @ more_terms.mT
        factor, _ = ridged_cholesky(covariance, response.shape[-1])
        whitened = torch.linalg.solve_triangular(factor, scores[..., None], upper=False)[..., 0]
        statistics = whitened.square() * self.gram.kept @ self._membership
        if self.plain_floor and self.noise.has_plain_variance:
            plain = moments(self.gram.whitening, scores).square() @ self._membership
            statistics = torch.minimum(statistics, plain / self._mean_square(response))
        return chi_square_log_sf(statistics.double(), (self.gram.kept @ self._membership).double())

    def evidence(self, log_p_values: Tensor) -> Tensor:
        """−log of the components' weighted harmonic mean p-value (B,), to be calibrated. NaN with nothing to test."""
        weights = log_p_values.new_tensor([component.weight for component in self.components]) * (log_p_values < 0)
        return ((weights / weights.sum(1, keepdim=True)).log() - log_p_values).logsumexp(1)

    @cached_property
    def _carriers(self) -> Tensor:
        return self.noise.carriers(self.features)

    @cached_property
    def _membership(self) -> Tensor:
        places = range(self.features.shape[1])
        return self.features.new_tensor([[place in part.features for part in self.components] for place in places])

    def _mean_square(self, response: Tensor) -> Tensor:
        squares = self.noise.innovations(response).square()
        if self.observed is None:
            return squares.mean(-1, keepdim=True).clamp(min=1e-20)
        return ((squares * self.observed).sum(1) / self.observed.sum(1).clamp(min=1))[:, None].clamp(min=1e-20)


def chi_square_log_sf(statistics: Tensor, freedom: Tensor) -> Tensor:
    """log P(χ² > statistic), also where that underflows. A test with no freedom has nothing to say: zero."""
    half, shape = statistics.nan_to_num().clamp(min=1e-12) / 2, freedom.clamp(min=1) / 2
    far_tail = (shape - 1) * half.log() - half - shape.lgamma()
    log_sf = torch.where(half < 600, torch.special.gammaincc(shape, half).log(), far_tail)
    return log_sf.clamp(max=-1e-12) * (freedom > 0.5)
