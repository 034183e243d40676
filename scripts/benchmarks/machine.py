"""The hardware, the installed peers, and the arithmetic that the hardware can do."""

import math
import platform
import re
import shutil
import subprocess
from collections.abc import Callable
from functools import cache
from importlib import metadata, util
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.costs import best_time
from benchmarks.options import Options

PACKAGES = ["nfs-lightning", "torch", "pytorch-lightning", "numpy", "scikit-learn"]
PEERS = ["dcor", "doubleml", "hidimstat", "abess", "conquer"]


def describe_machine(options: Options) -> str:
    details = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    hardware = [model[1] if model else platform.machine(), f"threads: {torch.get_num_threads()}", platform.system()]
    if options.accelerator == "cuda":
        hardware.append(f"{torch.cuda.get_device_name()} for nfs-lightning")
    versions = [f"Python {platform.python_version()}", *(f"{name} {metadata.version(name)}" for name in PACKAGES)]
    versions += [f"{name} {version}" for name in PEERS if (version := peer_version(name))]
    warning = options.pick("", " A quick run: its figures mean nothing.")
    return f"{', '.join(hardware)}. {', '.join(versions)}. Seed {options.seed}.{warning}"


@cache
def peer_version(name: str) -> str | None:
    """None if the peer is not installed. conquer is R's package: the one on PyPI is unrelated."""
    if name != "conquer":
        return metadata.version(name) if util.find_spec(name) else None
    if not shutil.which("Rscript"):
        return None
    command = ["Rscript", "-e", "cat(format(packageVersion('conquer')))"]
    return subprocess.run(command, capture_output=True, text=True).stdout or None


def matrix_multiply_rate(size: int, device: str) -> float:
    """Operations a second in the product of two square float32 matrices."""
    matrix = torch.ones(size, size, device=device)
    return 2 * size**3 / best_time(lambda: (matrix @ matrix)[0, 0].item(), patience=3)


def matrix_operations(work: Callable[[], object]) -> int:
    """The operations in the matrix products of `work`, including the in-place ones that torch would not count."""

    def in_place(total: torch.Size, left: torch.Size, right: torch.Size, **_: object) -> int:
        return 2 * math.prod(left) * right[-1]

    formulas = dict.fromkeys([torch.ops.aten.addmm_, torch.ops.aten.baddbmm_], in_place)
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # the counter sees no other thread's work
        work()
        torch.set_num_threads(threads)
    return counter.get_total_flops()
