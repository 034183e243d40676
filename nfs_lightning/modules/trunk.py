"""The trunk m(f): the effect of the factors and covariates on the response, fitted once for all variables."""

from collections.abc import Callable

import pytorch_lightning as pl
import torch
from torch import Tensor

from nfs_lightning.modules.networks import BatchedMLP, BestWeights, minibatches
from nfs_lightning.modules.training import train

FOLDS, WIDTH, DEPTH = 5, 32, 2
BATCH_ROWS, CHECKED_ROWS, CHECK_EVERY = 256, 4096, 10
LEARNING_RATE, WEIGHT_DECAY = 4e-2, 0.25


class Trunk(pl.LightningModule):
    """Cross-fitted copies of one deep ReLU network, stopped together on their out-of-fold loss.

    `inputs` is (c, n), `target` (n,), and `units` (n,) numbers the rows or their clusters at random.
    A batch is a tensor of row numbers. In float64, training does not magnify rounding into different p-values.
    """

    inputs: Tensor
    target: Tensor
    folds: Tensor
    shuffled: Tensor

    def __init__(self, inputs: Tensor, target: Tensor, units: Tensor, loss: Callable[[Tensor], Tensor], seed: int):
        super().__init__()
        self.register_buffer("inputs", inputs)
        self.register_buffer("target", target)
        self.register_buffer("folds", units % FOLDS)
        self.register_buffer("shuffled", units.argsort(stable=True))
        self.networks, self.loss = BatchedMLP(FOLDS, len(inputs), WIDTH, DEPTH, seed).to(inputs), loss
        self.history: list[tuple[int, float, float]] = []
        """The step, the training loss and the out-of-fold loss."""

    def fit(self, steps: int) -> None:
        self.steps = steps
        train(self, minibatches(self.shuffled, BATCH_ROWS, steps), self.inputs.device)

    def forward(self, rows: Tensor | slice = slice(None), hidden: bool = False) -> Tensor:
        """Every copy's predictions (K, rows), or with `hidden` its last hidden units (K, width, rows)."""
        return self.networks(self.inputs[:, rows].expand(FOLDS, -1, -1), hidden=hidden)

    @torch.no_grad()
    def out_of_fold(self) -> Tensor:
        """Each row's prediction (n,) by the copy that never saw it."""
        return self().gather(0, self.folds[None])[0]

    def mean_losses(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The mean loss on `rows` of the copies that train on them, and of those that do not."""
        losses = self.loss(self.target[rows] - self(rows))
        held_out = losses.gather(0, self.folds[None, rows]).mean()
        return (FOLDS * losses.mean() - held_out) / (FOLDS - 1), held_out

    def training_step(self, rows: Tensor, step: int) -> Tensor:
        if step % CHECK_EVERY == 0:
            self.check(step)
        return self.mean_losses(rows)[0].log()  # so that weight decay eases as the noise turns out smaller

    @torch.no_grad()
    def check(self, step: int) -> None:
        trained, held_out = self.mean_losses(self.shuffled[:CHECKED_ROWS])
        self.best.update(held_out)
        self.history.append((step, float(trained), float(held_out)))

    def on_train_start(self) -> None:
        self.best = BestWeights(self.networks)

    def on_train_end(self) -> None:
        self.check(self.global_step)
        self.best.restore()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            group["lr"] = LEARNING_RATE * (1 - self.global_step / self.steps)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        decay = WEIGHT_DECAY / len(self.target) ** 0.5
        groups = [{"params": self.networks.weights, "weight_decay": decay}, {"params": self.networks.biases}]
        return torch.optim.Adam(groups, LEARNING_RATE, fused=True)
