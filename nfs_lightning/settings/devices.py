"""Where a job runs. Results do not depend on it."""

from dataclasses import dataclass
from typing import Literal

from nfs_lightning.settings.declaration import Settings, option


@dataclass(frozen=True)
class DeviceSettings(Settings):
    accelerator: Literal["auto", "cpu", "cuda", "gpu"] = option("auto", "auto takes a CUDA GPU if there is one.")
    devices: int = option(1, "GPUs, or CPU processes, on each node. The variables are shared out among them.")
    num_nodes: int = option(1, "Nodes in a torchrun or SLURM job.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_whole(devices=1, num_nodes=1)
