"""Blocks of variables: how large they are, whose they are, and their standardised values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns

Item = TypeVar("Item")
Output = TypeVar("Output")

CELLS_PER_CORE = 150_000
"""Rows × variables in a block, for each CPU core: enough to hide the cost of each call, and no more."""
BYTES_PER_CELL = 2048
"""An upper bound on the working memory for one row of one variable."""


class Share:
    """One process's part in a job. This one works alone; a subclass works with others."""

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.device = torch.device(device)

    def work(self, job: Callable[[Item], Output], items: Sequence[Item]) -> Iterator[Output]:
        """Do `job` on this process's share of `items`."""
        return map(job, items)

    def total(self, tensor: Tensor) -> Tensor:
        """The sum of every process's `tensor`."""
        return tensor


class Block(NamedTuple):
    positions: np.ndarray
    """Places among the candidates, (B,)."""
    values: Tensor
    """Standardised float64 values (B, n): zero in gaps, and throughout a column that does not vary."""
    observed: Tensor | None
    """Boolean (B, n), or None when the block has no gaps."""


def block_size(n_rows: int, device: torch.device, deep: bool = False) -> int:
    """How many variables to hold at once: a few for each core of a CPU, and half the memory's worth on a GPU.

    Deep heads train on a few rows at a time, so their blocks shrink more slowly as the rows grow.
    """
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        return int(np.clip(memory // (2 * BYTES_PER_CELL * n_rows), 1, 32768))
    if deep:
        return int(np.clip(28 * CELLS_PER_CORE // n_rows, 4, 256 * torch.get_num_threads()))
    return int(np.clip(CELLS_PER_CORE * min(torch.get_num_threads(), 8) // n_rows, 4, 4096))


def keep_heap_warm() -> None:
    """Free one large untouched buffer. glibc then reuses the blocks' memory instead of mapping it at each step."""
    torch.empty(31 * 2**20, dtype=torch.uint8)


def on_device(record: Any, device: torch.device) -> Any:
    """A copy of the dataclass `record` whose tensor fields are on `device`."""
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return replace(record, **{name: value.to(device) for name, value in values.items() if torch.is_tensor(value)})


def split(positions: np.ndarray, size: int) -> list[np.ndarray]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def read_block(columns: Columns, positions: np.ndarray, device: torch.device) -> Block:
    values = torch.tensor(columns.read(positions), device=device).T.contiguous()
    return Block(positions, *standardise(values))


def standardise(values: Tensor) -> tuple[Tensor, Tensor | None]:
    """Scale each row of `values` (B, n) to mean 0 and variance 1 where it is not NaN; also return where that is."""
    observed = ~values.isnan() if values.sum().isnan() else None
    filled = values if observed is None else values.nan_to_num()
    count = values.shape[1] if observed is None else observed.sum(1, keepdim=True).clamp(min=1).to(values)
    size = torch.maximum(filled.amax(1, keepdim=True), -filled.amin(1, keepdim=True))
    centred = filled / size.clamp(min=torch.finfo(values.dtype).tiny)  # squares of any units stay in range
    centred -= centred.sum(1, keepdim=True) / count
    if observed is not None:
        centred *= observed
    deviation = torch.linalg.vector_norm(centred, dim=1, keepdim=True) / count**0.5
    return centred.mul_(torch.where(deviation > 1e-14, 1 / deviation, 0)), observed


def orthonormal_basis(columns: Tensor) -> Tensor:
    """An orthonormal basis (n, rank) for the span of `columns` (n, m), strongest direction first."""
    strengths, directions = torch.linalg.eigh(columns.T @ columns)
    kept = strengths > 1e-11 * strengths[-1:].clamp(min=1)
    return torch.linalg.qr(columns @ directions[:, kept].flip(1)).Q


def skewed_right(rows: Tensor) -> Tensor:
    """The sign (B, 1) that gives each centred row a positive third moment, so that no arbitrary sign matters."""
    return torch.where(rows.pow(3).mean(-1, keepdim=True) < -1e-9, -1.0, 1.0).to(rows)
