"""Ridge-penalised, convolution-smoothed quantile regression as a LightningModule."""

import inspect
import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from nfs_lightning.errors import InputError
from nfs_lightning.inference.check_loss import robust_spread, smoothed_check_loss
from nfs_lightning.runtime.double_module import DoubleModule
from nfs_lightning.selection.ridge_problem import RidgeProblem, RidgeSolution
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.select import SelectSettings

CALIBRATION_ROWS = 5000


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
        self._settings = SelectSettings(**{name: self.hparams[name] for name in shared})
        quantiles = torch.tensor(self._settings.quantiles, dtype=torch.float64)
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
        solution = self._calibrate(x, y).solution(self.quantiles.tolist(), self.penalties.tolist())
        self.bias.copy_(solution.intercepts)
        self.weight.copy_(solution.slopes)
        return solution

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
        self.bandwidth.fill_(self._settings.bandwidth_for(len(y)))
        problem = RidgeProblem(
            self._standardised(x) if self.hparams["standardise"] else x,
            ((y - self.y_centre) / self.y_scale).double(),
            self.hparams["n_covariates"],
            float(self.bandwidth),
            self.hparams["kernel"],
        )
        self.penalties.copy_(self.penalties.new_tensor(problem.penalties(self._settings)))
        return problem
