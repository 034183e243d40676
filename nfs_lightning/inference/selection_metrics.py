"""Torchmetrics for quantile prediction and for screening."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from nfs_lightning.inference.check_loss import check_loss
from nfs_lightning.settings.declaration import require


class CheckLoss(Metric):
    """The mean check loss, also called pinball loss or quantile prediction error, over rows and quantiles."""

    is_differentiable, higher_is_better, full_state_update = True, False, False
    total: Tensor
    count: Tensor

    def __init__(self, quantile: float | Sequence[float] = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.quantiles = torch.tensor(quantile).reshape(-1).tolist()
        require(all(0 < level < 1 for level in self.quantiles), f"quantile must lie between 0 and 1, not {quantile}.")
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, prediction: Tensor, target: Tensor) -> None:
        """Add predictions (n,) or (n, quantiles) of a target (n,)."""
        residual = target.reshape(-1, 1) - prediction.reshape(target.numel(), len(self.quantiles))
        residual = residual.to(torch.promote_types(residual.dtype, torch.float32))
        self.total = self.total + check_loss(residual, residual.new_tensor(self.quantiles)).sum()
        self.count = self.count + residual.numel()

    def compute(self) -> Tensor:
        return self.total / self.count


class SureScreeningRate(Metric):
    """The share of data sets whose `size` best-scoring variables include every one that matters."""

    is_differentiable, higher_is_better, full_state_update = False, True, False
    sure: Tensor
    count: Tensor

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(size >= 1, f"size must be at least 1, not {size}.")
        self.size = size
        self.add_state("sure", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, coefficients: Tensor, active: Tensor) -> None:
        """Add coefficients, ranked by size, and a mask of the truth: (p,) or (data sets, p). A tie counts as a loss."""
        sizes = coefficients.abs().double()
        weakest = sizes.where(active.bool(), torch.inf).amin(dim=-1, keepdim=True)
        sure = (sizes >= weakest).sum(dim=-1) <= self.size
        self.sure = self.sure + sure.sum()
        self.count = self.count + sure.numel()

    def compute(self) -> Tensor:
        return self.sure / self.count
