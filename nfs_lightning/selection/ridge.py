"""The screening step: ridge-penalised, convolution-smoothed quantile regression, and its solver."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from nfs_lightning.errors import InputError
from nfs_lightning.inference.check_loss import check_loss, fit_quantile, robust_spread, smoothed_check_loss
from nfs_lightning.inference.newton import Minimum
from nfs_lightning.runtime.double_module import DoubleModule
from nfs_lightning.selection.products import combination, gram, inner_products
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.select import SelectSettings

CALIBRATION_ROWS = 5000
PENALTY_STRENGTH = 3.0
PENALTY_GRID = (10, 3, 1, 0.3, 0.1, 0.03, 0.01)
"""The multiples of the default penalty that cross-validation tries."""
FOLDS = 5
FACTOR_RATIO = 4
"""A common factor has this many times the median eigenvalue."""
FORMED_CELLS = 2**18
"""Tall data up to this size are rotated once, and larger data never are."""


def default_bandwidth(rows: int) -> float:
    """In units of the spread. The bias of smoothing, of order h², then falls faster than a standard error."""
    return 3 / rows ** (1 / 3)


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


class RidgeSolution(NamedTuple):
    """What Newton's method reports."""

    minima: list[Minimum]
    """For each quantile, with its `converged` and `history`."""
    factors: Tensor
    """The common factors (n, r) of wide data, which the solver finds on its way."""

    @property
    def converged(self) -> bool:
        return all(minimum.converged for minimum in self.minima)


class QuantileRidge(DoubleModule):
    """Minimises mean ℓ(y − b − xᵀβ) + λ‖β‖² at each quantile, with a free intercept b.

    The loss sees x with unit variance and y over its robust spread, so `penalty` (λ) and `bandwidth` have no units.
    `forward`, `coef` and `intercept` are in the data's own units. There are two ways to fit the same objective:

        QuantileRidge(x.shape[1]).solve(x, y)                                  # Newton's method, to convergence
        Trainer(max_epochs=200).fit(QuantileRidge(x.shape[1]), loader)         # Adam, on batches of (x, y)

    The first `n_covariates` columns are not penalised. With `standardise=False`, x must be centred already, and is
    neither rescaled nor copied. `seed` assigns the folds for `penalty="cv"`.
    """

    learns_from_rows = True
    """Tells a DiversifiedFactorDataModule to serve batches of rows: the covariates and the candidates, and y."""
    quantiles: Tensor
    penalties: Tensor
    bandwidth: Tensor
    x_centre: Tensor
    x_scale: Tensor
    y_centre: Tensor
    y_scale: Tensor

    def __init__(
        self,
        n_features: int,
        quantile: float | Sequence[float] = SelectSettings.quantile,
        penalty: float | Literal["auto", "cv"] = SelectSettings.penalty,
        bandwidth: float | Literal["auto"] = SelectSettings.bandwidth,
        kernel: str = SelectSettings.kernel,
        n_covariates: int = 0,
        standardise: bool = True,
        learning_rate: float = 0.1,
        seed: int = SelectSettings.seed,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(frame=inspect.currentframe())  # without it, a cycle keeps the caller's data alive
        shared = ("quantile", "penalty", "bandwidth", "kernel", "seed")
        settings = SelectSettings(**{name: self.hparams[name] for name in shared})
        quantiles = torch.tensor(settings.quantiles, dtype=torch.float64)
        self.weight = nn.Parameter(quantiles.new_zeros(n_features, len(quantiles)))
        self.bias = nn.Parameter(torch.zeros_like(quantiles))
        self.register_buffer("quantiles", quantiles)
        self.register_buffer("penalties", torch.zeros_like(quantiles))
        self.register_buffer("bandwidth", quantiles.new_zeros(()))  # zero until the module has seen data
        self.register_buffer("x_centre", quantiles.new_zeros(n_features))
        self.register_buffer("x_scale", quantiles.new_ones(n_features))
        self.register_buffer("y_centre", quantiles.new_zeros(()))
        self.register_buffer("y_scale", quantiles.new_ones(()))

    @property
    def coef(self) -> Tensor:
        """Slopes (p, quantiles) in units of y per unit of x."""
        return self.weight.detach() * self.y_scale / self.x_scale[:, None]

    @property
    def intercept(self) -> Tensor:
        """Intercepts (quantiles,) in units of y."""
        return self.y_centre + self.y_scale * self.bias.detach() - self.x_centre @ self.coef

    def forward(self, x: Tensor) -> Tensor:
        """Fitted quantiles (n, quantiles) of y given x (n, p)."""
        return self.y_centre + self.y_scale * (self._standardised(x) @ self.weight + self.bias)

    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        """The penalised loss on x (n, p) and y (n,), summed over the quantiles."""
        residual = (y.reshape(-1, 1) - self(x)) / self.y_scale
        loss = smoothed_check_loss(residual, self.quantiles, self.bandwidth, self.hparams["kernel"])
        return (loss.mean(0) + self.penalties * self.weight[self.hparams["n_covariates"] :].square().sum(0)).sum()

    @torch.no_grad()
    def solve(self, x: Tensor, y: Tensor) -> RidgeSolution:
        """Fit to x (n, p) and y (n,) by Newton's method. The result says whether it `converged`."""
        problem = self._calibrate(x, y)
        minima = [problem.solve(*pair) for pair in zip(self.quantiles.tolist(), self.penalties.tolist(), strict=True)]
        points = torch.stack([minimum.point for minimum in minima], dim=1)
        self.bias.copy_(points[0])
        self.weight.copy_(problem.slopes(points))
        return RidgeSolution(minima, problem.factors())

    def on_train_start(self) -> None:
        """Take the scales, the bandwidth and the penalty from the first batches, unless they are known already."""
        if self.bandwidth > 0:
            return
        batches, rows = [], 0
        for x, y in self.trainer.train_dataloader or ():
            batches.append((x, y))
            if (rows := rows + len(x)) >= CALIBRATION_ROWS:
                break
        x, y = (torch.cat(part) for part in zip(*batches, strict=True))
        self._calibrate(x, y)

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        loss = self.objective(*batch)
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: Sequence[Tensor]) -> None:
        if not self.trainer.sanity_checking:  # that check runs before the scales are known
            self.log("val/loss", self.objective(*batch))

    def predict_step(self, batch: Sequence[Tensor] | Tensor) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def configure_optimizers(self) -> Any:
        """Adam, with a step that suits the size of one slope and falls to zero by the end of training."""
        rate = self.hparams["learning_rate"]
        groups = [{"params": [self.bias]}, {"params": [self.weight], "lr": rate / math.sqrt(len(self.weight))}]
        optimizer = torch.optim.Adam(groups, rate)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(steps if 0 < steps < math.inf else 10**9))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _standardised(self, x: Tensor) -> Tensor:
        x = x.to(self.weight)
        return (x - self.x_centre) / self.x_scale if self.hparams["standardise"] else x

    def _calibrate(self, x: Tensor, y: Tensor) -> RidgeProblem:
        """Set every buffer from the data, and return the problem in standard units."""
        x, y = x.to(self.weight if self.hparams["standardise"] else self.weight.device), y.to(self.weight).reshape(-1)
        if x.shape != (len(y), len(self.weight)):
            raise InputError(f"x has shape {tuple(x.shape)}, but y and n_features call for {len(y), len(self.weight)}.")
        require((x.sum() + y.sum()).isfinite(), "x and y must hold no gaps or infinite values.")
        require(y.max() > y.min(), "y is constant, so there is nothing to fit.")
        if self.hparams["standardise"]:
            self.x_centre.copy_(x.mean(0))
            self.x_scale.copy_(x.std(0, correction=0).where(x.amax(0) > x.amin(0), math.inf))
        self.y_centre.copy_(y.median())
        self.y_scale.copy_(robust_spread(y))
        penalty, bandwidth = self.hparams["penalty"], self.hparams["bandwidth"]
        self.bandwidth.fill_(default_bandwidth(len(y)) if bandwidth == "auto" else bandwidth)
        problem = RidgeProblem(
            self._standardised(x) if self.hparams["standardise"] else x,
            ((y - self.y_centre) / self.y_scale).double(),
            self.hparams["n_covariates"],
            float(self.bandwidth),
            self.hparams["kernel"],
        )
        for index, quantile in enumerate(self.quantiles.tolist()):
            if penalty == "cv":
                self.penalties[index] = problem.cross_validated_penalty(quantile, self.hparams["seed"])
            else:
                self.penalties[index] = problem.default_penalty(quantile) if penalty == "auto" else penalty
        return problem
