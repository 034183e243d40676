"""Who starts a job's processes: torchrun, SLURM's srun, or else the job itself."""

import os
import sys

from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.run import DeviceSettings, started_processes


class _Tasks(SLURMEnvironment):
    """Without Lightning's demand for --ntasks-per-node: each task finds its own device, so any layout will do."""

    def __init__(self) -> None:
        self.auto_requeue = False

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass


def cluster_environment(settings: DeviceSettings) -> ClusterEnvironment:
    """Where the several processes that `settings` ask for find each other. What would hang or idle is refused."""
    launcher, started = started_processes()
    wanted = settings.devices * settings.num_nodes
    if started > 1 or launcher == "torchrun":
        require(
            started == wanted,
            f"{launcher} started {started} processes, but devices × num_nodes is {wanted}: make them agree.",
        )
        return TorchElasticEnvironment() if launcher == "torchrun" else _Tasks()
    require(
        settings.num_nodes == 1 or "NODE_RANK" in os.environ,
        f"num_nodes={settings.num_nodes} needs a launcher: start the job with srun or torchrun.",
    )
    require(
        hasattr(sys.modules["__main__"], "__file__") and not hasattr(sys, "ps1"),
        "Several devices each run your program afresh, which a notebook or a prompt cannot do: "
        "use a script or the nfs command, or one device.",
    )
    return LightningEnvironment()
