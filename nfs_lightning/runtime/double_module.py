"""The base of the package's LightningModules, all of which compute in float64 somewhere."""

from typing import Any, Self

import pytorch_lightning as pl
import torch


class DoubleModule(pl.LightningModule):
    """Apple's MPS has no float64, so where a Trainer picks it, the module and its batches stay on the CPU."""

    def to(self, *args: Any, **kwargs: Any) -> Self:
        named = [torch.device(value) for value in (*args, *kwargs.values()) if isinstance(value, str | torch.device)]
        return self if any(device.type == "mps" for device in named) else super().to(*args, **kwargs)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return super().transfer_batch_to_device(batch, self.device, dataloader_idx)
