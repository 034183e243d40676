"""Quantile ridge regression in standard units, solved in the smaller of n and p dimensions."""

import math

import torch
from torch import Tensor

from nfs_lightning.inference.check_loss import check_loss, check_score, kernel_density, smoothed_check_loss
from nfs_lightning.inference.newton import Expansion, Minimum, damped, minimise

TOLERANCE = 1e-11
"""On the objective, relative to its value."""
PENALTY_STRENGTH = 3.0
PENALTY_GRID = (10, 3, 1, 0.3, 0.1, 0.03, 0.01)
"""The multiples of the default penalty that cross-validation tries."""
FOLDS = 5
FACTOR_RATIO = 4
"""A common factor has this many times the median eigenvalue."""


def robust_spread(values: Tensor) -> Tensor:
    """The median absolute deviation of values (n,), as a normal standard deviation. Ties at the median are left out."""
    deviation = (values - values.median()).abs()
    return 1.4826 * deviation[deviation > 0].median()


def default_bandwidth(rows: int) -> float:
    """In units of the spread. The bias of smoothing, of order h², then falls faster than a standard error."""
    return 3 / rows ** (1 / 3)


def _spectrum(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """For a matrix A (k, m), the eigenvalues (r,) of AAᵀ that are not zero, and their vectors (k, r)."""
    half = len(matrix) // 2
    gram = matrix.new_zeros(len(matrix), len(matrix))  # eigh reads only the lower triangle
    gram[:half, :half], gram[half:] = matrix[:half] @ matrix[:half].T, matrix[half:] @ matrix.T
    eigenvalues, vectors = torch.linalg.eigh(gram)
    kept = eigenvalues > 1e-12 * eigenvalues[-1:]
    return eigenvalues[kept], vectors[:, kept]


class RidgeProblem:
    """mean ℓ(y − b − xᵀβ) + λ‖β‖² for centred x (n, p), whose first `n_covariates` columns are not penalised.

    The penalised slopes lie in the row space of their columns X (Proposition 1). With XXᵀ = UDUᵀ they are
    XᵀUD^(−1/2)θ, and θ solves the same problem on the columns UD^(1/2), of which there are at most n.
    """

    def __init__(self, x: Tensor, response: Tensor, n_covariates: int, bandwidth: float, kernel: str) -> None:
        self.response, self.bandwidth, self.kernel = response, bandwidth, kernel
        covariates, self.penalised = x[:, :n_covariates], x[:, n_covariates:]
        _, self.free_vectors = _spectrum(covariates.T)
        self.n_free = 1 + self.free_vectors.shape[1]
        rows, columns = self.penalised.shape
        self.is_wide = columns > rows
        self.eigenvalues, self.vectors = _spectrum(self.penalised if self.is_wide else self.penalised.T)
        components = self.vectors * self.eigenvalues.sqrt() if self.is_wide else self.penalised @ self.vectors
        self.design = torch.cat([x.new_ones(rows, 1), covariates @ self.free_vectors, components], dim=1)

    def slopes(self, points: Tensor) -> Tensor:
        """The slopes (p, m) of x that m solutions, stacked as columns, stand for."""
        free, components = self.free_vectors @ points[1 : self.n_free], points[self.n_free :]
        if self.is_wide:
            return torch.cat([free, self.penalised.T @ (self.vectors / self.eigenvalues.sqrt() @ components)])
        return torch.cat([free, self.vectors @ components])

    def factors(self) -> Tensor:
        """The principal components (n, r) that stand out from the rest, strongest first. Tall data need none."""
        if not self.is_wide:
            return self.design[:, :0]
        standing = self.eigenvalues > FACTOR_RATIO * self.eigenvalues.median()
        return self.vectors[:, standing].flip(1) * math.sqrt(len(self.design))

    def default_penalty(self, quantile: float) -> float:
        """Large enough that no row is interpolated, which would give an outlier the pull it has in least squares."""
        rows, columns = self.penalised.shape
        typical = float(self.eigenvalues.median().nan_to_num(1)) * min(1, columns / rows)
        return PENALTY_STRENGTH * math.sqrt(quantile * (1 - quantile)) * typical / rows

    def cross_validated_penalty(self, quantile: float, seed: int) -> float:
        """The penalty on the grid with the least check loss on held-out rows."""
        penalties = [multiple * self.default_penalty(quantile) for multiple in PENALTY_GRID]
        folds = torch.randperm(len(self.response), generator=torch.Generator().manual_seed(seed)) % FOLDS
        losses = self.response.new_zeros(len(penalties))
        for fold in range(FOLDS):
            held_out = folds == fold
            for index, penalty in enumerate(penalties):
                point = self.solve(quantile, penalty, ~held_out).point
                losses[index] += check_loss(self.response[held_out] - self.design[held_out] @ point, quantile).sum()
        return penalties[int(losses.argmin())]

    def solve(self, quantile: float, penalty: float, rows: Tensor | slice = slice(None)) -> Minimum:
        """The minimum on `rows`. Its point is the intercept, the covariates' part, then θ."""
        design, bandwidth, kernel = self.design[rows], self.bandwidth, self.kernel
        response, count = self.response[rows].clamp(-1e6, 1e6), len(design)  # beyond, only a row's sign matters
        ridge = design.new_full(design.shape[1:], 2 * penalty)
        ridge[: self.n_free] = 0

        def expand(point: Tensor) -> Expansion:
            residual = response - design @ point
            curvature = kernel_density(residual, bandwidth, kernel)
            loss = smoothed_check_loss(residual, quantile, bandwidth, kernel).mean()
            value = float(loss + ridge @ point.square() / 2)
            gradient = ridge * point - check_score(residual, quantile, bandwidth, kernel) @ design / count

            def hessian(damping: float) -> Tensor:
                gram = (design.T * (damped(curvature, residual, bandwidth, damping) / count)) @ design
                gram.diagonal().add_(ridge)
                return gram

            return Expansion(value, gradient, hessian, TOLERANCE * value)

        start = torch.zeros_like(ridge)
        start[0] = response.kthvalue(math.ceil(quantile * count)).values
        return minimise(expand, start)
