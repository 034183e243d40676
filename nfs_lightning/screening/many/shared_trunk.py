"""One trunk for many responses: they share the hidden layers, and each has an output of its own."""

import torch
from torch import Tensor
from torch.nn.functional import gelu

from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.families.family import Loss, Mean
from nfs_lightning.screening.learning.ensembles import BatchedMLP
from nfs_lightning.screening.learning.trunk_net import DEPTH, FOLDS, SPLITS, WIDTH, NeuralTrunk, TrunkNet

WIDEST = 64


class SharedTrunkNet(TrunkNet):
    """For `targets` (M, n) of unit variance, under the square loss."""

    def __init__(self, design: Design, targets: Tensor, seed: int) -> None:
        super().__init__(design, seed=seed, family=Mean(design.response))
        shape, width = (SPLITS * FOLDS, len(self.inputs)), min(WIDTH + len(targets), WIDEST)
        self.networks = BatchedMLP(*shape, width, DEPTH, seed, activation=gelu, outputs=len(targets))
        self.loss = Loss(self._squares, 1.0)
        self.targets = targets.float()
        self.to(targets.device)

    def _squares(self, changes: Tensor, rows: Tensor) -> Tensor:
        """The mean over the responses, for `changes` (…, M, rows)."""
        return (self.targets.index_select(1, rows) - changes).square().mean(-2)

    def _out_of_fold(self, rows: Tensor) -> Tensor:
        return (self(rows) * self.unseen.index_select(1, rows)[:, None]).sum(0) / SPLITS


def shared_predictions(design: Design, responses: Tensor, trunk: NeuralTrunk) -> Tensor:
    """Each row's out-of-fold prediction (M, n) of what a linear fit leaves of `responses` (M, n)."""
    if not len(design.inputs):
        return torch.zeros_like(responses).float()
    residuals = design.linear_projector.residuals(responses)
    spreads = residuals.std(1, keepdim=True).clamp(min=1e-12)
    return (trunk.trained(SharedTrunkNet(design, residuals / spreads, trunk.seed)).values * spreads).float()
