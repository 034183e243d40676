"""The one training loop, for the trunk and the heads, inside `screen` and under a user's Trainer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor, nn

from nfs_lightning.runtime.double_module import DoubleModule
from nfs_lightning.runtime.quiet_trainer import QuietTrainer, seeded
from nfs_lightning.screening.learning.ensembles import Ensemble
from nfs_lightning.screening.null.trunk import Point
from nfs_lightning.settings.declaration import require

STEPS_PER_EPOCH = 10
"""A Lightning batch is this many minibatches, since a Trainer's step costs more than one of these small updates."""
Optimizer = Callable[..., torch.optim.Optimizer]
"""Such as torch.optim.AdamW: it is called with groups of parameters, and `lr`."""


class Lesson(NamedTuple):
    """What some networks learn from a batch."""

    networks: nn.Module
    rows: Tensor
    """The shuffled rows to train on."""
    losses: Callable[[Tensor], Tensor]
    """On some of those rows: one for each network, or one for them all."""
    held_out_losses: Callable[[], Tensor]


class EnsembleNet(DoubleModule, ABC):
    """Trains independent networks side by side, at a learning rate that falls to zero by the Trainer's last epoch.

    It logs `train/loss` and `val/loss`. With `keeps_best`, each network ends on the weights that validated best.
    """

    batch_rows: int
    keeps_best = True
    weight_decay = 0.0

    def __init__(self, learning_rate: float, optimizer: Optimizer | None) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.learning_rate, self.optimizer = learning_rate, optimizer
        self.history: list[Point] = []
        self._steps, self._patience = math.inf, math.inf
        self._best: dict[nn.Module, BestWeights] = {}

    @abstractmethod
    def lesson(self, batch: Any) -> Lesson: ...

    @property
    @abstractmethod
    def curves(self) -> dict[str, str]:
        """For each logged loss that goes into `history`, its name there."""

    def objective(self, losses: Tensor) -> Tensor:
        return losses.sum()

    def train_alone(
        self, trainer: QuietTrainer, device: torch.device, steps: int, seed: int, patience: float = math.inf
    ) -> None:
        """Take `steps` on the module's one lesson. A network stops after `patience` epochs that bring it no gain."""
        self._steps, self._patience = steps, patience
        with seeded(seed, device):
            trainer.fit(self, range(1), math.ceil(steps / STEPS_PER_EPOCH), device)

    def setup(self, stage: str) -> None:
        precision = self.trainer.precision
        require(precision == "32-true", f"These networks set their own precision: drop precision={precision!r}.")

    def training_step(self, batch: Any) -> None:
        lesson, optimizer = self.lesson(batch), self.optimizers()
        assert not isinstance(optimizer, list)
        if self.keeps_best and lesson.networks not in self._best:
            self._best[lesson.networks] = BestWeights(lesson, self._patience)
        size, last, losses = min(self.batch_rows, len(lesson.rows)), self._last_step, []
        steps = range(self.current_epoch * STEPS_PER_EPOCH, self._steps_done)
        places = torch.arange(steps.start * size, steps.stop * size, device=lesson.rows.device) % len(lesson.rows)
        for step, rows in zip(steps, lesson.rows[places].view(-1, size), strict=True):
            for group in optimizer.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * (1 - step / last)
            losses.append(lesson.losses(rows))
            self.objective(losses[-1]).backward()  # manual_backward would share it with processes that hold others
            optimizer.step()
            optimizer.zero_grad()
        self._log("train/loss", torch.stack(losses).detach().mean(0))

    def validation_step(self, batch: Any) -> None:
        lesson = self.lesson(batch)
        losses = lesson.held_out_losses()
        if self.trainer.state.fn == TrainerFn.FITTING and lesson.networks in self._best:
            losses = self._best[lesson.networks].update(losses)
        self._log("val/loss", losses)

    def latest_points(self) -> list[Point]:
        logged = self.trainer.callback_metrics
        return [(curve, self._steps_done, float(logged[name])) for name, curve in self.curves.items() if name in logged]

    def on_train_epoch_end(self) -> None:
        self.history += self.latest_points()

    def on_train_end(self) -> None:
        while self._best:
            self._best.popitem()[1].restore()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        weights = [parameter for name, parameter in self.named_parameters() if "bias" not in name]
        biases = [parameter for name, parameter in self.named_parameters() if "bias" in name]
        groups: list[dict[str, Any]] = [{"params": weights, "weight_decay": self.weight_decay}, {"params": biases}]
        if self.optimizer is None:
            return torch.optim.Adam(groups, self.learning_rate, fused=True)
        return self.optimizer(groups, lr=self.learning_rate)

    @property
    def _last_step(self) -> float:
        epochs = self.trainer.max_epochs
        return min(self._steps, epochs * STEPS_PER_EPOCH if epochs and epochs > 0 else math.inf)

    @property
    def _steps_done(self) -> int:
        """By the end of this epoch."""
        return int(min((self.current_epoch + 1) * STEPS_PER_EPOCH, self._last_step))

    def _log(self, name: str, losses: Tensor) -> None:
        is_shared = self.trainer.world_size > 1
        self.log(name, losses.mean(), on_step=False, on_epoch=True, batch_size=losses.numel(), sync_dist=is_shared)


class BestWeights:
    """For each network of a lesson, the weights that have validated best so far, the starting ones included."""

    def __init__(self, lesson: Lesson, patience: float) -> None:
        self.networks, self.patience = lesson.networks, patience
        with torch.no_grad():
            self.networks.eval()
            self.losses = self.latest = lesson.held_out_losses().view(-1)
            self.networks.train()
        self.weights = [tensor.clone() for tensor in self.networks.state_dict().values()]
        self.waits, self.has_validated = torch.zeros_like(self.losses), False

    def update(self, losses: Tensor) -> Tensor:
        """Take note of the latest losses, and return them with a stopped network's last one in its place."""
        self.latest = torch.where(self.waits < self.patience, losses, self.latest)
        better = self.latest < self.losses
        self.losses, self.waits = torch.where(better, self.latest, self.losses), (self.waits + 1) * ~better
        for best, tensor in zip(self.weights, self.networks.state_dict().values(), strict=True):
            torch.where(better.view(-1, *[1] * (best.ndim - 1)), tensor, best, out=best)
        self.has_validated = True
        if self.patience < math.inf:
            self._wake((self.waits < self.patience).nonzero()[:, 0])
        return self.latest

    def restore(self) -> None:
        self._wake(None)
        if self.has_validated:
            self.networks.load_state_dict(dict(zip(self.networks.state_dict(), self.weights, strict=True)))

    def _wake(self, places: Tensor | None) -> None:
        for module in self.networks.modules():
            if isinstance(module, Ensemble):
                module.awake = None if places is None or len(places) == len(self.waits) else places
