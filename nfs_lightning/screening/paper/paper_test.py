"""The paper's test statistics, (14)–(20), for any regression function."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from nfs_lightning.inference.dependence import Dependence
from nfs_lightning.screening.basis.smoothing import interior, smoothed, smoothed_derivative
from nfs_lightning.screening.paper.heads import Fit
from nfs_lightning.settings.screen import NetworkSettings

Function = Callable[[Tensor, Tensor], Tensor]
"""g(factors, x): values of the shape of x, which is (n,) for one variable or (B, n) for several."""


class Statistics(NamedTuple):
    """The studentised statistics of (18), (19) and (20). The first two tend to |N(0, 1)|, the third to χ²₁."""

    fixed: Tensor
    sup: Tensor
    square: Tensor


@dataclass(frozen=True)
class PaperTest:
    """Tests whether a regression function g depends on x, given an estimate α of the score function.

    It expects x and y on a scale of about one.
    """

    bandwidth: float = float(NetworkSettings.bandwidth)
    tilts: tuple[float, ...] = (0.5, 0.75, 1.0, 1.25)
    """The grid of |t| for the sup and square statistics. The square statistic weighs it by exp(−t²)."""
    fixed_tilt: float = 1.0
    truncation: float = 3.0
    """The bound M of Ψ(z) = M tanh(z / M)."""

    def test(self, regression: Function, score: Function, factors: Tensor, x: Tensor, y: Tensor) -> Statistics:
        """The statistics for any two functions, differentiated by quadrature."""
        fits = [self.evaluate(function, factors, x) for function in (regression, score)]
        return self.statistics(fits[0], fits[1], y, interior(x, self.bandwidth))

    def evaluate(self, function: Function, factors: Tensor, x: Tensor) -> Fit:
        """A function's values and its smoothed derivative (10)."""
        return Fit(function(factors, x), smoothed_derivative(partial(function, factors), x, self.bandwidth))

    def targeted(self, regression: Fit, score: Fit, y: Tensor) -> Fit:
        """(14)–(15): g moved along α to the least square loss."""
        dot = partial(torch.linalg.vecdot, score.values)
        step = (dot(y - regression.values) / dot(score.values).clamp(min=1e-20))[..., None]
        return Fit(regression.values.addcmul(step, score.values), regression.slopes.addcmul(step, score.slopes))

    @torch.no_grad()
    def statistics(
        self,
        regression: Fit,
        score: Fit,
        y: Tensor,
        inside: Tensor,
        rows: Dependence | None = None,
        tilt_scale: Tensor | None = None,
    ) -> Statistics:
        """(17)–(20) from fits (…, n) and the indicator `inside` of the interior set.

        `rows` stands in for independent rows in the standard error; `tilt_scale` (…,) multiplies each variable's t.
        """
        fit = self.targeted(regression, score, y)
        errors = y - fit.values
        variance = (
            (errors * score.values).square().sum(-1)
            if rows is None
            else rows.variances(score.values[:, None], errors)[:, 0]
        )
        truncated = (fit.slopes * (2 / self.truncation)).sigmoid_().sub_(0.5).mul_(inside)  # Ψ/2M, faster than by tanh
        grid = self.tilts if self.fixed_tilt in self.tilts else (*self.tilts, self.fixed_tilt)
        tilts = truncated.new_tensor(grid) * (1 if tilt_scale is None else tilt_scale[..., None])
        sums = _tilted_sums(2 * self.truncation * tilts, truncated)
        both_signs = sums / (tilts * variance.sqrt().clamp(min=1e-20)[..., None])[..., None, :]
        ranged, fixed = both_signs[..., : len(self.tilts)], both_signs[..., 0, grid.index(self.fixed_tilt)]
        weights = torch.softmax(-ranged.new_tensor(self.tilts).square(), 0)
        return Statistics(fixed.abs(), ranged.abs().amax((-2, -1)), ranged.square().mean(-2) @ weights)

    def cross_validated(
        self,
        fit: Callable[[Tensor], Function],
        factors: Tensor,
        x: Tensor,
        y: Tensor,
        folds: Tensor | None = None,
        bandwidths: Sequence[float] = (0.3, 0.5, 0.7, 1.0, 1.4),
    ) -> Self:
        """The tester whose bandwidth gives the smoothed regression function its least held-out square error.

        `fit` trains a regression function on the rows that a boolean mask (n,) keeps. `folds` (n,) numbers the folds.
        """
        folds = torch.arange(x.shape[-1], device=x.device) % 5 if folds is None else folds
        errors = x.new_zeros(len(bandwidths))
        for fold in folds.unique():
            function = partial(fit(folds != fold), factors)
            for place, bandwidth in enumerate(bandwidths):
                errors[place] += (y - smoothed(function, x, bandwidth))[..., folds == fold].square().sum()
        return replace(self, bandwidth=bandwidths[int(errors.argmin())])


def _tilted_sums(tilts: Tensor, z: Tensor) -> Tensor:
    """Σ(eᵗᶻ − 1) and Σ(1 − e⁻ᵗᶻ), (…, 2, T), for `tilts` t (…, T) and `z` (…, n)."""
    powers = (tilts[..., None] / math.log(2) * z[..., None, :]).exp2_()
    rises = powers - 1
    return torch.stack([rises.sum(-1), rises.div_(powers).sum(-1)], -2)
