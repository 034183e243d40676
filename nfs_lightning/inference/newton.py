"""Newton's method with Levenberg–Marquardt damping, for the smoothed check loss.

The loss is almost linear a few bandwidths from zero, so its Hessian can be singular far from the minimum. Damping
gives each row a share of the curvature 1/(h + |u|) of iteratively reweighted least squares, which never vanishes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

MAX_STEPS = 200
FIRST_DAMPING, LEAST_DAMPING = 1e-2, 1e-10
STEP_PRECISION, MOST_PRODUCTS = 0.03, 200
"""Conjugate gradients stop at this share of the gradient. Newton's next step mends what they leave."""


class Expansion(NamedTuple):
    """A convex function near one point."""

    value: float
    gradient: Tensor
    hessian: Callable[[float], Any]
    """The Hessian at a given damping: a matrix, or `Products`."""
    tolerance: float
    """The point counts as the minimum once a Newton step promises to gain no more than this."""
    rows: tuple[Tensor, ...] = ()
    """Any values for each row that the caller wants to have at the minimum."""


class Products(NamedTuple):
    """A Hessian that is too large to form: its product with a vector (k,), and about its diagonal (k,)."""

    times: Callable[[Tensor], Tensor]
    diagonal: Tensor

    def solve(self, gradient: Tensor) -> Tensor:
        """The Newton step, by conjugate gradients."""
        step, left, direction = torch.zeros_like(gradient), gradient.clone(), gradient / self.diagonal
        first = size = float(left @ direction)
        for _ in range(MOST_PRODUCTS):
            if size <= STEP_PRECISION**2 * first:
                break
            image = self.times(direction)
            length = size / float(direction @ image)
            step.add_(direction, alpha=length)
            scaled = left.sub_(image, alpha=length) / self.diagonal
            previous, size = size, float(left @ scaled)
            direction = scaled.add_(direction, alpha=size / previous)
        return step


class Minimum(NamedTuple):
    point: Tensor
    expansion: Expansion
    converged: bool
    history: list[tuple[float, float]]
    """The value, and the gain that the next step promised, at each step."""


def damped(curvature: Tensor, residual: Tensor, bandwidth: float, damping: float) -> Tensor:
    """Each row's weight (n,) in the Hessian: its curvature plus its damping."""
    return torch.add(curvature, residual.abs().add_(bandwidth).reciprocal_(), alpha=damping)


def minimise(
    expand: Callable[[Tensor], Expansion],
    start: Tensor,
    move: Callable[[Tensor, Tensor], Tensor] = torch.sub,
) -> Minimum:
    """Minimise from `start` (k,). `move(point, step)` subtracts a step, and may shorten it to stay in the domain."""
    point, here, damping, history = start, expand(start), FIRST_DAMPING, []
    for _ in range(MAX_STEPS):
        step = _solve(here.hessian(damping), here.gradient)
        promised = float(step @ here.gradient) / 2
        history.append((here.value, promised))
        if abs(promised) * max(1, damping / FIRST_DAMPING) <= here.tolerance:
            return Minimum(point, here, True, history)
        trial = move(point, step)
        there = expand(trial)
        if there.value < here.value:
            point, here, damping = trial, there, max(damping / 10, LEAST_DAMPING)
        else:
            damping = max(damping * 10, FIRST_DAMPING)
    return Minimum(point, here, False, history)


def _solve(hessian: Tensor | Products, gradient: Tensor) -> Tensor:
    return hessian.solve(gradient) if isinstance(hessian, Products) else torch.linalg.solve_ex(hessian, gradient).result
