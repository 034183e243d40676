"""Products with a large matrix, which copy only a block of it at a time. They are in double precision if it is not."""

from collections.abc import Iterator
from itertools import count, pairwise

import torch
from torch import Tensor

BLOCK_CELLS = {"cpu": 2**17, "cuda": 2**25}
"""A block stays in a CPU's cache, or keeps a GPU busy."""
GRAM_DEPTH, GRAM_BAND = 512, 48
"""The fewest columns and rows of a block for which a matrix product runs at full speed."""


def blocks(matrix: Tensor, least: int = 1) -> tuple[Tensor, ...]:
    """Views of `matrix` (k, m), of at least `least` rows each."""
    return matrix.split(max(BLOCK_CELLS[matrix.device.type] // max(matrix.shape[1], 1), least))


def gram(matrix: Tensor, weights: Tensor | None = None) -> Tensor:
    """A diag(w) Aᵀ (k, k) for A (k, m) and any w (m,). Of a large one, only a triangle is multiplied out."""
    if _is_one_block(matrix):
        matrix = matrix.double()
        return (matrix if weights is None else matrix * weights) @ matrix.T
    size, parts = len(matrix), blocks(matrix.T, GRAM_DEPTH)
    total = matrix.new_zeros(size, size, dtype=torch.float64)
    edges = [*range(0, size, max(GRAM_BAND, size // 8)), size]
    for first, block in zip(count(0, len(parts[0])), _doubled(parts), strict=False):
        weighted = block.T if weights is None else block.T * weights[first : first + len(block)]
        for start, end in pairwise(edges):
            total[start:end, :end].addmm_(weighted[start:end], block[:, :end])
    for start, end in pairwise(edges[1:]):
        total[:start, start:end] = total[start:end, :start].T
    return total


def inner_products(matrix: Tensor, vectors: Tensor) -> Tensor:
    """Av (k, …) for A (k, m) and v (m, …)."""
    if _is_one_block(matrix):
        return matrix.double() @ vectors
    return torch.cat([block @ vectors for block in _doubled(blocks(matrix, 4))])


def combination(weights: Tensor, matrix: Tensor) -> Tensor:
    """wᵀA (m,) for w (k,) and A (k, m)."""
    total, parts = weights.new_zeros(matrix.shape[1]), blocks(matrix, 4)
    for some, block in zip(weights.split(len(parts[0])), _doubled(parts), strict=True):
        total.addmv_(block.T, some)
    return total


def _is_one_block(matrix: Tensor) -> bool:
    return matrix.numel() <= BLOCK_CELLS[matrix.device.type]


def _doubled(parts: tuple[Tensor, ...]) -> Iterator[Tensor]:
    """Each part in double precision, in one buffer that the next part overwrites."""
    buffer = torch.empty_like(parts[0], dtype=torch.float64)
    return (part if part.dtype == buffer.dtype else buffer[: len(part)].copy_(part) for part in parts)
