"""Trunks that come fitted already: a user's trained TrunkNet, or any model's out-of-fold predictions."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from nfs_lightning.data.alignment import align_rows
from nfs_lightning.data.inputs import as_columns
from nfs_lightning.screening.factors.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.learning.trunk_net import TrunkNet
from nfs_lightning.screening.null.trunk import GivenTrunk
from nfs_lightning.settings.declaration import require


class FittedTrunk(Protocol):
    @property
    def values(self) -> Any:
        """Its predictions, which tell it from any other."""

    def on(self, data: DiversifiedFactorDataModule) -> GivenTrunk:
        """Matched to the module's target and its tested rows."""


@dataclass(frozen=True)
class TrainedTrunk:
    net: TrunkNet

    @property
    def values(self) -> torch.Tensor:
        return self.net.prediction().values.cpu() * self.net.family.unit

    def on(self, data: DiversifiedFactorDataModule) -> GivenTrunk:
        is_alike = torch.equal(self.net.design.response.cpu(), data.design.response.cpu())
        require(is_alike, "That TrunkNet was trained on another response, or on other rows.")
        return GivenTrunk(self.values)


@dataclass(frozen=True)
class Predictions:
    values: Any
    """A row for each of the user's rows, and a column for each response."""

    def on(self, data: DiversifiedFactorDataModule) -> GivenTrunk:
        candidates, targets = data.dataset.candidates, list(data.dataset.responses)
        columns = as_columns(self.values if np.ndim(self.values) == 2 else _as_column(self.values))
        require(
            columns.shape[1] == len(targets) and (columns.ids is not None or columns.shape[0] == candidates.shape[0]),
            f"Predictions for the trunk must have the shape {candidates.shape[0], len(targets)}, not {columns.shape}.",
        )
        ids = None if candidates.ids is None else list(candidates.ids)
        columns = align_rows(columns, ids, candidates.shape[0], candidates.stored_rows)
        is_named = columns.names.isin(targets).all()
        place = columns.names.get_loc(data.target) if is_named else targets.index(data.target)
        values = columns.read(np.array([place]))[data.rows, 0]
        require(np.isfinite(values).all(), "Predictions for the trunk are lacking for some rows that have a response.")
        return GivenTrunk(torch.tensor(values))


def _as_column(values: Any) -> Any:
    return values.to_frame() if hasattr(values, "to_frame") else np.asarray(values)[:, None]
