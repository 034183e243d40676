"""What a screen is about: the response's conditional mean, or one of its conditional quantiles."""

import math

from torch import Tensor, linalg

from nfs_lightning.inference.check_loss import check_score, kernel_density, smoothed_check_loss
from nfs_lightning.runtime.blocks import skewed_right
from nfs_lightning.settings.declaration import require

LEAST_ROWS_BEYOND = 10


class MeanTarget:
    def linear_residual(self, y: Tensor, basis: Tensor) -> tuple[Tensor, float]:
        """The residual on the orthonormal `basis` (n, m), and its spread, signed so that y's own sign cannot matter."""
        residual = y - basis @ (basis.T @ y)
        return residual, float(residual.std() * skewed_right(residual))

    def loss(self, residual: Tensor) -> Tensor:
        return residual.square()

    def working_residual(self, residual: Tensor) -> Tensor:
        """Values whose mean moves one for one with the target."""
        return residual


class QuantileTarget:
    """As MeanTarget, under the smoothed check loss. The bandwidth is in units of the residual's spread."""

    def __init__(self, quantile: float, n: int) -> None:
        needed = math.ceil(round(LEAST_ROWS_BEYOND / min(quantile, 1 - quantile), 6))
        require(n >= needed, f"Quantile {quantile:g} needs at least {needed} rows, and there are {n}.")
        self.quantile, self.bandwidth = quantile, math.sqrt(quantile * (1 - quantile)) * (math.log(n) / n) ** 0.25

    def linear_residual(self, y: Tensor, basis: Tensor) -> tuple[Tensor, float]:
        """By reweighted least squares. The spread is robust, and stays positive when most residuals are tied."""
        residual = y - y.median()
        for _ in range(40):
            deviation = (residual - residual.median()).abs()
            spread = max(float(deviation.median()) / 0.6745, float(deviation.quantile(0.9)) / 20, 1e-3 / len(y))
            scaled = residual / spread
            weights = 0.5 / scaled.abs().clamp(min=1.25 * self.bandwidth)  # of a quadratic that lies above the loss
            scores = basis.T @ check_score(scaled, self.quantile, self.bandwidth)
            residual = residual - spread * basis @ linalg.solve((basis.T * weights) @ basis, scores)
        return residual, spread

    def loss(self, residual: Tensor) -> Tensor:
        return smoothed_check_loss(residual, self.quantile, self.bandwidth)

    def working_residual(self, residual: Tensor) -> Tensor:
        """The loss's score over the residual's density at zero."""
        density = kernel_density(residual, self.bandwidth).mean().clamp(min=1e-6)
        return check_score(residual, self.quantile, self.bandwidth) / density
