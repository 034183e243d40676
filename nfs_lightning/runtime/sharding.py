"""Several devices and nodes. Each process gets its own variables and all the rows; no gradient is ever shared."""

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
from lightning_fabric import Fabric
from lightning_fabric.strategies import DDPStrategy
from torch import Tensor, distributed

from nfs_lightning.errors import InputError
from nfs_lightning.runtime.blocks import Item, Map, Output, Share
from nfs_lightning.runtime.launchers import cluster_environment
from nfs_lightning.runtime.quiet_trainer import quiet_lightning
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.run import DeviceSettings, started_processes

Value = TypeVar("Value")
LONGEST_WAIT = timedelta(days=20)
"""For the leader to finish a step alone. A process that dies is noticed at once, since its connections close."""
_launches: list[Fabric] = []
"""Every one so far. The first holds the processes, which the later ones only join."""


class Team(Share):
    """The processes of one job, as one of them sees it. This is the team of one."""

    leads = True

    def by_leader(self, job: Callable[[], Value]) -> Value:
        """Do `job` once, in the first process, and give every process its value, which must be on the CPU."""
        return job()

    def gather(self, values: list[Value]) -> list[Value]:
        """Every process's `values`, joined."""
        return values


class FabricTeam(Team):
    """A team that Lightning launched. Bad input or a failed write in one process is raised in all, so none waits.

    They exchange only a few sums and their results, so they talk between CPUs, whichever devices they compute on.
    """

    def __init__(self, fabric: Fabric, device: torch.device) -> None:
        if device.type == "cuda":  # a task that is given its own GPU sees no other
            torch.cuda.set_device(device := torch.device("cuda", fabric.local_rank % torch.cuda.device_count()))
        super().__init__(device)
        self.rank, self.size, self.leads = fabric.global_rank, fabric.world_size, fabric.is_global_zero
        self.parent = os.getppid()

    def work(self, job: Callable[[Item], Output], items: Sequence[Item], each: Map = map) -> Iterator[Output]:
        errors: list[Exception] = []
        try:
            for output in each(job, items[self.rank :: self.size]):
                if not self.leads and os.getppid() != self.parent:
                    raise SystemExit(1)  # its launcher was killed, and nobody is left to take the results
                yield output
        except (InputError, OSError) as error:
            errors.append(error)
        for first in self.gather(errors):
            raise first

    def split(self, positions: np.ndarray, size: int) -> list[np.ndarray]:
        return super().split(positions, min(self.gather([size])))

    def total(self, tensor: Tensor) -> Tensor:
        distributed.all_reduce(total := tensor.cpu())
        return total.to(tensor.device)

    def by_leader(self, job: Callable[[], Value]) -> Value:
        values: list[Any] = list(self.work(lambda _: job(), [None])) or [None]
        distributed.broadcast_object_list(values)
        _settle()
        return values[0]

    def gather(self, values: list[Value]) -> list[Value]:
        shares: list[Any] = [None] * self.size
        distributed.all_gather_object(shares, values)
        _settle()
        return [value for share in shares for value in share]


def _settle() -> None:
    """Wait while gloo's threads free an exchange's tensors. To do so as the interpreter exits would abort it."""
    distributed.barrier()


def lone_device(settings: DeviceSettings) -> torch.device:
    """The device for a job that runs in one process."""
    wants_gpu = settings.accelerator in ("cuda", "gpu")
    require(torch.cuda.is_available() or not wants_gpu, "No CUDA GPU is available: use accelerator='cpu'.")
    return torch.device("cuda" if settings.accelerator != "cpu" and torch.cuda.is_available() else "cpu")


def launch(job: Callable[[Team], Value], settings: DeviceSettings) -> Value:
    """Do `job` in every process that `settings` ask for, or that torchrun or SLURM started, and return its value.

    A later launch, or one from inside `job`, joins the same processes.
    """
    device = lone_device(settings)
    if settings.devices == settings.num_nodes == 1:
        return job(Team(device))
    environment, threads = cluster_environment(settings), torch.get_num_threads()
    started = started_processes()[1]
    if device.type == "cuda" and (available := torch.cuda.device_count()) < settings.devices:
        has_its_own = available == 1 and started > 1
        require(has_its_own, f"devices={settings.devices}, but this machine has {available} GPUs.")
    with quiet_lightning():
        strategy = DDPStrategy(cluster_environment=environment, timeout=LONGEST_WAIT)
        devices, nodes = (started, 1) if started > 1 else (settings.devices, settings.num_nodes)
        fabric = Fabric(accelerator="cpu", strategy=strategy, devices=devices, num_nodes=nodes)
        _launches.append(fabric)
        try:
            return fabric.launch(lambda fabric: job(FabricTeam(fabric, device)))
        except (KeyboardInterrupt, SystemExit):
            _dismiss()
            raise
        finally:
            torch.set_num_threads(threads)


def _dismiss() -> None:
    """End the processes that this one started, which would otherwise fail with a traceback each."""
    for fabric in _launches:
        while children := getattr(fabric.strategy.launcher, "procs", []):
            children.pop().kill()  # off Lightning's list first, or its watchdog would answer by killing this process
    if distributed.is_initialized():
        distributed.destroy_process_group()  # threads that it leaves running can abort the interpreter's exit
