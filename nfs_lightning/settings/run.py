"""Settings round either method: devices and, on the command line, further input files and where the results go."""

import os
from dataclasses import dataclass
from typing import Literal

from nfs_lightning.settings.declaration import Settings, option, require


@dataclass(frozen=True)
class DeviceSettings(Settings):
    """Where a job runs. Results do not depend on it."""

    accelerator: Literal["auto", "cpu", "cuda", "gpu"] = option("auto", "auto takes a CUDA GPU if there is one.")
    devices: int = option(1, "GPUs, or CPU processes, on each node. The variables are shared out among them.")
    num_nodes: int = option(1, "Nodes in a torchrun or SLURM job.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_whole(devices=1, num_nodes=1)


def started_processes() -> tuple[str, int]:
    """The outside launcher that started this process, if any, and how many it started.

    A batch script sees SLURM_NTASKS too, but only srun starts that many, and it alone counts the tasks of a step.
    """
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return "torchrun", int(os.environ["WORLD_SIZE"])
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS")
    return ("srun", int(tasks)) if tasks else ("", 1)


@dataclass(frozen=True)
class SetSettings(Settings):
    """Sets of variables to test as well."""

    groups: str | None = option(None, "A table with the columns variable and group, or a .gmt file of gene sets.")
    pairs: tuple[str, ...] = option((), "Pairs to test for interaction, as a:b,c:d.")


@dataclass(frozen=True)
class DesignSettings(Settings):
    """What else is known about the factors."""

    projection: str | None = option(None, "A table of your own weights: a row per variable, a column per factor.")
    unlabelled: str | None = option(None, "A file with other rows of the same variables, to estimate the projection.")


@dataclass(frozen=True)
class ResponseSettings(Settings):
    response_annotations: str | None = option(
        None, "A table with a row per response, such as its chromosome and position."
    )


@dataclass(frozen=True)
class RetestSettings(Settings):
    join: bool = option(False, "Report the checkpoint's variables too, with q-values over both.")
    head: str | None = option(None, "If the screen's heads were your own network, that network, as module:Class.")


@dataclass(frozen=True)
class RunSettings(Settings):
    """Where the results go. They do not depend on it."""

    out: str | None = option(None, "The run folder. By default a new one under runs/.")
    overwrite: bool = option(False, "Replace the files of an earlier run in the folder.")
    wandb: Literal["offline", "online", "off"] = option(
        "offline", "Keep the Weights & Biases run in the run folder, send it to your account, or make none."
    )
    wandb_project: str | None = option(None, "The Weights & Biases project, if not WANDB_PROJECT or nfs-lightning.")
    wandb_entity: str | None = option(None, "The Weights & Biases user or team.")
    upload_checkpoint: bool = option(False, "Log model.ckpt as an artifact. A screen's holds values of every row.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.wandb != "off" or not self.upload_checkpoint, "--upload-checkpoint cannot go with --wandb off.")
        valid = len(self.project) <= 128 and not set(self.project) & set("/\\#?%:")
        require(valid, f"A W&B project takes up to 128 characters and none of /\\#?%:, not {self.project!r}.")

    @property
    def project(self) -> str:
        return self.wandb_project or os.environ.get("WANDB_PROJECT") or "nfs-lightning"

    @property
    def makes_wandb_runs(self) -> bool:
        return self.wandb != "off" and os.environ.get("WANDB_MODE") != "disabled"
