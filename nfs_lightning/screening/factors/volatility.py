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
    order, device = sample.stored_columns.argsort(), projector.basis.device
    panel = Panel(sample.take_columns(order), Share(device))
    halves = torch.tensor(order % 2 == np.arange(2)[:, None], dtype=torch.float64, device=device)
    plain = standardise(_mean_squares(panel, halves, projector).log()).values
    if plain.prod(0).mean() <= max(1 / 3, 4 / sample.shape[0] ** 0.5):  # half of the whole is then signal
        return plain[:0]
    return _mean_squares(panel, halves, projector, plain.flip(0)).mean(0, keepdim=True).log()


def _mean_squares(panel: Panel, halves: Tensor, projector: Projector, guides: Tensor | None = None) -> Tensor:
    """Of each row's own parts (2, n), in the columns that `halves` (2, d) mark. With `guides` (2, n), each column is
    weighted by its squares' correlation with its half's."""
    n = panel.columns.shape[0]

    def add(positions: np.ndarray, block: Block, squares: Tensor, counts: Tensor) -> None:
        own = standardise(projector.on(block.observed).residuals(block.values).round(decimals=9)).values
        own.square_().clamp_(max=16)  # one wild cell is not the row's volatility
        weights = halves[:, positions] * (1 if guides is None else (guides @ standardise(own).values.T / n).relu())
        squares.addmm_(weights, own)
        counts += weights.sum(1, keepdim=True) if block.observed is None else weights @ block.observed.double()

    squares, counts = panel.visit(add, *panel.zeros(2, 2, n), cell_bytes=projector.cell_bytes)
    return (squares / projector.kept + 1) / (counts + 1)
