"""The smoothed derivative (10), with the biweight kernel K(a) = 15/16 · (1 − a²)²."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import special
from torch import Tensor

BOUND = 4.0
"""The paper's b: variables are clipped to [−b, b]."""
NODES, WEIGHTS = special.roots_legendre(32)


def kernel(a: Tensor) -> Tensor:
    return 15 / 16 * (1 - a.square()).clamp(min=0).square()


def kernel_integral(a: Tensor) -> Tensor:
    """∫ K up to a: the smoothed derivative of a ReLU hinge, a bandwidths past its knot."""
    a = a.clamp(-1, 1)
    return 0.5 + a * (15 - 10 * a**2 + 3 * a**4) / 16


def interior(x: Tensor, bandwidth: float) -> Tensor:
    """One where x lies in the interior set [−b + h, b − h], else zero."""
    return x.detach().abs().le_(BOUND - bandwidth)


def smoothed(function: Callable[[Tensor], Tensor], x: Tensor, bandwidth: float) -> Tensor:
    """gˢ(x) = ∫ g(x − ah) K(a) da, by Gauss–Legendre quadrature."""
    return _integrate(function, x, bandwidth, kernel(torch.from_numpy(NODES)).numpy())


def smoothed_derivative(function: Callable[[Tensor], Tensor], x: Tensor, bandwidth: float) -> Tensor:
    """(10): ∫ g(x − ah) K̇(a) da / h, by Gauss–Legendre quadrature."""
    return _integrate(function, x, bandwidth, -15 / 4 * NODES * (1 - NODES**2) / bandwidth)


def _integrate(function: Callable[[Tensor], Tensor], x: Tensor, bandwidth: float, heights: np.ndarray) -> Tensor:
    total = torch.zeros_like(x)
    for node, weight in zip(NODES.tolist(), (WEIGHTS * heights).tolist(), strict=True):
        total = total + weight * function(x - node * bandwidth)
    return total


def difference_offsets(count: int) -> Tensor:
    """`count` evenly spread quantiles of the density −2aK̇(a) on [0, 1], for which a² ~ Beta(3/2, 2).

    For a drawn from it, (g(x + ah) − g(x − ah)) / 2ah is unbiased for (10).
    """
    return torch.from_numpy(special.betaincinv(1.5, 2, (np.arange(count) + 0.5) / count) ** 0.5).float()
