"""RegressionNet and ScoreNet: the paper's two networks, for many variables at once."""

import math
from abc import abstractmethod
from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, distributed, nn

from nfs_lightning.runtime.blocks import ALL, Rows, at_rows, on_device
from nfs_lightning.runtime.checkpoint import State, plain
from nfs_lightning.runtime.quiet_trainer import QuietTrainer
from nfs_lightning.screening.basis.gram import moments
from nfs_lightning.screening.factors.datamodule import Batch, DiversifiedFactorDataModule
from nfs_lightning.screening.factors.given import Given
from nfs_lightning.screening.learning.ensemble_net import EnsembleNet, Lesson, Optimizer
from nfs_lightning.screening.learning.learners import Learners
from nfs_lightning.screening.learning.trunk_net import ONE_FAMILY
from nfs_lightning.screening.null import fit_schema
from nfs_lightning.screening.null.conditioning import Conditioning
from nfs_lightning.screening.null_model import null_models
from nfs_lightning.screening.paper.heads import HEADS, Fit, Head, SolvedHead
from nfs_lightning.screening.scores.features import Features
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import OWN, NetworkSettings, ScreenSettings

CHECKED_ROWS = 1024
LEARNING_RATE, WEIGHT_DECAY = 1e-2, 0.15
PATIENCE = 4
"""Inside `screen`, a head stops after this many epochs with no gain. Most variables have nothing to teach theirs."""


class VariableNet(EnsembleNet):
    """A head per variable, on a shared conditioning. The loss is a sum over variables, so each trains as if alone.

    Under a user's Trainer, a batch is a block from a DiversifiedFactorDataModule, and the conditioning is fitted from
    that module unless one is given. Several devices each train their own blocks. The keyword settings are those of
    NetworkSettings, and `trunk` and `head` take what they take in `screen`.
    """

    batch_rows = 128
    loss_name: ClassVar[str]
    steps_setting: ClassVar[str]

    def __init__(
        self,
        conditioning: Conditioning | None = None,
        *,
        learning_rate: float = LEARNING_RATE,
        optimizer: Optimizer | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(learning_rate, optimizer)
        self.learners = Learners.take_from(settings)
        require(settings.pop("trunk", OWN) == OWN, "trunk must be a network, a TrunkNet or predictions.")
        self.settings = NetworkSettings.from_keywords(settings)
        require(self.settings.bandwidth != "cv", "A network needs a number for its bandwidth.")
        require(self.learners.head or self.settings.head != OWN, "These heads are your own: give them again as head=.")
        self.keep_settings(asdict(self.settings) | {"learning_rate": learning_rate})
        self.bandwidth, self.keeps_best = float(self.settings.bandwidth), self.settings.early_stopping
        self.given, self.heads = conditioning, nn.ModuleList()
        """A Head for each block."""
        self.untouched = 0
        """How many rows, the last in the conditioning's order, are neither trained nor validated on."""
        self._lesson: Lesson | None = None

    @abstractmethod
    def row_losses(self, head: Head, features: Features, response: Tensor, rows: Rows) -> Tensor:
        """Each variable's loss on each of `rows`, (B, rows)."""

    @abstractmethod
    def moments(self, head: SolvedHead, features: Features, response: Tensor) -> Tensor:
        """The right-hand side (B, k) of the normal equations for a solved head."""

    @property
    def conditioning(self) -> Conditioning:
        require(self.given, "Fit this network with a DiversifiedFactorDataModule, or give it a conditioning.")
        assert self.given is not None
        if self.given.fitted.device != self.device:
            self.given = on_device(self.given, self.device)
        return self.given

    def losses(self, head: Head, features: Features, response: Tensor, rows: Rows = ALL) -> Tensor:
        """Each variable's mean loss over its observed `rows`, plus its head's penalty: (B,)."""
        losses, observed = self.row_losses(head, features, response, rows), features.variables.observed
        count = losses.shape[1] if observed is None else at_rows(observed, rows).sum(1).clamp(min=1)
        return features.projector.masked(losses, rows).sum(1) / count + head.penalty(features)

    def fitted(self, features: Features, response: Tensor, trainer: QuietTrainer | None = None) -> Head:
        """New heads for `features`, fitted to their own response or to another (B, n): solved, or else trained."""
        head, device = self._new_head(len(features), features.conditioning), response.device
        if isinstance(head, SolvedHead):
            return head.solve(features, self.moments(head, features, response))
        self.given, self.history = features.conditioning, []
        self.heads, self._lesson = nn.ModuleList([head]), self._lesson_of(head, features, response)
        try:
            steps = getattr(self.settings, self.steps_setting)
            self.to(device).train_alone(trainer or QuietTrainer(), device, steps, self.settings.seed, PATIENCE)
        finally:
            self.heads, self._lesson = nn.ModuleList(), None
        return head.eval()

    def forward(self, batch: Batch) -> Fit:
        head, features = self.prepare(batch)
        return head(features)

    def prepare(self, batch: Batch) -> tuple[Head, Features]:
        positions, block = batch
        head = self.heads[int(positions[0]) // self.counts[0]]
        assert isinstance(head, Head)
        return head, Features(on_device(block, self.device), self.conditioning)

    def lesson(self, batch: Batch) -> Lesson:
        if self._lesson is not None:
            return self._lesson
        head, features = self.prepare(batch)
        return self._lesson_of(head, features, features.response)

    def predict_step(self, batch: Batch) -> Fit:
        return self(batch)

    @property
    def counts(self) -> list[int]:
        """The variables in each block."""
        return [len(next(head.parameters())) for head in self.heads]

    @property
    def curves(self) -> dict[str, str]:
        return {"val/loss": f"heads/{self.loss_name}"}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self._lesson is not None:
            return
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        require(isinstance(data, DiversifiedFactorDataModule), "Pass a DiversifiedFactorDataModule as datamodule.")
        if self.given is None:
            require(not data.design.classes, ONE_FAMILY)
            settings = ScreenSettings(seed=self.settings.seed, serial=data.serial)
            (self.given,) = null_models(data, Given(), settings, self.learners)
        if not self.heads:
            d, size = data.candidates.shape[1], data.block_size
            if size == "auto":
                there = on_device(self.given, self.to(self.trainer.strategy.root_device).device)
                size = HEADS[self.settings.head].block_size(there, self.settings)
            size = self.trainer.strategy.broadcast(min(size, math.ceil(d / self.trainer.world_size)))
            self.untouched = self.conditioning.last_rows(data.held_out)
            self._build(np.diff(np.r_[:d:size, d]).tolist())
        self.adopt(data)

    def adopt(self, data: DiversifiedFactorDataModule) -> None:
        """Check that `data` are those that the heads were made for, and have it serve their blocks."""
        require(self.heads, "This network has no heads yet: fit it with a Trainer.")
        is_alike = torch.equal(self.conditioning.design.response.cpu(), data.design.response.cpu())
        require(is_alike and sum(self.counts) == data.candidates.shape[1], "This network was made for other data.")
        data.block_size = self.counts[0]

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        self._share_heads()

    def on_train_end(self) -> None:
        super().on_train_end()
        self._share_heads()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.weight_decay = WEIGHT_DECAY / len(self.conditioning.order) ** 0.5 if self.keeps_best else 0
        return super().configure_optimizers()

    def get_extra_state(self) -> State:
        if self.given is None:
            return {}
        fit = {"design": fit_schema.design_state(self.given.design), "fit": fit_schema.conditioning_state(self.given)}
        return plain(fit | {"counts": self.counts, "untouched": self.untouched})

    def set_extra_state(self, state: State) -> None:
        if state:
            state = on_device(state, self.device)
            self.given = fit_schema.restore_conditioning(state["fit"], fit_schema.restore_design(state["design"]))
            self.untouched = state["untouched"]
            if self.counts != state["counts"]:
                self._build(state["counts"])

    def _build(self, counts: list[int]) -> None:
        self.heads = nn.ModuleList(self._new_head(count, self.conditioning) for count in counts)

    def _new_head(self, count: int, conditioning: Conditioning) -> Head:
        return HEADS[self.settings.head](count, conditioning, self.settings, self.learners.head)

    def _lesson_of(self, head: Head, features: Features, response: Tensor) -> Lesson:
        """A fifth of the rows validate. Where the best weights are not kept, they are trained on too."""
        order, losses = features.conditioning.order, partial(self.losses, head, features, response)
        rows = order[: len(order) - self.untouched]
        checked = rows[: min(CHECKED_ROWS, len(rows) // 5)]
        return Lesson(head, rows[len(checked) :] if self.keeps_best else rows, losses, partial(losses, checked))

    def _share_heads(self) -> None:
        """The blocks are dealt out in turn. Every process takes each block's heads from the one that had it."""
        size = self.trainer.world_size
        for place, head in enumerate(self.heads if size > 1 else ()):
            for tensor in head.state_dict().values():
                distributed.broadcast(tensor, place % size)


class RegressionNet(VariableNet):
    """gⱼ(f, x) = m(f) + headⱼ(f, x), under the square loss (7). The trunk m is in the conditioning, as its residual."""

    loss_name, steps_setting = "square_loss", "steps"

    def row_losses(self, head: Head, features: Features, response: Tensor, rows: Rows) -> Tensor:
        return (at_rows(response, rows) - head.values(features, rows)).square()

    def moments(self, head: SolvedHead, features: Features, response: Tensor) -> Tensor:
        return features.moments if response is features.response else moments(features.values, response)


class ScoreNet(VariableNet):
    """αⱼ(f, x), the Riesz representer of the mean smoothed derivative, under the null loss (12).

    The response enters only through the weights of the rows.
    """

    loss_name, steps_setting = "null_loss", "score_steps"

    def row_losses(self, head: Head, features: Features, response: Tensor, rows: Rows) -> Tensor:
        values, slopes = head.sampled(features, rows)
        return values.square() - 2 * slopes * features.interior(self.bandwidth, rows)

    def moments(self, head: SolvedHead, features: Features, response: Tensor) -> Tensor:
        return head.shared(features).slopes.sums
