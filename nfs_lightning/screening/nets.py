"""RegressionNet and ScoreNet: the paper's two networks, for many variables at once."""

from functools import partial
from typing import Any, ClassVar, Self

import pytorch_lightning as pl
import torch
from torch import Tensor
from torchmetrics import MeanMetric

from nfs_lightning.runtime.blocks import Block, on_device
from nfs_lightning.screening.conditioning import Conditioning, condition
from nfs_lightning.screening.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.gram import moments
from nfs_lightning.screening.heads import ALL, DeepHead, Fit, Rows, SolvedHead
from nfs_lightning.screening.plan import TrainingPlan
from nfs_lightning.screening.variables import Variables
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import NetworkSettings

BATCH_ROWS, CHECKED_ROWS = 128, 1024
LEARNING_RATE, WEIGHT_DECAY = 1e-2, 0.15


class VariableNet(pl.LightningModule):
    """A head per variable, on a shared conditioning. The loss is a sum over variables, so each trains as if alone.

    Under a user's Trainer, a batch is a block from a DiversifiedFactorDataModule, and the conditioning is fitted from
    that module unless one is given. `fit_block` is the direct route: it solves solved heads, and trains deep ones.
    The keyword settings are those of NetworkSettings.
    """

    loss_name: ClassVar[str]
    head: SolvedHead | DeepHead

    def __init__(self, conditioning: Conditioning | None = None, **settings: Any) -> None:
        super().__init__()
        self.settings = NetworkSettings.from_keywords(settings)
        require(self.settings.bandwidth != "cv", "A network needs a number for its bandwidth.")
        self.save_hyperparameters(settings)
        self.bandwidth, self.given = float(self.settings.bandwidth), conditioning
        self.mean_loss = MeanMetric(sync_on_compute=False, nan_strategy="disable")
        self.history: list[tuple[int, float]] = []
        """The step and the mean held-out loss, while the latest block of deep heads trained."""

    def row_losses(self, variables: Variables, response: Tensor, members: Tensor | None, rows: Rows) -> Tensor:
        """Each variable's loss on each of `rows`, (B, rows)."""
        raise NotImplementedError

    def moments(self, variables: Variables, response: Tensor) -> Tensor:
        """The right-hand side (B, k) of the normal equations for a solved head."""
        raise NotImplementedError

    @property
    def steps(self) -> int:
        raise NotImplementedError

    @property
    def conditioning(self) -> Conditioning:
        require(self.given, "Fit this network with a DiversifiedFactorDataModule, or give it a conditioning.")
        assert self.given is not None
        return self.given

    def losses(self, variables: Variables, response: Tensor, members: Tensor | None, rows: Rows = ALL) -> Tensor:
        """Each variable's mean loss over its observed `rows`, plus its head's penalty: (B,)."""
        losses, penalty = self.row_losses(variables, response, members, rows), self.head.penalty(variables, members)
        if variables.observed is None:
            return losses.mean(1) + penalty
        observed = variables.observed[:, rows]
        return (losses * observed).sum(1) / observed.sum(1).clamp(min=1) + penalty

    def fit_block(self, variables: Variables, response: Tensor | None = None) -> Self:
        """Replace the heads with fitted ones for `variables`, on the residual or on another `response` (B, n)."""
        self.given = variables.conditioning
        response = self.conditioning.residual if response is None else response
        self._allocate(len(variables))
        if isinstance(self.head, SolvedHead):
            self.head.solve(variables, self.moments(variables, response))
            return self
        rows, stopping = self.conditioning.order, self.settings.early_stopping
        checked = rows[: min(CHECKED_ROWS, len(rows) // 5)]
        losses = partial(self.losses, variables, response, None)
        decay = WEIGHT_DECAY / len(rows) ** 0.5 if stopping else 0
        plan = TrainingPlan(
            self.head.networks, lambda rows: losses(rows).sum(), partial(losses, checked), LEARNING_RATE, decay
        )
        plan.fit(rows[len(checked) :] if stopping else rows, BATCH_ROWS, self.steps, keep_best=stopping)
        self.history = plan.history
        return self

    @torch.no_grad()
    def forward(self, variables: Variables, members: Tensor | None = None) -> Fit:
        """The heads on all rows, projected off P, and their smoothed derivatives."""
        values = self.head.values(variables, members)
        if isinstance(self.head, DeepHead):
            values = variables.masked(values) if self.conditioning.raw else variables.project_(values[:, None])[:, 0]
        return Fit(values, self.head.slopes(variables, members, self.bandwidth))

    def _allocate(self, count: int) -> None:
        deep = self.settings.head == "deep"
        self.head = DeepHead(count, self.conditioning, self.settings) if deep else SolvedHead(count, self.conditioning)
        self.head.to(self.conditioning.residual.device)

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        require(isinstance(data, DiversifiedFactorDataModule), "Pass a DiversifiedFactorDataModule as datamodule.")
        require(self.trainer.world_size == 1, "Variables are independent: use nfs.screen(devices=...), not DDP.")
        if self.given is None:
            self.given = condition(data.design, seed=self.settings.seed)
        self.given = on_device(self.given, self.trainer.strategy.root_device)
        if not hasattr(self, "head"):
            self._allocate(data.candidates.shape[1])

    def prepare(self, block: Block) -> tuple[Variables, Tensor]:
        """A block's variables, and the places of their heads."""
        return Variables(block, self.conditioning), torch.as_tensor(block.positions, device=self.device)

    def training_step(self, block: Block) -> Tensor:
        variables, members = self.prepare(block)
        losses = self.losses(variables, self.conditioning.residual, members)
        self.mean_loss(losses.detach())
        self.log(self.loss_name, self.mean_loss, on_step=False, on_epoch=True, batch_size=len(variables))
        return losses.sum()

    def predict_step(self, block: Block) -> Fit:
        return self(*self.prepare(block))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.head.parameters(), LEARNING_RATE, fused=True)


class RegressionNet(VariableNet):
    """gⱼ(f, x) = m(f) + headⱼ(f, x), under the square loss (7). The trunk m is in the conditioning, as its residual."""

    loss_name = "square_loss"

    @property
    def steps(self) -> int:
        return self.settings.steps

    def row_losses(self, variables: Variables, response: Tensor, members: Tensor | None, rows: Rows) -> Tensor:
        return (response[..., rows] - self.head.values(variables, members, rows)).square()

    def moments(self, variables: Variables, response: Tensor) -> Tensor:
        return moments(variables.features, response)


class ScoreNet(VariableNet):
    """αⱼ(f, x), the Riesz representer of the mean smoothed derivative, under the null loss (12). It never sees y."""

    loss_name = "null_loss"

    @property
    def steps(self) -> int:
        return self.settings.score_steps

    def row_losses(self, variables: Variables, response: Tensor, members: Tensor | None, rows: Rows) -> Tensor:
        slopes = self.head.slopes(variables, members, self.bandwidth, rows) * variables.interior(self.bandwidth, rows)
        return self.head.values(variables, members, rows).square() - 2 * slopes

    def moments(self, variables: Variables, response: Tensor) -> Tensor:
        return variables.slope_sums(self.bandwidth)
