"""How far out a score lies: the χ² tail for normal noise, and a saddlepoint tail for noise of any law."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

STEPS_PER_OCTAVE = 6
SIZES = 9 * STEPS_PER_OCTAVE
"""A row's weight is tabulated from 1 down to 2⁻⁹. A row with less has the law of that last size."""
TILTS = range(-2 * STEPS_PER_OCTAVE, 10 * STEPS_PER_OCTAVE)
"""The saddlepoint is sought from 2⁻² to 2¹⁰."""
SUPPORT_POINTS = 512
BLUR = 0.15
"""A row of weight a gets normal noise of deviation BLUR · a³ times the law's largest value. Only a row that carries
nearly all of a score feels that, and it keeps such a score inside the law's support."""


def chi_square_log_sf(statistics: Tensor, freedom: Tensor) -> Tensor:
    """log P(χ² > statistic), also where that underflows."""
    half, shape = statistics.double().clamp(min=1e-12) / 2, freedom.double().clamp(min=1) / 2
    far_tail = (shape - 1) * half.log() - half - shape.lgamma()
    return torch.where(half < 600, torch.special.gammaincc(shape, half).log(), far_tail)


def score_log_sf(statistics: Tensor, freedom: Tensor, units: float, excess: float = 1.0) -> Tensor:
    """The log p-value of a score statistic whose variance was estimated from the same `units` independent terms.

    Under normal noise statistic/units is Beta(k/2, (units − k)/2), which Bartlett's transformation makes χ²ₖ.
    `excess` is a further factor that the statistic has been divided by.
    """
    explained = (statistics.double() * excess / units).clamp(max=1 - 1e-6)
    return chi_square_log_sf(-(units - freedom / 2 - 1).clamp(min=0) * (-explained).log1p() / excess, freedom)


@dataclass(frozen=True)
class Law:
    """The distribution of each row's standardised noise. The rows of one stratum share a discrete law."""

    points: Tensor
    masses: Tensor
    """(strata, q) each, with mean 0 and variance 1 in every stratum."""
    strata: Tensor
    """(n,)."""

    @classmethod
    def empirical(cls, residuals: Tensor) -> Self:
        """The law of `residuals` (n,) for every row, with near values pooled."""
        values = residuals.double() - residuals.double().mean()
        bins = (values / values.abs().max() * (SUPPORT_POINTS / 2)).round().long() + SUPPORT_POINTS // 2
        totals = values.new_zeros(SUPPORT_POINTS + 1, 2).index_add_(0, bins, torch.stack([values, values**0], 1))
        points, masses = totals[:, 0] / totals[:, 1].clamp(min=1), totals[:, 1] / len(values)
        return cls((points / (masses @ points.square()).sqrt())[None], masses[None], torch.zeros_like(bins))

    @classmethod
    def bernoulli(cls, logits: Tensor, strata: int = 12) -> Self:
        """The laws of (y − p)/√(p(1 − p)), for rows with these log odds (n,)."""
        grid = torch.linspace(float(logits.min()), float(logits.max()), strata).to(logits)
        points = torch.stack([(-grid / 2).exp(), -(grid / 2).exp()], 1)
        nearest = torch.bucketize(logits, (grid[1:] + grid[:-1]) / 2)
        return cls(points, torch.stack([grid, -grid], 1).sigmoid(), nearest)

    def normal_deviates(self, directions: Tensor, scores: Tensor) -> Tensor:
        """Barndorff-Nielsen's r* (D, 2): the normal deviates as rare as aᵀe ≥ score, and as aᵀe ≤ −score.

        `directions` (D, n) are the unit vectors a. The cumulant function of aᵀe is a sum over rows, so a histogram of
        a times a table gives it at every tilt at once, and the saddlepoint equation is solved by interpolation.
        """
        squares = directions.square()
        places = squares.log2().mul_(-STEPS_PER_OCTAVE / 2).clamp_(0, SIZES - 1.001)
        upper = places.frac().mul_(squares)
        bins = places.long().add_(directions < 0, alpha=SIZES).add_(2 * SIZES * self.strata)
        histogram = directions.new_zeros(len(directions), len(self._table))
        histogram.scatter_add_(1, bins, squares.sub_(upper)).scatter_add_(1, bins.add_(1), upper)
        means, rates, curvatures = (histogram @ self._table).view(-1, 3, 2, len(TILTS)).unbind(1)

        above = torch.searchsorted(means.contiguous(), scores[:, None, None].repeat(1, 2, 1)).clamp_(1, len(TILTS) - 1)
        around = torch.cat([above - 1, above], 2)
        means, signed_root, studentised = (values.gather(2, around) for values in (means, rates, curvatures))
        signed_root, studentised = signed_root.sqrt(), studentised.sqrt()
        deviates = signed_root + (studentised / signed_root).log() / signed_root
        along = (scores[:, None] - means[..., 0]) / (means[..., 1] - means[..., 0])
        return torch.lerp(deviates[..., 0], deviates[..., 1], along).clamp(min=0)

    @cached_property
    def _table(self) -> Tensor:
        """For each stratum, sign and size of a: K′, 2(tK′ − K) and t²K″ of a·e over a², on each side at each tilt t."""
        sizes, tilts = (
            torch.tensor(steps).to(self.points) / STEPS_PER_OCTAVE for steps in (range(0, -SIZES, -1), TILTS)
        )
        products, where = (sizes[:, None] + tilts).mul(STEPS_PER_OCTAVE).round().unique(return_inverse=True)
        arguments = 2 ** (products / STEPS_PER_OCTAVE)
        points = torch.stack([self.points, -self.points], 1)[:, :, None]
        exponents = arguments[:, None] * points + self.masses.log()[:, None, None]
        tilted = exponents.softmax(-1)
        mean = (tilted * points).sum(-1)
        variance = (tilted * (points - mean[..., None]).square()).sum(-1)
        rate = 2 * (arguments * mean - exponents.logsumexp(-1))
        size, tilt = 2 ** sizes[:, None], 2**tilts
        table = torch.stack([mean[..., where] / size, rate[..., where] / size**2, variance[..., where] * tilt**2], 3)
        largest = (self.points.abs() * (self.masses > 0)).amax(1).view(-1, 1, 1, 1, 1)
        table += (BLUR * largest * size[..., None] ** 2) ** 2 * torch.stack([tilt, tilt**2, tilt**2])
        return torch.stack([table, table.flip(1)], 4).flatten(3).flatten(0, 2).float()
