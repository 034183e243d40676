"""The base of the package's LightningModules, all of which compute in float64 somewhere."""

import inspect
from typing import Any, Self

import pytorch_lightning as pl
import torch


class DoubleModule(pl.LightningModule):
    """Apple's MPS has no float64, so where a Trainer picks it, the module and its batches stay on the CPU."""

    @property
    def device(self) -> torch.device:
        return torch.device("cpu") if super().device.type == "mps" else super().device

    def keep_settings(self, settings: dict[str, Any]) -> None:
        """As hyperparameters. Unless it is given a frame, Lightning keeps every caller's data in a reference cycle."""
        self.save_hyperparameters(settings, frame=inspect.currentframe())

    def to(self, *args: Any, **kwargs: Any) -> Self:
        named = [torch.device(value) for value in (*args, *kwargs.values()) if isinstance(value, str | torch.device)]
        return self if any(device.type == "mps" for device in named) else super().to(*args, **kwargs)

    def _apply_batch_transfer_handler(self, batch: Any, device: Any = None, dataloader_idx: int = 0) -> Any:
        """The public hook would do, but Lightning warns whoever has a DataModule too."""
        return super()._apply_batch_transfer_handler(batch, self.device, dataloader_idx)
