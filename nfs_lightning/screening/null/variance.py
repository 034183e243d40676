"""A model of the noise's variance in each row, from what all variables share."""

import torch
from torch import Tensor

from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.screening.basis.design import MOST_LEADING, Design, tamed

ROUNDS, ROUNDS_PER_LEVERAGE = 30, 10
WIDEST = 5.0
"""No row's log variance lies further than this from the mean."""


def row_variances(design: Design, fitted: Tensor, residual: Tensor) -> Tensor:
    """Each row's relative variance (n,), by a gamma regression of the squared `residual` with a log link.

    Each source's ridge is set by the evidence (MacKay's rule). So noise of one size gets nearly equal variances, and
    the sources that do nothing do not shrink the one that matters.
    """
    sources = [*design.inputs[design.leading[: 2 * MOST_LEADING]], fitted, design.projector.weights.log()]
    drivers = tamed(torch.stack(sources), 4)
    ranks = design.volatility.argsort().argsort().double()
    terms = standardise(torch.cat([drivers, drivers.abs(), design.volatility, ranks])).values
    projector, squares = design.projector, residual.square()
    places = torch.arange(len(terms), device=terms.device)
    owners = torch.where(places < 2 * len(drivers), places % len(drivers), -1)  # the volatility's terms come last
    alike = (owners[:, None] == owners).to(terms)
    products, n = terms @ terms.T, len(squares)
    point, ridges, variances = terms.new_zeros(len(terms)), terms.new_full((len(terms),), n), torch.ones_like(squares)
    for number in range(ROUNDS):
        if number % ROUNDS_PER_LEVERAGE == 0:  # a fit takes more from a noisy row, and passes it on to the quiet ones
            kept = projector.with_variances(projector.weights * variances).kept
        ratios = squares / (kept * variances)
        excess = ratios / ratios.mean() - 1
        inverse = torch.linalg.inv(products + ridges.diag())
        step = inverse @ (terms @ excess - ridges * point)
        point = point + step / (1 + 2 * (step @ terms).square().mean().sqrt())
        fitted_terms = alike @ (1 - ridges * inverse.diagonal()).clamp(min=0)
        ridges = (excess.var() * fitted_terms / (alike @ point.square() + 1e-300) + 1).clamp(max=1e6 * n)
        variances = (WIDEST * torch.tanh(point @ terms / WIDEST)).exp()
    return variances
