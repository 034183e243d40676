"""How the residual's rows depend on each other: the variance of a score, and null responses with the same law."""

import numpy as np
import torch
from scipy import fft, signal
from torch import Tensor

from nfs_lightning.screening.autoregression import projected_series
from nfs_lightning.screening.gram import cached_parts


class Noise:
    """Independent rows, whose variance may differ. `basis` (n, m) is P, and `units` (n,) numbers the rows.

    A response R is L e for independent innovations e. Here L is the identity.
    """

    has_plain_variance = True
    """Whether σ²ψψᵀ is a fair second estimate of a score's variance."""

    def __init__(self, basis: Tensor, units: Tensor) -> None:
        self.basis, self.units = basis.float(), units
        self.inflation = (1 - self.basis.square().sum(1)).clamp(min=0.02).rsqrt()

    def innovations(self, response: Tensor) -> Tensor:
        """e (…, n), made up for the variance that the projection off P took from each row."""
        return response * self.inflation

    def colour(self, innovations: Tensor) -> Tensor:
        """L e."""
        return innovations

    def carriers(self, features: Tensor) -> Tensor:
        """Lᵀψ (…, n): the weights with which the scores ψR take up the innovations."""
        return features

    def terms(self, carriers: Tensor, innovations: Tensor) -> Tensor:
        """Independent terms (B, k, units) of the scores, for carriers (B, k, n) and innovations (B, n)."""
        return carriers * innovations[:, None]

    def covariance(self, carriers: Tensor, response: Tensor) -> Tensor:
        """The sandwich estimate V (B, k, k) of the scores' covariance, for a response (n,) or (B, n)."""
        innovations = self.innovations(response).expand(len(carriers), -1)
        terms = (self.terms(carriers[part], innovations[part]) for part in cached_parts(carriers))
        return torch.cat([part @ part.mT for part in terms])

    def variance(self, feature: Tensor, response: Tensor) -> Tensor:
        """The variance (B,) of the score of one feature (B, n)."""
        terms = self.terms(self.carriers(feature[:, None]), self.innovations(response).expand_as(feature))
        return terms.square().sum((1, 2))

    def null_responses(self, response: Tensor, draws: Tensor, seed: int) -> Tensor:
        """Responses (B, n) under the null, one for each number in `draws` (B,): the innovations with random signs."""
        signs = _signs(seed, 1 << int(draws.max() + len(self.units)).bit_length()).to(draws.device)
        flipped = self.colour(signs[draws[:, None] + self.units] * self.innovations(response))
        return torch.addmm(flipped, flipped @ self.basis, self.basis.T, alpha=-1)


class ClusteredNoise(Noise):
    """Rows that depend on each other in any way within a unit, and not between units."""

    has_plain_variance = False

    def terms(self, carriers: Tensor, innovations: Tensor) -> Tensor:
        totals = carriers.new_zeros(*carriers.shape[:2], int(self.units.max()) + 1)
        return totals.index_add_(2, self.units, super().terms(carriers, innovations))


class SerialNoise(Noise):
    """Rows in time order, with an autoregressive residual: Rₜ = Σₖ coefficientsₖ Rₜ₋ₖ + eₜ."""

    has_plain_variance = False

    def __init__(self, basis: Tensor, units: Tensor, coefficients: tuple[float, ...]) -> None:
        super().__init__(basis, units)
        self.coefficients = coefficients
        simulated = torch.from_numpy(projected_series(np.array(coefficients), basis.cpu().numpy())).to(self.basis)
        self.inflation /= self.innovations(simulated).square().mean().sqrt()
        impulse = signal.lfilter([1], [1, *(-c for c in coefficients)], signal.unit_impulse(len(basis)))
        memory = int((abs(impulse) > 1e-6).nonzero()[0][-1]) + 1
        self.length = fft.next_fast_len(len(basis) + memory, real=True)
        self.transfer = torch.fft.rfft(torch.tensor(impulse[:memory]).to(self.basis), self.length)

    def innovations(self, response: Tensor) -> Tensor:
        innovations = response.clone()
        for lag, coefficient in enumerate(self.coefficients, 1):
            innovations[..., lag:].sub_(response[..., :-lag], alpha=coefficient)
        return innovations * self.inflation

    def colour(self, innovations: Tensor) -> Tensor:
        return self._filter(innovations, self.transfer)

    def carriers(self, features: Tensor) -> Tensor:
        return torch.cat([self._filter(features[part], self.transfer.conj()) for part in cached_parts(features)])

    def _filter(self, series: Tensor, transfer: Tensor) -> Tensor:
        return torch.fft.irfft(torch.fft.rfft(series, self.length) * transfer, self.length)[..., : series.shape[-1]]


def _signs(seed: int, count: int) -> Tensor:
    """One stream of signs. Draw t reads it from place t on, so no draw depends on its block or process."""
    return torch.randint(2, (count,), generator=torch.Generator().manual_seed(seed + 1)) * 2.0 - 1
