"""Run a Lightning Trainer inside a library call: on one device, silently, leaving the process as it was."""

import logging
import signal
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments import LightningEnvironment
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.utilities.exceptions import SIGTERMException

OWN_FOLDER = "nfs_training"
"""Where callbacks write unless they name a folder. In the working folder, SLURM would resume from any hpc_ckpt file."""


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


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """PyTorch's global random numbers, which users' networks draw on, follow `seed` and are then put back."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        yield


class QuietTrainer:
    """Makes a Trainer for each fit. Its `callbacks` start each from the state in which they were given."""

    def __init__(self, callbacks: Sequence[pl.Callback] = ()) -> None:
        self.callbacks, self.states = list(callbacks), deepcopy([callback.state_dict() for callback in callbacks])

    def fit(self, module: pl.LightningModule, batches: Iterable[Any], epochs: int, device: torch.device) -> None:
        """Train and validate `module` on `batches`, and leave it on `device`."""
        for callback, state in zip(self.callbacks, self.states, strict=True):
            if state:
                callback.load_state_dict(deepcopy(state))
        with _honest_exits(), quiet_lightning(), torch.inference_mode(False), torch.enable_grad():
            trainer = pl.Trainer(
                accelerator=device.type,
                devices=1 if device.type == "cpu" else [device.index or 0],
                plugins=[LightningEnvironment()],  # not the torchrun or SLURM job that this may run inside
                max_epochs=epochs,
                callbacks=list(self.callbacks),
                logger=False,
                enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in self.callbacks),
                enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in self.callbacks),
                enable_model_summary=False,
                num_sanity_val_steps=0,
                default_root_dir=OWN_FOLDER,
            )
            trainer.fit(module, batches, batches)
        module.trainer, trainer.optimizers = None, []  # a Trainer and all that it holds wait for the cycle collector
        module.to(device)


@contextmanager
def _honest_exits() -> Iterator[None]:
    """Lightning ends with status 0 on SIGTERM and 1 on Ctrl-C; here they become status 143 and a KeyboardInterrupt."""
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, interrupt_handler)
        raise KeyboardInterrupt from None
