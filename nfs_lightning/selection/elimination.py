"""Least-squares projection and pivoting on the few columns of a small model."""

from collections.abc import Iterator

import torch
from torch import Tensor

COLLINEAR = 1e-10
"""A column that keeps no more than this share of its variance outside a model is explained by that model."""


def own_parts(design: Tensor, columns: Tensor) -> Tensor:
    """Columns (n, m) less their least-squares fit on a design (n, k) of full rank."""
    basis = torch.linalg.qr(design).Q
    return columns - basis @ (basis.T @ columns)


def eliminate(matrix: Tensor, vector: Tensor, largest: bool, floor: float = 0) -> Iterator[tuple[int, float]]:
    """Gaussian elimination that always pivots on the largest, or smallest, vⱼ²/Mⱼⱼ. Yields j and that value.

    On a Gram matrix (k, k) and scores (k,) this is forward selection; on a covariance matrix and coefficients it is
    backward deletion. Pivots of at most `floor` are passed over. The arrays are tiny, so NumPy is the faster tool.
    """
    remaining, entries = matrix.cpu().numpy().copy(), vector.cpu().numpy().copy()
    diagonal = remaining.diagonal()
    while len(usable := (diagonal > floor).nonzero()[0]):
        values = entries[usable] ** 2 / diagonal[usable]
        best = values.astype("float32").argmax() if largest else values.argmin()  # rounding keeps twins in order
        pivot = int(usable[best])
        yield pivot, float(values[best])
        multipliers = remaining[pivot] / diagonal[pivot]
        entries -= multipliers * entries[pivot]
        remaining -= multipliers[:, None] * remaining[pivot]


def independent_columns(columns: Tensor) -> list[int]:
    """The positions of those standardised columns (n, k) that the columns before them do not explain."""
    gram = columns.T @ columns / len(columns)
    return [index for index, _ in eliminate(gram, gram.new_zeros(len(gram)), largest=True, floor=COLLINEAR)]
