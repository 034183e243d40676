"""Numbers in memory, in the narrowest floating types that keep them exact: two bytes a cell for genotypes."""

from collections.abc import Iterable

import numpy as np

from nfs_lightning.data.columns import as_slice, read_array
from nfs_lightning.data.memory import require_memory

STRIPS = 64
"""Each has a type of its own, so that a few measurements among genotypes widen little else."""
STREAMED = "Use Parquet or .npy, which are read a block at a time."


class CompactMatrix:
    """A matrix of this `shape`, from `blocks` of its rows, held as strips of neighbouring columns."""

    def __init__(self, blocks: Iterable[np.ndarray], shape: tuple[int, int]) -> None:
        self.shape, self.width = shape, max(1, -(-shape[1] // STRIPS))
        self.starts = range(0, shape[1], self.width)
        self.strips = [np.empty((0, min(self.width, shape[1] - start)), np.float16) for start in self.starts]
        self.filled = 0
        for block in blocks:
            self._append([block[:, start : start + self.width] for start in self.starts])
            self.filled += len(block)

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A `Reader` of the matrix."""
        values, (homes, places) = np.empty((len(columns), len(rows))).T, np.divmod(columns, self.width)
        for home in np.unique(homes):
            inside = np.flatnonzero(homes == home)
            values[:, as_slice(inside)] = read_array(self.strips[home], rows, places[inside])
        return values

    def _append(self, parts: list[np.ndarray]) -> None:
        renewed = {
            home: kind
            for home, (strip, part) in enumerate(zip(self.strips, parts, strict=True))
            if (kind := _exact_type(part, strip.dtype)) != strip.dtype or not len(strip)
        }
        rows, columns = self.shape
        growth = sum(rows * parts[at].shape[1] * kind.itemsize - self.strips[at].nbytes for at, kind in renewed.items())
        require_memory(growth, f"Holding {rows:,} × {columns:,} numbers", STREAMED)
        for home, kind in renewed.items():
            narrower, self.strips[home] = self.strips[home], np.empty((rows, parts[home].shape[1]), kind)
            self.strips[home][: self.filled] = narrower[: self.filled]
        for strip, part in zip(self.strips, parts, strict=True):
            strip[self.filled : self.filled + len(part)] = part


def _exact_type(values: np.ndarray, kind: np.dtype) -> np.dtype:
    """The narrowest floating type, from `kind` up, that holds these doubles."""
    with np.errstate(over="ignore"):
        while kind != values.dtype and ((values.astype(kind) != values) & ~np.isnan(values)).any():
            kind = np.dtype(f"f{2 * kind.itemsize}")
    return kind
