"""A model of the noise's variance in each row, from what all variables share."""

import torch
from torch import Tensor

from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.screening.design import MOST_LEADING, Design, tamed

ROUNDS = 30
WIDEST = 5.0
"""No row's log variance lies further than this from the mean."""


def row_variances(design: Design, fitted: Tensor, residual: Tensor) -> Tensor:
    """Each row's relative variance (n,), by a gamma regression of the squared `residual` with a log link.

    The ridge is set by the evidence (MacKay's rule), so noise of one size gets nearly equal variances.
    """
    sources = [*design.inputs[design.leading[: 2 * MOST_LEADING]], fitted, design.projector.weights.log()]
    drivers = tamed(torch.stack(sources), 4)
    ranks = design.volatility.argsort().argsort().double()
    terms = standardise(torch.cat([drivers, drivers.abs(), design.volatility, ranks])).values
    squares = residual.square() / design.projector.kept
    strengths, rotation = torch.linalg.eigh(terms @ terms.T)
    terms, strengths, n = rotation.T @ terms, strengths.clamp(min=0), len(squares)
    point, ridge, variances = torch.zeros_like(strengths), float(n), torch.ones_like(squares)
    for _ in range(ROUNDS):
        ratios = squares / variances
        excess = ratios / ratios.mean() - 1
        step = (terms @ excess - ridge * point) / (strengths + ridge)
        point = point + step / (1 + 2 * (strengths @ step.square() / n).sqrt())
        fitted_terms = (strengths / (strengths + ridge)).sum()
        ridge = min(float(excess.var() * fitted_terms / (point @ point + 1e-300)) + 1, 1e6 * n)
        variances = (WIDEST * torch.tanh(point @ terms / WIDEST)).exp()
    return variances
