"""Many small networks held as one set of batched tensors, and how they are trained."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from nfs_lightning.runtime.quiet_trainer import train

CHECK_EVERY = 10


class BatchedMLP(nn.Module):
    """`count` independent networks of the form (5), from inputs (count, c, rows) to outputs (count, rows).

    They start at zero, since their output layers do. With `twins`, they also share their starting weights, so that a
    network's fit does not depend on its place in the batch.
    """

    def __init__(
        self,
        count: int,
        inputs: int,
        width: int,
        depth: int,
        seed: int,
        twins: bool = False,
        activation: Callable[[Tensor], Tensor] = torch.relu_,
    ) -> None:
        super().__init__()
        self.activation = activation
        generator = torch.Generator().manual_seed(seed)

        def uniform(fan_out: int, fan_in: int, bound: float) -> Tensor:
            draws = torch.rand(1 if twins else count, fan_out, fan_in, generator=generator)
            return (bound * (2 * draws - 1)).expand(count, -1, -1).clone()

        sizes = list(pairwise([inputs] + [width] * depth))
        weights = [uniform(fan_out, fan_in, (3 / fan_in) ** 0.5) for fan_in, fan_out in sizes]
        biases = [uniform(fan_out, 1, fan_in**-0.5) for fan_in, fan_out in sizes]
        self.weights = nn.ParameterList([*weights, torch.zeros(count, 1, width)])
        self.biases = nn.ParameterList([*biases, torch.zeros(count, 1, 1)])

    def forward(self, inputs: Tensor, members: Tensor | None = None) -> Tensor:
        """The outputs of all networks or of `members`."""
        layers = [
            (weight, bias) if members is None else (weight[members], bias[members])
            for weight, bias in zip(self.weights, self.biases, strict=True)
        ]
        for weight, bias in layers[:-1]:
            inputs = self.activation(torch.baddbmm(bias, weight, inputs))
        weight, bias = layers[-1]
        return torch.baddbmm(bias, weight, inputs)[:, 0]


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
