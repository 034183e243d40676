"""Sketches of columns: enough to notice that a later file holds the same column in another row order."""

import torch
from torch import Tensor

SEGMENTS = 8


def segment_of_rows(n: int) -> Tensor:
    return torch.arange(n) * SEGMENTS // n


def sketch(values: Tensor) -> Tensor:
    """For standardised `values` (B, n): the kurtosis, which ignores row order, then a checksum per run of rows."""
    n = values.shape[1]
    weights = values.new_zeros(n, SEGMENTS)
    weights[torch.arange(n), segment_of_rows(n)] = torch.arange(n, dtype=torch.float64).square().sin().to(values)
    kurtosis = torch.linalg.vector_norm(values.square(), dim=1, keepdim=True).square() / n
    return torch.cat([kurtosis, values @ weights], dim=1).float()
