"""The method as it would usually be written: a Trainer run for each of a variable's two networks."""

import logging
import warnings

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from nfs_lightning import ScreenSettings

BATCH_ROWS, LEARNING_RATE, QUADRATURE_NODES = 128, 5e-3, 16


class Regression(pl.LightningModule):
    """As large as a deep head, and trained for as many steps."""

    steps = ScreenSettings.steps

    def __init__(self, inputs: int) -> None:
        super().__init__()
        sizes = [inputs] + [ScreenSettings.width] * ScreenSettings.depth
        hidden = [layer for size in sizes[:-1] for layer in (nn.Linear(size, sizes[-1]), nn.ReLU())]
        self.network = nn.Sequential(*hidden, nn.Linear(sizes[-1], 1), nn.Flatten(-2))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        inputs, response = batch
        return nn.functional.mse_loss(self.network(inputs), response)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), LEARNING_RATE)


class Score(Regression):
    """Minimises the null loss, with the smoothed derivative in the last input by quadrature."""

    steps = ScreenSettings.score_steps

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs)
        nodes, weights = torch.tensor(np.array(np.polynomial.legendre.leggauss(QUADRATURE_NODES))).float()
        self.shifts = ScreenSettings.bandwidth * nodes[:, None, None] * torch.eye(inputs)[-1]
        self.slopes = weights * 15 / 4 * nodes * (1 - nodes**2) / ScreenSettings.bandwidth  # the biweight kernel's

    def training_step(self, batch: list[Tensor]) -> Tensor:
        inputs, _ = batch
        derivative = self.slopes @ self.network(inputs + self.shifts)
        return (self.network(inputs).square() - 2 * derivative).mean()


def train_networks(x: np.ndarray, y: np.ndarray, factors: np.ndarray) -> None:
    """Train both networks for each column of `x`, and test nothing."""
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    for column in x.T:
        inputs = torch.tensor(np.column_stack([factors, column])).float()
        batches = DataLoader(TensorDataset(inputs, torch.tensor(y).float()), BATCH_ROWS, shuffle=True)
        for network in Regression(inputs.shape[1]), Score(inputs.shape[1]):
            with warnings.catch_warnings(action="ignore"):
                pl.Trainer(accelerator="cpu", max_steps=network.steps, barebones=True).fit(network, batches)
