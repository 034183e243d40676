"""Run a Lightning Trainer inside a library call: on one device, silently, leaving the process as it was."""

import logging
import signal
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hold back Lightning's banners and tips."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def train(module: pl.LightningModule, batches: Iterable[Any], device: torch.device) -> None:
    """Fit `module` on one pass over `batches`, and leave it on `device`.

    Lightning ends with status 0 on SIGTERM and 1 on Ctrl-C; here they become status 143 and a KeyboardInterrupt.
    """
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        with quiet_lightning(), torch.inference_mode(False), torch.enable_grad():
            pl.Trainer(
                accelerator=device.type,
                devices=1 if device.type == "cpu" else [device.index or 0],
                plugins=[LightningEnvironment()],  # not the torchrun or SLURM job that this may run inside
                max_epochs=1,
                barebones=True,
            ).fit(module, iter(batches))
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, interrupt_handler)
        raise KeyboardInterrupt from None
    module.to(device)
