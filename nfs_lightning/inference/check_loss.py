"""The check loss of quantile regression, smoothed by convolution with a kernel: its derivatives, and its minimum.

With K the kernel, Φ its distribution function and h the bandwidth, the loss is ℓ(u) = E ρ_τ(u + hV) for V ~ K.
The loss and its derivatives are elementwise; tensors of quantiles or bandwidths broadcast against the residual.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from nfs_lightning.inference.newton import Expansion, Minimum, Products, damped, minimise
from nfs_lightning.settings.declaration import require

TOLERANCE = 1e-11
"""On the objective of a fit, relative to its value."""


class Kernel(NamedTuple):
    """A symmetric density K, its distribution function, and its partial moment M(t) = E V·1{V > t}."""

    density: Callable[[Tensor], Tensor]
    distribution: Callable[[Tensor], Tensor]
    moment: Callable[[Tensor], Tensor]


def _normal_density(t: Tensor) -> Tensor:
    return (t * t).add_(math.log(2 * math.pi)).mul_(-0.5).exp_()


KERNELS = {
    "gaussian": Kernel(
        density=_normal_density,
        distribution=torch.special.ndtr,
        moment=_normal_density,
    ),
    "logistic": Kernel(
        density=lambda t: torch.sigmoid(t) * torch.sigmoid(-t),
        distribution=torch.sigmoid,
        moment=lambda t: -torch.sigmoid(t) * logsigmoid(t) - torch.sigmoid(-t) * logsigmoid(-t),
    ),
    "uniform": Kernel(
        density=lambda t: 0.5 * (t.abs() < 1).to(t.dtype),
        distribution=lambda t: 0.5 + 0.5 * t.clamp(-1, 1),
        moment=lambda t: (1 - t.square()).relu() / 4,
    ),
    "epanechnikov": Kernel(
        density=lambda t: 0.75 * (1 - t.square()).relu(),
        distribution=lambda t: 0.5 + 0.25 * t.clamp(-1, 1) * (3 - t.clamp(-1, 1).square()),
        moment=lambda t: (1 - t.square()).relu().square() * 3 / 16,
    ),
}


def check_loss(residual: Tensor, quantile: float | Tensor) -> Tensor:
    """The plain check loss ρ_τ(u) = u · (τ − 1{u < 0})."""
    return torch.maximum(quantile * residual, (quantile - 1) * residual)


def smoothed_check_loss(
    residual: Tensor, quantile: float | Tensor, bandwidth: float | Tensor, kernel: str = "gaussian"
) -> Tensor:
    """ℓ(u) = u · ℓ′(u) + h · M(u/h), which is convex in (u, h) together and tends to ρ_τ as h → 0."""
    score = check_score(residual, quantile, bandwidth, kernel)
    return residual * score + bandwidth * KERNELS[kernel].moment(residual / bandwidth)


def check_score(
    residual: Tensor, quantile: float | Tensor, bandwidth: float | Tensor, kernel: str = "gaussian"
) -> Tensor:
    """ℓ′(u) = τ − Φ(−u/h), between τ − 1 and τ."""
    return quantile - KERNELS[kernel].distribution(-residual / bandwidth)


def kernel_density(residual: Tensor, bandwidth: float | Tensor, kernel: str = "gaussian") -> Tensor:
    """ℓ″(u) = K(u/h)/h, whose mean over residuals estimates their density at zero."""
    return KERNELS[kernel].density(residual / bandwidth) / bandwidth


def fit_quantile(
    design: Any,
    response: Tensor,
    quantile: float,
    bandwidth: float,
    kernel: str = "gaussian",
    ridge: Any = 0.0,
    squares: Tensor | None = None,
) -> Minimum:
    """Minimise mean ℓ(response − design · β) + Σ ridge · β²/2. The first column of `design` (n, k) holds ones.

    Given the mean `squares` (k,) of columns that are about orthogonal, no Hessian is formed, and `design` can be
    anything that multiplies vectors from both sides.
    """
    response, count = response.clamp(-1e6, 1e6), len(response)  # beyond, only a row's sign matters

    def expand(point: Tensor) -> Expansion:
        residual = response - design @ point
        score, pull = check_score(residual, quantile, bandwidth, kernel), ridge * point
        loss = float(residual @ score) + bandwidth * float(KERNELS[kernel].moment(residual / bandwidth).sum())
        value = loss / count + float(pull @ point) / 2

        def hessian(damping: float) -> Tensor | Products:
            weights = damped(kernel_density(residual, bandwidth, kernel), residual, bandwidth, damping) / count
            if squares is not None:
                return Products(
                    lambda vector: (design @ vector).mul_(weights) @ design + ridge * vector,
                    weights.sum() * squares + ridge,
                )
            gram = (design.T * weights) @ design
            gram.diagonal().add_(ridge)
            return gram

        return Expansion(value, pull.sub(score @ design, alpha=1 / count), hessian, TOLERANCE * value)

    start = response.new_zeros(design.shape[1])
    start[0] = response.kthvalue(math.ceil(quantile * count)).values
    return minimise(expand, start)


def robust_spread(values: Tensor) -> Tensor:
    """The median absolute deviation of values (n,), as a normal standard deviation. Ties at the median are left out."""
    deviation = (values - values.median()).abs()
    return 1.4826 * deviation[deviation > 0].median()


def require_rows_beyond(quantile: float, least: int, rows: int) -> None:
    """Refuse a quantile that leaves fewer than `least` of the rows on one side."""
    needed = math.ceil(round(least / min(quantile, 1 - quantile), 6))
    message = f"Quantile {quantile:g} needs at least {needed} rows, to have {least} on each side, and there are {rows}."
    require(rows >= needed, message)
