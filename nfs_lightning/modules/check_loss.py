"""The check loss of quantile regression, smoothed by convolution with a kernel, and its two derivatives.

With K the kernel, Φ its distribution function and h the bandwidth, the loss is ℓ(u) = E ρ_τ(u + hV) for V ~ K.
Every function is elementwise, and tensors of quantiles or bandwidths broadcast against the residual.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Kernel(NamedTuple):
    """A symmetric density K, its distribution function, and its excess E max(V − t, 0) for t ≥ 0."""

    density: Callable[[Tensor], Tensor]
    distribution: Callable[[Tensor], Tensor]
    excess: Callable[[Tensor], Tensor]


def _normal_density(t: Tensor) -> Tensor:
    return torch.exp(-0.5 * t.square()) / math.sqrt(2 * math.pi)


KERNELS = {
    "gaussian": Kernel(
        density=_normal_density,
        distribution=torch.special.ndtr,
        excess=lambda t: _normal_density(t) - t * torch.special.ndtr(-t),
    ),
    "logistic": Kernel(
        density=lambda t: torch.sigmoid(t) * torch.sigmoid(-t),
        distribution=torch.sigmoid,
        excess=lambda t: torch.log1p(torch.exp(-t)),
    ),
    "uniform": Kernel(
        density=lambda t: 0.5 * (t.abs() < 1).to(t.dtype),
        distribution=lambda t: 0.5 + 0.5 * t.clamp(-1, 1),
        excess=lambda t: (1 - t).relu().square() / 4,
    ),
    "epanechnikov": Kernel(
        density=lambda t: 0.75 * (1 - t.square()).relu(),
        distribution=lambda t: 0.5 + 0.25 * t.clamp(-1, 1) * (3 - t.clamp(-1, 1).square()),
        excess=lambda t: (1 - t).relu().pow(3) * (3 + t) / 16,
    ),
}


def check_loss(residual: Tensor, quantile: float | Tensor) -> Tensor:
    """The plain check loss ρ_τ(u) = u · (τ − 1{u < 0})."""
    return torch.maximum(quantile * residual, (quantile - 1) * residual)


def smoothed_check_loss(
    residual: Tensor, quantile: float | Tensor, bandwidth: float | Tensor, kernel: str = "gaussian"
) -> Tensor:
    """ℓ(u) = ρ_τ(u) + h · excess(|u|/h), which is convex and tends to ρ_τ as h → 0."""
    sign = 1 - 2 * (residual < 0).to(residual.dtype)  # never 0, so that autograd is right at u = 0 too
    size = sign * residual
    return (quantile - 0.5) * residual + 0.5 * size + bandwidth * KERNELS[kernel].excess(size / bandwidth)


def check_score(
    residual: Tensor, quantile: float | Tensor, bandwidth: float | Tensor, kernel: str = "gaussian"
) -> Tensor:
    """ℓ′(u) = τ − Φ(−u/h), between τ − 1 and τ."""
    return quantile - KERNELS[kernel].distribution(-residual / bandwidth)


def kernel_density(residual: Tensor, bandwidth: float | Tensor, kernel: str = "gaussian") -> Tensor:
    """ℓ″(u) = K(u/h)/h, whose mean over residuals estimates their density at zero."""
    return KERNELS[kernel].density(residual / bandwidth) / bandwidth
