"""Families: what a screen is about. Each gives a loss, a working residual, and the law of that residual."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nfs_lightning.inference import check_loss
from nfs_lightning.inference.tails import Law
from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.screening.basis.design import skewed_right
from nfs_lightning.screening.basis.projector import Projector, orthonormal_basis

WILD = 4
"""A wild response is this many times as far from the median as 98% of them are: nine standard deviations, if normal."""
LEAST_ROWS_BEYOND = 10
FAR = 30
"""In spreads. Further from a quantile than this, only a row's side matters."""


class Loss(NamedTuple):
    """What a trunk minimises."""

    of: Callable[[Tensor, Tensor], Tensor]
    """From changes to the fit (…, rows), and the places of those rows, to each row's loss."""
    unit: float
    """One unit of change, on the scale of the fit."""


@dataclass(frozen=True)
class Mean:
    """The conditional mean, and the interface of every family. `fitted` values (n,) are on the scale of `y`'s model."""

    response: Tensor
    """In the user's units, float64 (n,)."""
    clip: bool = False
    stands_for: tuple[str, Any] | None = None
    """Among the families of one screen: the column of the table that tells them apart, and this one's value."""

    kind = "mean"
    has_free_variance = True
    """Whether the noise's variance needs a model of its own."""
    has_spells = True
    """Whether the misfit can be larger for a while. A quantile's has the same variance in every row."""

    @property
    def label(self) -> str:
        """Likewise, in the names of columns and curves."""
        return "" if self.stands_for is None else "{}_{}".format(*self.stands_for)

    @cached_property
    def fence(self) -> float:
        """How far from what is expected a response may lie before it is clipped: one typo would drown every effect."""
        deviation = (self.response - self.response.median()).abs()
        fence = WILD * float(deviation.kthvalue(int(0.98 * len(deviation))).values)
        return fence if self.clip and fence > 0 else math.inf

    @cached_property
    def clipped(self) -> Tensor:
        centre = self.response.median()
        return self.response.clamp(centre - self.fence, centre + self.fence)

    @cached_property
    def unit(self) -> float:
        """The user's units in one unit of `y`. Its sign keeps the response's own sign from mattering."""
        values, _, _, deviation = standardise(self.clipped[None])
        return float(deviation * skewed_right(values))

    @cached_property
    def y(self) -> Tensor:
        return (self.clipped - self.clipped.median()) / self.unit

    def fit(self, projector: Projector, offset: Tensor | float = 0.0) -> Tensor:
        """The best fit that is `offset` plus a function in the projector's basis."""
        return self.y - projector.residuals(self.y - offset)

    def loss(self, fitted: Tensor) -> Loss:
        """The loss of changes to the `fitted` values, in units of the residual's spread."""
        residual = self.y - fitted
        target = (residual / residual.std()).float()
        return Loss(lambda change, rows: (target[rows] - change).square(), float(residual.std()))

    def misfit(self, fitted: Tensor) -> Tensor:
        """Values in units of `y` whose mean moves one for one with what is tested."""
        return self.y - fitted

    def expected(self, fitted: Tensor) -> Tensor:
        """The `fitted` values in the user's units."""
        return self.clipped.median() + self.unit * fitted

    def information(self, fitted: Tensor) -> Tensor:
        """Each row's weight. The misfit over it is the working residual."""
        return torch.ones_like(fitted)

    def least_variance(self, fitted: Tensor, freedom: int) -> float:
        """What the family itself says the noise's variance is at least, over the residual's."""
        return 1e-6

    def law(self, fitted: Tensor, standardised: Tensor) -> Law:
        """The law of the noise, of which the `standardised` residuals are a sample."""
        return Law.empirical(standardised)


@dataclass(frozen=True)
class Quantile(Mean):
    """A conditional quantile, under the smoothed check loss."""

    level: float = 0.5

    kind, has_free_variance, has_spells = "quantile", False, False

    def __post_init__(self) -> None:
        check_loss.require_rows_beyond(self.level, LEAST_ROWS_BEYOND, len(self.response))

    @property
    def label(self) -> str:
        return f"q{self.level:g}"

    @cached_property
    def unit(self) -> float:
        return float(check_loss.robust_spread(self.response))

    def fit(self, projector: Projector, offset: Tensor | float = 0.0) -> Tensor:
        """The bandwidth follows the residual's spread, so the fit is repeated as that settles."""
        n, fitted = len(self.y), torch.zeros_like(self.y)
        functions = projector.basis / projector.weights.sqrt()[:, None]
        design = torch.cat([fitted.new_ones(n, 1), orthonormal_basis(functions - functions.mean(0)) * n**0.5], 1)
        if projector.effects is not None:  # each is the shift of a level's mean, with wild values drawn in
            tame = (self.y - offset).clamp(-FAR, FAR)
            offset = offset + tame - replace(projector, basis=projector.basis[:, :0]).residuals(tame)
        for _ in range(4):
            point = check_loss.fit_quantile(
                design, self.y - offset, self.level, self._smoothing * self._spread(fitted)
            ).point
            fitted = offset + design @ point
        return fitted

    def loss(self, fitted: Tensor) -> Loss:
        spread = self._spread(fitted)
        target = ((self.y - fitted) / spread).clamp(-FAR, FAR).float()
        smoothed = partial(check_loss.smoothed_check_loss, quantile=self.level, bandwidth=self._smoothing)
        return Loss(lambda change, rows: smoothed(target[rows] - change), spread)

    def misfit(self, fitted: Tensor) -> Tensor:
        """The loss's score over the residual's density at zero."""
        residual, bandwidth = self.y - fitted, self._smoothing * self._spread(fitted)
        density = check_loss.kernel_density(residual, bandwidth).mean().clamp(min=1e-6)
        return check_loss.check_score(residual, self.level, bandwidth) / density

    @property
    def _smoothing(self) -> float:
        """The bandwidth, in units of the residual's spread."""
        n = len(self.response)
        return math.sqrt(self.level * (1 - self.level)) * (math.log(n) / n) ** 0.25

    def _spread(self, fitted: Tensor) -> float:
        """The residual's robust spread, which stays positive when most residuals are tied."""
        n, residual = len(fitted), self.y - fitted
        deviation = (residual - residual.median()).abs()
        return max(1.4826 * float(deviation.median()), float(deviation.kthvalue(int(0.9 * n)).values) / 20, 1e-6)


Family = Mean
