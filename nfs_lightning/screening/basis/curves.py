"""The hidden layer that all solved heads share: a few smooth combinations of ReLU hinges in one variable."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.screening.basis.smoothing import BOUND, kernel, kernel_integral

CURVES = 5
KNOTS = torch.tensor([-2 * BOUND, *np.linspace(-2.4, 2.4, 13)], dtype=torch.float32)
"""The first knot lies below every value, so its hinge is a straight line."""
GRID_STEPS = 1024
GRID = torch.linspace(-BOUND, BOUND, int(2 * BOUND * GRID_STEPS) + 1, dtype=torch.float32)
"""The layer is the same for every variable, so it is evaluated once, here, and then looked up."""


@cache
def _mixing() -> tuple[Tensor, Tensor]:
    """Weights (CURVES, knots) and offsets (CURVES, 1) of curves that are orthonormal for a standard normal variable.

    The first is the variable itself. The others are the smoothest that are uncorrelated with it. Roughness is
    weighed by the root of the density, which keeps them from spending their freedom on the far tails.
    """
    grid = GRID.double()
    density = torch.softmax(-grid.square() / 2, 0)
    hinges = (grid - KNOTS[:, None]).relu()
    means = hinges @ density
    centred = hinges - means[:, None]
    whitening = torch.linalg.inv(torch.linalg.cholesky((centred * density) @ centred.T))
    slopes = whitening[1:] @ torch.gradient(hinges, dim=1)[0]
    _, rotation = torch.linalg.eigh((slopes * density.sqrt()) @ slopes.T)
    mixing = torch.cat([torch.eye(1, len(KNOTS)).to(grid), rotation.T[: CURVES - 1] @ whitening[1:]])
    mixing *= (mixing @ centred[:, -1:]).sign()
    return mixing.float(), -(mixing @ means[:, None]).float()


def curves(x: Tensor, out: Tensor | None = None) -> Tensor:
    """The curves' values (…, CURVES, n) at `x` (…, n)."""
    return _look_up(_value_table(), x, out)


def curve_derivatives(x: Tensor, bandwidth: float, order: int = 1) -> Tensor:
    """The curves' first or second smoothed derivatives (…, CURVES, n) at `x` (…, n)."""
    return _look_up(_derivative_table(bandwidth, order), x)


def bend_derivatives(x: Tensor, bandwidth: float) -> Tensor:
    """Likewise the first derivatives of all but the straight line."""
    return _look_up(_derivative_table(bandwidth, 1)[1:], x)


def _look_up(table: Tensor, x: Tensor, out: Tensor | None = None) -> Tensor:
    places = x.clamp(-BOUND, BOUND).mul_(GRID_STEPS).add_(BOUND * GRID_STEPS + 0.5).long()[..., None, :]
    shape = *x.shape[:-1], len(table), -1
    return torch.gather(table.to(x).expand(shape), -1, places.expand(shape), out=out)


@cache
def _value_table() -> Tensor:
    mixing, offsets = _mixing()
    return mixing @ (GRID - KNOTS[:, None]).relu() + offsets


@cache
def _derivative_table(bandwidth: float, order: int) -> Tensor:
    past_knot = (GRID - KNOTS[:, None]) / bandwidth
    return _mixing()[0] @ (kernel_integral(past_knot) if order == 1 else kernel(past_knot) / bandwidth)
