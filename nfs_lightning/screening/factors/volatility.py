"""The volatility that a row's own parts share, which the factors do not show."""

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.runtime.blocks import Block, Share, standardise
from nfs_lightning.screening.basis.projector import Projector
from nfs_lightning.screening.factors.components import Panel

VOLATILITY_COLUMNS = 2048


def shared_volatility(sample: Columns, projector: Projector) -> Tensor:
    """The log of each row's mean square own part (1, n), if two halves of the columns agree on it; else (0, n).

    Columns count by how far they follow the other half's, so that the rest do not blur a sector's volatility. That
    takes a second pass, since to hold the sample would take memory in proportion to the rows.
    """
    n, d = sample.shape
    halves = [sample.take_columns(np.arange(start, d, 2)) for start in (0, 1)]
    halves = [half.take_columns(half.stored_columns.argsort()) for half in halves]
    plain = standardise(torch.stack([_mean_squares(half, projector) for half in halves]).log()).values
    if plain.prod(0).mean() <= max(1 / 3, 4 / n**0.5):  # half of the whole is then signal
        return plain[:0]
    weighted = [_mean_squares(half, projector, guide) for half, guide in zip(halves, plain.flip(0), strict=True)]
    return torch.stack(weighted).mean(0, keepdim=True).log()


def _mean_squares(columns: Columns, projector: Projector, guide: Tensor | None = None) -> Tensor:
    """Of each row's own parts (n,), with each column weighted by its squares' correlation with any `guide` (n,)."""

    def add(positions: np.ndarray, block: Block, squares: Tensor, counts: Tensor) -> None:
        own = standardise(projector.on(block.observed).residuals(block.values).round(decimals=9)).values
        own.square_().clamp_(max=16)  # one wild cell is not the row's volatility
        weights = own.new_ones(len(own)) if guide is None else (standardise(own).values * guide).mean(1).relu()
        squares += weights @ own
        counts += weights.sum() if block.observed is None else weights @ block.observed.double()

    panel = Panel(columns, Share(projector.basis.device))
    squares, counts = panel.visit(add, *panel.zeros(2, columns.shape[0]), cell_bytes=projector.cell_bytes)
    return (squares / projector.kept + 1) / (counts + 1)
