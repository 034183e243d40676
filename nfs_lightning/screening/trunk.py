"""The trunk m(f): the effect of the factors and covariates on the response, fitted once for all variables."""

from collections.abc import Callable

import torch
from torch import Tensor

from nfs_lightning.screening.networks import BatchedMLP
from nfs_lightning.screening.plan import TrainingPlan

FOLDS, WIDTH, DEPTH = 5, 32, 2
BATCH_ROWS, CHECKED_ROWS = 256, 4096
LEARNING_RATE, WEIGHT_DECAY = 4e-2, 0.25


class Trunk:
    """Cross-fitted copies of one deep ReLU network, stopped together on their out-of-fold `loss`.

    `inputs` is (c, n), `target` (n,), and `units` (n,) numbers the rows or their clusters at random. Training magnifies
    rounding, so it runs in float64, on data rounded to float32 to wipe out the traces of their units and order.
    """

    def __init__(
        self, inputs: Tensor, target: Tensor, units: Tensor, loss: Callable[[Tensor], Tensor], seed: int
    ) -> None:
        self.inputs, self.target, self.loss = inputs.float().double(), target.float().double(), loss
        self.folds, self.shuffled = units % FOLDS, units.argsort(stable=True)
        self.networks = BatchedMLP(FOLDS, len(inputs), WIDTH, DEPTH, seed).to(inputs)

    def fit(self, steps: int) -> list[tuple[int, float, float]]:
        """Train, and return the step, the training loss and the out-of-fold loss at each check.

        The objective is the log of the loss, so that weight decay eases as the noise turns out to be small.
        """
        trained: list[float] = []

        def check() -> Tensor:
            seen, unseen = self.mean_losses(self.shuffled[:CHECKED_ROWS])
            trained.append(float(seen))
            return unseen

        decay = WEIGHT_DECAY / len(self.target) ** 0.5
        plan = TrainingPlan(self.networks, lambda rows: self.mean_losses(rows)[0].log(), check, LEARNING_RATE, decay)
        plan.fit(self.shuffled, BATCH_ROWS, steps)
        return [(step, seen, unseen) for seen, (step, unseen) in zip(trained, plan.history, strict=True)]

    def mean_losses(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The mean loss on `rows` of the copies that train on them, and of those that do not."""
        losses = self.loss(self.target[rows] - self.networks(self.inputs[:, rows].expand(FOLDS, -1, -1)))
        unseen = losses.gather(0, self.folds[None, rows]).mean()
        return (FOLDS * losses.mean() - unseen) / (FOLDS - 1), unseen

    @torch.no_grad()
    def out_of_fold(self) -> Tensor:
        """Each row's prediction (n,) by the copy that never saw it."""
        return self.networks(self.inputs.expand(FOLDS, -1, -1)).gather(0, self.folds[None])[0]

    @torch.no_grad()
    def hidden_units(self) -> Tensor:
        """The last hidden layer of every copy, (n, FOLDS · WIDTH)."""
        return self.networks(self.inputs.expand(FOLDS, -1, -1), hidden=True).flatten(0, 1).T
