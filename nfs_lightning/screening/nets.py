"""RegressionNet and ScoreNet: the paper's two networks, for many variables at once."""

from functools import partial
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
from torch import Tensor
from torchmetrics import MeanMetric

from nfs_lightning.runtime.blocks import on_device
from nfs_lightning.screening.conditioning import Conditioning, condition
from nfs_lightning.screening.datamodule import Batch, DiversifiedFactorDataModule
from nfs_lightning.screening.families import Mean
from nfs_lightning.screening.features import Features
from nfs_lightning.screening.gram import moments
from nfs_lightning.screening.heads import ALL, HEADS, LEARNING_RATE, Fit, Head, Objective, Rows, slope_sums
from nfs_lightning.screening.trunk import NeuralTrunk
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import NetworkSettings


class VariableNet(pl.LightningModule):
    """A head per variable, on a shared conditioning. The loss is a sum over variables, so each trains as if alone.

    Under a user's Trainer, a batch is a block from a DiversifiedFactorDataModule, and the conditioning is fitted from
    that module unless one is given. `fitted` is the direct route: it solves solved heads, and trains deep ones.
    The keyword settings are those of NetworkSettings.
    """

    loss_name: ClassVar[str]
    steps_setting: ClassVar[str]
    head: Head

    def __init__(self, conditioning: Conditioning | None = None, **settings: Any) -> None:
        super().__init__()
        self.settings = NetworkSettings.from_keywords(settings)
        require(self.settings.bandwidth != "cv", "A network needs a number for its bandwidth.")
        self.save_hyperparameters(settings)
        self.bandwidth, self.given = float(self.settings.bandwidth), conditioning
        self.mean_loss = MeanMetric(sync_on_compute=False, nan_strategy="disable")
        self.history: tuple[tuple[int, float], ...] = ()
        """The training curve of the heads that were fitted last."""

    def row_losses(
        self, head: Head, features: Features, response: Tensor, members: Tensor | None, rows: Rows
    ) -> Tensor:
        """Each variable's loss on each of `rows`, (B, rows)."""
        raise NotImplementedError

    def moments(self, features: Features, response: Tensor) -> Tensor:
        """The right-hand side (B, k) of the normal equations for a solved head."""
        raise NotImplementedError

    @property
    def conditioning(self) -> Conditioning:
        require(self.given, "Fit this network with a DiversifiedFactorDataModule, or give it a conditioning.")
        assert self.given is not None
        return self.given

    def losses(
        self, head: Head, features: Features, response: Tensor, members: Tensor | None, rows: Rows = ALL
    ) -> Tensor:
        """Each variable's mean loss over its observed `rows`, plus its head's penalty: (B,)."""
        losses, observed = self.row_losses(head, features, response, members, rows), features.variables.observed
        count = losses.shape[1] if observed is None else observed[:, rows].sum(1).clamp(min=1)
        return features.projector.masked(losses, rows).sum(1) / count + head.penalty(features, members)

    def fitted(self, features: Features, response: Tensor) -> Head:
        """New heads for `features`, fitted to their own response or to another (B, n)."""
        head = self._new_head(len(features), features.conditioning)
        losses, right = partial(self.losses, head, features, response, None), partial(self.moments, features, response)
        head.fit(features, Objective(losses, right, getattr(self.settings, self.steps_setting)))
        self.history = head.history
        return head

    def forward(self, features: Features, members: Tensor | None = None) -> Fit:
        return self.head(features, members)

    def _new_head(self, count: int, conditioning: Conditioning) -> Head:
        return HEADS[self.settings.head](count, conditioning, self.settings).to(conditioning.fitted.device)

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        require(isinstance(data, DiversifiedFactorDataModule), "Pass a DiversifiedFactorDataModule as datamodule.")
        require(self.trainer.world_size == 1, "Variables are independent: use nfs.screen(devices=...), not DDP.")
        if self.given is None:
            design, seed = data.design, self.settings.seed
            self.given = condition(design, Mean(design.response), NeuralTrunk(seed=seed), seed=seed)
        self.given = on_device(self.given, self.trainer.strategy.root_device)
        if not hasattr(self, "head"):
            self.head = self._new_head(data.candidates.shape[1], self.conditioning)

    def prepare(self, batch: Batch) -> tuple[Features, Tensor]:
        """A batch's features, and the places of their heads."""
        (positions, block), device = batch, self.conditioning.fitted.device
        return Features(on_device(block, device), self.conditioning), torch.as_tensor(positions, device=device)

    def training_step(self, batch: Batch) -> Tensor:
        features, members = self.prepare(batch)
        losses = self.losses(self.head, features, features.response, members)
        self.mean_loss(losses.detach())
        self.log(self.loss_name, self.mean_loss, on_step=False, on_epoch=True, batch_size=len(features))
        return losses.sum()

    def predict_step(self, batch: Batch) -> Fit:
        return self(*self.prepare(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.head.parameters(), LEARNING_RATE, fused=True)


class RegressionNet(VariableNet):
    """gⱼ(f, x) = m(f) + headⱼ(f, x), under the square loss (7). The trunk m is in the conditioning, as its residual."""

    loss_name, steps_setting = "square_loss", "steps"

    def row_losses(
        self, head: Head, features: Features, response: Tensor, members: Tensor | None, rows: Rows
    ) -> Tensor:
        return (response[..., rows] - head.values(features, members, rows)).square()

    def moments(self, features: Features, response: Tensor) -> Tensor:
        return features.moments if response is features.response else moments(features.values, response)


class ScoreNet(VariableNet):
    """αⱼ(f, x), the Riesz representer of the mean smoothed derivative, under the null loss (12).

    The response enters only through the weights of the rows.
    """

    loss_name, steps_setting = "null_loss", "score_steps"

    def row_losses(
        self, head: Head, features: Features, response: Tensor, members: Tensor | None, rows: Rows
    ) -> Tensor:
        slopes = head.slopes(features, members, rows) * features.interior(self.bandwidth, rows)
        return head.values(features, members, rows).square() - 2 * slopes

    def moments(self, features: Features, response: Tensor) -> Tensor:
        return slope_sums(features, self.bandwidth)
