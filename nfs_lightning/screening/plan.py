"""How a batch of small networks is trained: minibatches of rows, with early stopping for each network by itself."""

from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from nfs_lightning.runtime.quiet_trainer import train
from nfs_lightning.screening.networks import BatchedMLP

CHECK_EVERY = 10


class TrainingPlan(pl.LightningModule):
    """Adam on `loss(rows)`, at a learning rate that falls to zero, keeping the weights that did best on `check()`.

    `check` gives a held-out loss for each network, or one for them all. A Lightning batch is the several minibatches
    between two checks: a Trainer step costs more than one of these small updates.
    """

    def __init__(
        self,
        networks: BatchedMLP,
        loss: Callable[[Tensor], Tensor],
        check: Callable[[], Tensor],
        learning_rate: float,
        weight_decay: float,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.networks, self.loss, self.check = networks, loss, check
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.best_weights = [parameter.detach().clone() for parameter in networks.parameters()]
        self.best_losses = torch.full_like(self.best_weights[0][:, 0, 0], torch.inf)
        self.history: list[tuple[int, float]] = []
        """The step, and the mean held-out loss."""

    def fit(self, rows: Tensor, batch_rows: int, steps: int, keep_best: bool = True) -> None:
        """Train for `steps` minibatches that go round and round the already shuffled `rows`."""
        self.steps, self.done, size = steps, 0, min(batch_rows, len(rows))
        minibatches = rows[torch.arange(steps * size, device=rows.device) % len(rows)].view(steps, size)
        self.remember_best()
        train(self, minibatches.split(CHECK_EVERY), rows.device)
        if keep_best:
            for parameter, best in zip(self.networks.parameters(), self.best_weights, strict=True):
                parameter.data = best

    def training_step(self, minibatches: Tensor) -> None:
        optimizer = self.trainer.optimizers[0]
        for rows in minibatches:
            for group in optimizer.param_groups:
                group["lr"] = self.learning_rate * (1 - self.done / self.steps)
            self.loss(rows).backward()
            optimizer.step()
            optimizer.zero_grad()
            self.done += 1
        self.remember_best()

    @torch.no_grad()
    def remember_best(self) -> None:
        losses = self.check()
        self.history.append((self.done, float(losses.mean())))
        better = losses < self.best_losses
        self.best_losses = torch.where(better, losses, self.best_losses)
        for best, parameter in zip(self.best_weights, self.networks.parameters(), strict=True):
            torch.where(better[:, None, None], parameter, best, out=best)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        weights, biases = self.networks.weights, self.networks.biases
        groups: list[dict[str, Any]] = [{"params": weights, "weight_decay": self.weight_decay}, {"params": biases}]
        return torch.optim.Adam(groups, self.learning_rate, fused=True)
