"""Normal scores: a variable's ranks, spread as a standard normal sample would be."""

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.screening.smoothing import BOUND


def normal_scores(values: Tensor, observed: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Scores (B, n) of each row of `values`, zero where it is not `observed`, and its number of distinct values (B,).

    Tied values share one score, so the order of the rows never leaks into it.
    """
    values, n = values.float(), values.shape[1]
    if observed is not None:
        values = values.masked_fill(~observed, torch.inf)
    order = _argsort(values)
    ordered = values.gather(1, order)
    rises = ordered[:, 1:] > ordered[:, :-1]
    distinct = rises.sum(1) + 1
    ranks = torch.arange(n, device=values.device, dtype=torch.float32)
    if observed is None:
        scores = _quantiles(ranks, n).repeat(len(values), 1)
        tied = (distinct < n).nonzero()[:, 0]
        scores[tied] = _quantiles(_midranks(rises[tied], ranks), n)
    else:
        count = observed.sum(1, keepdim=True)
        scores = _quantiles(_midranks(rises, ranks), count).masked_fill_(ranks >= count, 0)
        distinct -= (count[:, 0] < n).long()
    return torch.empty_like(scores).scatter_(1, order, scores), distinct


def _quantiles(ranks: Tensor, count: Tensor | int) -> Tensor:
    return ((2 * ranks + 1 - count) / count).erfinv_().mul_(2**0.5).clamp_(-BOUND, BOUND)


def _midranks(rises: Tensor, ranks: Tensor) -> Tensor:
    """The mean rank of each sorted value's run of ties, from where the sorted values rise, (B, n − 1)."""
    edge = rises.new_ones(len(rises), 1)
    first = (ranks * torch.cat([edge, rises], 1)).cummax(1).values
    from_end = (ranks * torch.cat([edge, rises.flip(1)], 1)).cummax(1).values.flip(1)
    return (first + ranks[-1] - from_end) / 2


def _argsort(values: Tensor) -> Tensor:
    if values.is_cpu:  # NumPy's vectorised sort is three times as fast there
        return torch.from_numpy(np.argsort(values.numpy(), axis=1))
    return values.argsort(dim=1)
