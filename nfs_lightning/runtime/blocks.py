"""Blocks of variables: how large they are, whose they are, and their standardised values."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from lightning_fabric.utilities import move_data_to_device
from torch import Tensor

from nfs_lightning.data.columns import Columns

Item = TypeVar("Item")
Output = TypeVar("Output")
Map = Callable[..., Iterator[Any]]
"""Like `map`, over one sequence or several."""
Rows = Tensor | slice
ALL = slice(None)

CELLS_PER_CORE = 120_000
"""Rows × variables in a block, for each CPU core: enough to hide the cost of each call, and no more."""
MOST_JOBS = 8
"""Side by side in one process. More would only wait for the interpreter."""
CACHED_BYTES = 2**22
"""What a CPU core can work on several times over without going back to main memory."""
REUSED_BYTES = 30 * 2**20
"""Linux's allocator maps a larger array afresh each time, and its new pages then cost more than the work on them."""
PASS_BYTES = 64
"""The working memory for one row of one variable, in a pass that only standardises it and takes sums."""


class Share:
    """One process's part in a job. This one works alone; a subclass works with others."""

    size = 1

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)

    def work(self, job: Callable[[Item], Output], items: Sequence[Item], each: Map = map) -> Iterator[Output]:
        """Do `job` on this process's share of `items`, through the map `each`."""
        return each(job, items)

    def split(self, positions: np.ndarray, size: int) -> list[np.ndarray]:
        """Blocks of up to `size`, on which all the processes agree, though each knows only its own memory."""
        return split(positions, size)

    def total(self, tensor: Tensor) -> Tensor:
        """The sum of every process's `tensor`."""
        return tensor


class Block(NamedTuple):
    """B variables on n rows."""

    values: Tensor
    """Standardised float64 values (B, n): zero in gaps, and throughout a variable that does not vary."""
    observed: Tensor | None
    """Boolean (B, n), or None when the block has no gaps."""
    centre: Tensor
    deviation: Tensor
    """Each variable's mean and standard deviation (B,), in its own units. The deviation of a constant is zero."""


def standardise(values: Tensor) -> Block:
    """Scale each row of `values` (B, n) to mean 0 and variance 1 where it is not NaN."""
    observed = ~values.isnan() if values.sum().isnan() else None
    filled = values if observed is None else values.nan_to_num()
    count = values.shape[1] if observed is None else observed.sum(1, keepdim=True).clamp(min=1).to(values)
    size = torch.maximum(filled.amax(1, keepdim=True), -filled.amin(1, keepdim=True))
    centred = filled / size.clamp(min=torch.finfo(values.dtype).tiny)  # squares of any units stay in range
    centre = centred.sum(1, keepdim=True) / count
    centred -= centre
    if observed is not None:
        centred *= observed
    deviation = torch.linalg.vector_norm(centred, dim=1, keepdim=True) / count**0.5
    varies = deviation > 1e-14  # beyond the rounding of the mean
    centred *= torch.where(varies, 1 / deviation, 0)
    return Block(centred, observed, (centre * size)[:, 0], (deviation * varies * size)[:, 0])


def read_block(columns: Columns, positions: np.ndarray, device: torch.device) -> Block:
    return standardise(torch.from_numpy(columns.read_as_rows(positions)).to(device))


def at_rows(values: Tensor, rows: Rows) -> Tensor:
    """`values[..., rows]`, which plain indexing by a tensor makes several times as slow."""
    return values[..., rows] if isinstance(rows, slice) else values.index_select(-1, rows)


def block_size(n_rows: int, device: torch.device, cell_bytes: int = PASS_BYTES, cells: int = CELLS_PER_CORE) -> int:
    """How many variables to hold at once: some `cells` for each core of a CPU, and half the free memory on a GPU."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
        return int(np.clip(free // (2 * cell_bytes * n_rows), 1, 32768))
    return int(np.clip(cells * cores_for(device) // n_rows, 4, 4096))


def cached_parts(values: Tensor) -> list[slice]:
    """Runs of the variables of `values` (B, …) that stay in a CPU's cache. Where none can, they are one run."""
    size = (values.is_cpu and CACHED_BYTES // values[0].nbytes) or len(values)
    return [slice(start, start + size) for start in range(0, len(values), size)]


def split(positions: np.ndarray, size: int) -> list[np.ndarray]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]


@contextmanager
def core_pool(cores: int) -> Iterator[Map]:
    """A map that gives each item its own cores. That scales far better than threads inside small operations."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(max(threads // cores, 1),))
    try:
        yield lambda job, items, *more: (pool.map if min(cores, len(items)) > 1 else map)(job, items, *more)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def cores_for(device: torch.device) -> int:
    """How many jobs can run side by side."""
    return min(torch.get_num_threads(), MOST_JOBS) if device.type == "cpu" else 1


def on_device(record: Any, device: torch.device) -> Any:
    """A copy of nested dataclasses, tuples and dicts, with every tensor on `device`."""
    if is_dataclass(record) and not isinstance(record, type):
        return replace(record, **{f.name: on_device(getattr(record, f.name), device) for f in fields(record) if f.init})
    return move_data_to_device(record, device)
