"""Size, power and false discovery rate, for screens whose truth is known."""

import torch
from torch import Tensor
from torchmetrics import Metric


class _Ratio(Metric):
    """A total over a count. `update` takes one screen's per-variable values, and which variables are `active`."""

    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def compute(self) -> Tensor:
        return self.total / self.count


class _RejectionRate(_Ratio):
    def __init__(self, level: float = 0.05) -> None:
        super().__init__()
        self.level = level

    def _add(self, p_values: Tensor) -> None:
        self.total += (p_values < self.level).sum()
        self.count += len(p_values)


class Size(_RejectionRate):
    """The share of the tested true nulls whose p-value is below `level`."""

    def update(self, p_values: Tensor, active: Tensor) -> None:
        self._add(p_values[~active & ~p_values.isnan()])


class Power(_RejectionRate):
    """The share of the active variables whose p-value is below `level`. An untested one counts as missed."""

    higher_is_better = True

    def update(self, p_values: Tensor, active: Tensor) -> None:
        self._add(p_values[active])


class FalseDiscoveryRate(_Ratio):
    """The mean, over screens, of the share of selected variables that are not active."""

    higher_is_better = False

    def update(self, selected: Tensor, active: Tensor) -> None:
        self.total += (selected & ~active).sum() / selected.sum().clamp(min=1)
        self.count += 1
