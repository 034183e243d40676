"""The screening step's problem in standard units: its default penalty, and its solution by Newton's method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from nfs_lightning.inference.check_loss import check_loss, fit_quantile
from nfs_lightning.inference.newton import Minimum
from nfs_lightning.selection.products import combination, gram, inner_products
from nfs_lightning.settings.select import SelectSettings

PENALTY_STRENGTH = 3.0
PENALTY_GRID = (10, 3, 1, 0.3, 0.1, 0.03, 0.01)
"""The multiples of the default penalty that cross-validation tries."""
FOLDS = 5
FACTOR_RATIO = 4
"""A common factor has this many times the median eigenvalue."""
FORMED_CELLS = 2**18
"""Tall data up to this size are rotated once, and larger data never are."""


def _spectrum(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """For a matrix A (k, m), the eigenvalues (r,) of AAᵀ that are not zero, and their vectors (k, r)."""
    eigenvalues, vectors = torch.linalg.eigh(gram(matrix))
    kept = eigenvalues > 1e-12 * eigenvalues[-1:]
    return eigenvalues[kept], vectors[:, kept]


@dataclass(frozen=True)
class TallDesign:
    """The `rows` of [F, XV], for `free` columns F (n, f), x (n, p) and `vectors` V (p, r). XV is never formed."""

    free: Tensor
    x: Tensor
    vectors: Tensor
    rows: Tensor | slice

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.free[self.rows]), self.free.shape[1] + self.vectors.shape[1]

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return replace(self, rows=rows)

    def __matmul__(self, point: Tensor) -> Tensor:
        free, components = point.tensor_split([self.free.shape[1]])
        return combination(self.vectors @ components, self.x.T).addmv_(self.free, free)[self.rows]

    def __rmatmul__(self, values: Tensor) -> Tensor:
        padded = values.new_zeros(len(self.x))
        padded[self.rows] = values
        return torch.cat([padded @ self.free, inner_products(self.x.T, padded) @ self.vectors])


class RidgeSolution(NamedTuple):
    """The minimum at each of m quantiles."""

    penalties: list[float]
    minima: list[Minimum]
    """Each with its `converged` and `history`."""
    intercepts: Tensor
    slopes: Tensor
    """In standard units: (m,) and (p, m)."""

    @property
    def converged(self) -> bool:
        return all(minimum.converged for minimum in self.minima)


class RidgeProblem:
    """mean ℓ(y − b − xᵀβ) + λ‖β‖² for centred x (n, p), whose first `n_covariates` columns are not penalised.

    The penalised slopes lie in the row space of their columns X (Proposition 1). With XXᵀ = UDUᵀ they are
    XᵀUD^(−1/2)θ, and θ solves the same problem on the columns UD^(1/2), of which there are at most n.
    """

    def __init__(self, x: Tensor, response: Tensor, n_covariates: int, bandwidth: float, kernel: str) -> None:
        self.response, self.bandwidth, self.kernel = response, bandwidth, kernel
        covariates, self.penalised = x[:, :n_covariates], x[:, n_covariates:]
        free_eigenvalues, self.free_vectors = _spectrum(covariates.T)
        self.n_free = 1 + self.free_vectors.shape[1]
        rows, columns = self.penalised.shape
        self.is_wide = columns > rows
        self.eigenvalues, self.vectors = _spectrum(self.penalised if self.is_wide else self.penalised.T)
        self.squares = torch.cat([response.new_ones(1), free_eigenvalues / rows, self.eigenvalues / rows])
        free = torch.cat([response.new_ones(rows, 1), covariates.double() @ self.free_vectors], dim=1)
        self.design: Tensor | TallDesign = TallDesign(free, self.penalised, self.vectors, slice(None))
        if self.is_wide:
            self.design = torch.cat([free, self.vectors * self.eigenvalues.sqrt()], dim=1)
        elif rows * columns <= FORMED_CELLS:
            self.design = torch.cat([free, self.penalised.double() @ self.vectors], dim=1)

    def solution(self, quantiles: Sequence[float], penalties: list[float]) -> RidgeSolution:
        minima = [self.solve(*pair) for pair in zip(quantiles, penalties, strict=True)]
        points = torch.stack([minimum.point for minimum in minima], dim=1)
        return RidgeSolution(penalties, minima, points[0], self.slopes(points))

    def slopes(self, points: Tensor) -> Tensor:
        """The slopes (p, m) of x that m solutions, stacked as columns, stand for."""
        free, components = self.free_vectors @ points[1 : self.n_free], points[self.n_free :]
        if self.is_wide:
            duals = self.vectors @ (components / self.eigenvalues.sqrt()[:, None])
            return torch.cat([free, inner_products(self.penalised.T, duals)])
        return torch.cat([free, self.vectors @ components])

    def factors(self) -> Tensor:
        """The principal components (n, r) that stand out from the rest, strongest first. Tall data need none."""
        if not self.is_wide:
            return self.response.new_empty(len(self.response), 0)
        standing = self.eigenvalues > FACTOR_RATIO * self.eigenvalues.median()
        return self.vectors[:, standing].flip(1) * math.sqrt(len(self.response))

    def penalties(self, settings: SelectSettings) -> list[float]:
        """The λ that `settings` ask for, at each of their quantiles."""
        if settings.penalty == "cv":
            return [self.cross_validated_penalty(quantile, settings.seed) for quantile in settings.quantiles]
        return [self.default_penalty(q) if settings.penalty == "auto" else settings.penalty for q in settings.quantiles]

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
        ridge = torch.full_like(self.squares, 2 * penalty)
        ridge[: self.n_free] = 0
        design, response = self.design[rows], self.response[rows]
        return fit_quantile(design, response, quantile, self.bandwidth, self.kernel, ridge, self.squares)
