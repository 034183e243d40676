"""Unpenalised quantile fits of small models, and the likelihood statistic that compares two of them."""

import math
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.inference.check_loss import KERNELS, smoothed_check_loss
from nfs_lightning.inference.newton import Expansion, damped, minimise
from nfs_lightning.selection.products import gram
from nfs_lightning.selection.sample import Sample

TOLERANCE = 0.01
"""On a fit's summed loss, in bandwidths: about 0.02 on the scale of the statistic."""
ROUGH = 1.0
"""The tolerance of a fit that only guides a guess: of the order of what one useless variable gains."""
LEAST_WINDOW = 12
"""The kernel covers at least this many rows, and two more for each base column."""
LEAST_TAIL_ROWS = 5
"""The fewest rows beyond a quantile that allow a fit."""
LEAST_BANDWIDTH = 1e-7
"""In units of the response's spread. A fit that reaches it is exact."""
COLLINEAR = 1e-10
"""A column that keeps no more than this share of its variance outside a model is explained by that model."""
REMEMBERED_FITS, REMEMBERED_ROWS = 40, 2**22
"""The latest fits are kept, each with two values a row: this many, or as many as have this many rows between them."""


@dataclass(frozen=True)
class Fit:
    """The best fit of the intercept, the covariates and some of the candidates."""

    members: tuple[int, ...]
    point: Tensor
    """The coefficients of the base columns, then those of the members, then the bandwidth."""
    loss: float
    residual: Tensor
    score: Tensor
    """Each row's weight times ℓ′."""
    dispersion: float
    """mean ℓ′² / mean ℓ″, which tends to τ(1 − τ)/f(0): twice a drop in loss over this is χ² under the null."""
    hessian: Tensor
    tolerance: float
    converged: bool

    @property
    def size(self) -> int:
        return len(self.members)

    @property
    def slopes(self) -> Tensor:
        return self.point[-1 - self.size : -1]


def logarithmic_mean(first: float, second: float) -> float:
    return first if math.isclose(first, second) else (first - second) / math.log(first / second)


def likelihood_ratio(first: Fit, second: Fit) -> float:
    """How much better the second fit is, on the χ² scale. The models need not be nested.

    This integrates 2 · d(loss)/dispersion from one fit to the other, with the dispersion linear in the loss.
    """
    return 2 * (first.loss - second.loss) / logarithmic_mean(first.dispersion, second.dispersion)


class QuantileLikelihood:
    """Fits of a sample's response on `base` (n, b), which always stays, and some of `candidates` (n, p).

    Each fit minimises Σᵢ wᵢℓ(rᵢ) − n·a·h over the coefficients and the bandwidth h together, which is convex. At the
    minimum the kernel covers a fixed share of the residuals, so h follows the noise however much the model explains.
    The constant a makes h equal `bandwidth` standard deviations of normal noise. The first base column is constant.
    """

    def __init__(
        self, base: Tensor, candidates: Tensor, sample: Sample, quantile: float, bandwidth: float, kernel: str
    ) -> None:
        self.base, self.candidates, self.response, self.weights = base, candidates, sample.response, sample.weights
        self.quantile, self.bandwidth, self.kernel = quantile, bandwidth, KERNELS[kernel]
        self.rows, self.highest_score = len(self.response), quantile * self.weights
        peak = float(self.kernel.moment(torch.zeros(())))
        least_loss = float(smoothed_check_loss(torch.linspace(-12, 12, 961).double(), quantile, 1, kernel).min())
        widest = self.rows * least_loss / peak  # as h → ∞
        needed = min(LEAST_WINDOW + 2 * base.shape[1], 0.95 * widest)
        self.window = max(widest / math.hypot(1, 1 / bandwidth), needed)
        """The number of rows under the kernel. A model with as many coefficients would interpolate them."""
        self.coverage = self.window * peak / self.rows
        self.tied_share = (int(self.response.unique(return_counts=True)[1].max()) - 1) / self.rows
        self.floor = max(bandwidth * self.tied_share / 2, LEAST_BANDWIDTH)
        ranks = torch.arange(1, self.rows + 1, dtype=base.dtype, device=base.device)
        self.limits = 2 * torch.log((self.rows + 1) / (2 * ranks.minimum(ranks.flip(0))))
        """The most that a row adds to a statistic, by the rank of its residual."""
        self.fits: dict[frozenset[int], Fit] = {}
        self.fitted = 0

    @property
    def capacity(self) -> int:
        """The most candidates that one model can hold."""
        return max(int(0.75 * self.window) - self.base.shape[1], 0)

    def holding(self, columns: Tensor) -> Self:
        """The same likelihood with the leading standardised columns (n, r) in its base, up to a third of its room."""
        if not columns.shape[1]:
            return self
        other, base = copy(self), torch.cat([self.base, columns[:, : self.capacity // 3]], dim=1)
        other.base, other.fits = base[:, independent_columns(base)], {}
        return other

    def design(self, members: Iterable[int]) -> Tensor:
        """The base columns and the members (n, b + k), in double precision."""
        return self._columns(members, 0).T

    def fit(self, members: Iterable[int] = (), near: Fit | None = None, tolerance: float = TOLERANCE) -> Fit:
        """The fit of these candidates, started from that of a similar model, unless one as close is remembered."""
        members = tuple(members)
        key = frozenset(members)
        if (fit := self.fits.pop(key, None)) is None or fit.tolerance > tolerance:
            fit, self.fitted = self.solve(members, fit or near, tolerance), self.fitted + 1
        self.fits[key] = fit
        if len(self.fits) > max(REMEMBERED_FITS, REMEMBERED_ROWS // self.rows):
            del self.fits[next(iter(self.fits))]
        return fit

    def solve(self, members: tuple[int, ...], near: Fit | None, tolerance: float) -> Fit:
        """Fit afresh, to within `tolerance` bandwidths of the least summed loss."""
        columns = self._columns(members, 1)
        design = columns[:-1].T
        minimum = minimise(
            lambda point: self._expand(columns, point, tolerance), self._start(design, near), _keep_bandwidth_positive
        )
        (residual, score), hessian = minimum.expansion.rows, minimum.expansion.hessian(1e-3)
        variance = float(score @ (score / self.weights)) + 1e-6 * self.rows  # an exact fit has no score at all
        overfit = 1 - design.shape[1] / self.window
        dispersion = variance / float(hessian[0, 0]) / max(overfit, 0.1)
        point, loss = minimum.point, minimum.expansion.value
        return Fit(members, point, loss, residual, score, dispersion, hessian, tolerance, minimum.converged)

    def statistic(self, smaller: Fit, larger: Fit) -> float:
        """The likelihood ratio for one more variable, with no row counting for more than its rank can show.

        A row whose residual was the r-th most extreme on its side gives at most 2 log(n/2r). Without that limit, a
        column that is large in only a few rows would be selected whenever those rows happened to be outliers.
        """
        order, dispersion = smaller.residual.argsort(), logarithmic_mean(smaller.dispersion, larger.dispersion)
        gains = (self._row_losses(smaller) - self._row_losses(larger)).mul_(2 / dispersion).div_(self.weights)
        capped = gains.take(order).clamp_(-self.limits[0], self.limits) @ self.weights.take(order)
        return max(0.0, min(likelihood_ratio(smaller, larger), float(capped)))

    def _columns(self, members: Iterable[int], spare: int) -> Tensor:
        """The design's columns as rows (b + k + spare, n). The spare ones are for the caller to fill."""
        members, first = list(members), self.base.shape[1]
        columns = self.base.new_empty(first + len(members) + spare, self.rows)
        columns[:first] = self.base.T
        positions = torch.tensor(members, dtype=torch.long, device=columns.device)
        columns[first : first + len(members)] = self.candidates.T.index_select(0, positions)
        return columns

    def _row_losses(self, fit: Fit) -> Tensor:
        bandwidth = float(fit.point[-1])
        excess = self.kernel.moment(fit.residual / bandwidth) - self.coverage
        return (fit.residual * fit.score).addcmul_(self.weights, excess, value=bandwidth)

    def _start(self, design: Tensor, near: Fit | None) -> Tensor:
        """Least squares on the nearby fit's values plus its scores, which no outlier can pull.

        The bandwidth starts wider in proportion to what the new model loses.
        """
        if near is None:
            start = design.new_zeros(design.shape[1] + 1)
            start[0] = self.response.kthvalue(math.ceil(self.quantile * self.rows)).values
            start[-1] = max(self.bandwidth, 0.5)
            return start
        step = near.score * (self.rows / float(near.hessian[0, 0]))
        working = (self.response - near.residual).add_(step)
        coefficients = torch.linalg.solve_ex(design.T @ design, working @ design).result
        lost = float(torch.dist(working, design @ coefficients)) / max(math.sqrt(step @ step), self.floor)
        return torch.cat([coefficients, near.point[-1:] * max(lost, 0.5)])

    def _expand(self, columns: Tensor, point: Tensor, tolerance: float) -> Expansion:
        """The objective, with a barrier n·a·floor²/h that keeps tied or exactly fitted rows from closing the kernel."""
        bandwidth, design = float(point[-1]), columns[:-1]
        residual = torch.addmv(self.response, design.T, point[:-1], alpha=-1)
        scaled = (residual / bandwidth).clamp_(-20, 20)
        score = torch.addcmul(self.highest_score, self.weights, self.kernel.distribution(-scaled), value=-1)
        target, barrier = self.rows * self.coverage, (self.floor / bandwidth) ** 2
        excess = float(self.kernel.moment(scaled) @ self.weights) - target

        def hessian(damping: float) -> Tensor:
            curvature = self.kernel.density(scaled) / bandwidth
            torch.clamp(scaled, -5, 5, out=columns[-1])  # h acts like one more coefficient
            total = gram(columns, damped(curvature, residual, bandwidth, damping).mul_(self.weights))
            total[-1, -1].add_(target * (2 * barrier + damping) / bandwidth)
            return total

        value = float(residual @ score) + bandwidth * (excess + target * barrier)
        gradient = torch.full_like(point, excess - target * barrier)
        gradient[:-1].addmv_(design, score, beta=0, alpha=-1)
        return Expansion(value, gradient, hessian, tolerance * bandwidth + 1e-14 * abs(value), (residual, score))


def _keep_bandwidth_positive(point: Tensor, step: Tensor) -> Tensor:
    """Take the step, shortened so that the bandwidth keeps at least a quarter of its value."""
    return torch.sub(point, step, alpha=1 / max(1, float(step[-1]) / (0.75 * float(point[-1]))))


def eliminate(
    matrix: Tensor, vector: Tensor, largest: bool, floor: float = 0, costs: np.ndarray | None = None
) -> Iterator[tuple[int, float]]:
    """Gaussian elimination that always pivots on the largest, or smallest, vⱼ²/Mⱼⱼ for its cost. Yields j and vⱼ²/Mⱼⱼ.

    On a Gram matrix (k, k) and scores (k,) this is forward selection; on a covariance matrix and coefficients it is
    backward deletion. Pivots of at most `floor` are passed over. The arrays are tiny, so NumPy is the faster tool.
    """
    remaining = np.vstack([matrix.cpu().numpy(), vector.cpu().numpy()])
    diagonal, entries = remaining.diagonal(), remaining[-1]
    while len(usable := (diagonal > floor).nonzero()[0]):
        values = entries[usable] ** 2 / diagonal[usable]
        worth = values if costs is None else values / costs[usable]
        best = worth.astype("float32").argmax() if largest else worth.argmin()  # rounding keeps twins in order
        pivot = int(usable[best])
        yield pivot, float(values[best])
        remaining -= remaining[:, pivot, None] * (remaining[pivot] / diagonal[pivot])


def independent_columns(columns: Tensor) -> list[int]:
    """The positions of those standardised columns (n, k) that the columns before them do not explain."""
    moments = gram(columns.T) / len(columns)
    return [index for index, _ in eliminate(moments, moments.new_zeros(len(moments)), largest=True, floor=COLLINEAR)]
