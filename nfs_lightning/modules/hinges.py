"""The hidden layer that all solved heads share: a few smooth combinations of ReLU hinges in one variable."""

from functools import cache

import torch
from torch import Tensor

from nfs_lightning.modules.smoothing import BOUND, kernel, kernel_integral

CURVES = 5
KNOTS = torch.cat([torch.tensor([-2 * BOUND]), torch.linspace(-2.4, 2.4, 13)])
"""The first knot lies below every value, so its hinge is a straight line."""
GRID_STEPS = 1024
"""Points per unit in the tables of smoothed derivatives."""


@cache
def _mixing() -> tuple[Tensor, Tensor]:
    """Weights (CURVES, knots) and offsets (CURVES, 1) of curves that are orthonormal for a standard normal variable.

    The first is the variable itself. The others are the smoothest that are uncorrelated with it. Roughness is
    weighed by the root of the density, which keeps them from spending their freedom on the far tails.
    """
    grid = torch.linspace(-BOUND, BOUND, 4001, dtype=torch.float64)
    density = torch.softmax(-grid.square() / 2, 0)
    hinges = (grid - KNOTS[:, None]).relu()
    means = hinges @ density
    centred = hinges - means[:, None]
    whitening = torch.linalg.inv(torch.linalg.cholesky((centred * density) @ centred.T))
    slopes = whitening[1:] @ torch.gradient(hinges, dim=1)[0]
    _, rotation = torch.linalg.eigh((slopes * density.sqrt()) @ slopes.T)
    mixing = torch.cat([whitening[:1], rotation.T[: CURVES - 1] @ whitening[1:]])
    mixing *= (mixing @ centred[:, -1:]).sign()
    return mixing.float(), -(mixing @ means[:, None]).float()


def curves(x: Tensor) -> Tensor:
    """The curves' values (B, CURVES, n) at `x` (B, n)."""
    mixing, offsets = (part.to(x) for part in _mixing())
    return torch.baddbmm(offsets, mixing.expand(len(x), -1, -1), (x[:, None] - KNOTS.to(x)[:, None]).relu_())


def curve_derivatives(x: Tensor, bandwidth: float, order: int = 1) -> Tensor:
    """The curves' first or second smoothed derivatives (B, CURVES, n) at `x` (B, n)."""
    table = _derivative_table(bandwidth, order).to(x)
    places = (x.clamp(-BOUND, BOUND) + BOUND).mul_(GRID_STEPS).round_().long()
    return table.expand(len(x), -1, -1).gather(2, places[:, None].expand(-1, CURVES, -1))


@cache
def mean_square_slopes(bandwidth: float) -> Tensor:
    """Each curve's mean squared smoothed derivative (CURVES,), for a standard normal variable."""
    sample = torch.special.ndtri((torch.arange(2000) + 0.5) / 2000)
    return curve_derivatives(sample[None], bandwidth)[0].square().mean(1)


@cache
def _derivative_table(bandwidth: float, order: int) -> Tensor:
    past_knot = (torch.linspace(-BOUND, BOUND, int(2 * BOUND * GRID_STEPS) + 1) - KNOTS[:, None]) / bandwidth
    return _mixing()[0] @ (kernel_integral(past_knot) if order == 1 else kernel(past_knot) / bandwidth)
