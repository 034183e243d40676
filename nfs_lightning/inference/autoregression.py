"""Whether the rows are a time series, and the autoregression that their residual follows."""

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.data.blocks import orthonormal_basis
from nfs_lightning.data.design import Design
from nfs_lightning.inference.noise import whiten

LONGEST_LAG, ROWS_PER_LAG = 12, 20
CLEAR_AUTOCORRELATION = 4.5
"""In standard errors."""


def is_serial(values: Tensor, design: Design) -> bool:
    """Whether variables (B, n) are autocorrelated beyond the factors, without which the residual's order is harmless.

    Sorting rows by the response makes the variables that matter look autocorrelated, so then most of them must be.
    """
    basis = orthonormal_basis(design.without(set(design.owners) - {None}).inputs.T)
    own_parts = values - values @ basis @ basis.T
    products = own_parts[:, 1:] * own_parts[:, :-1]
    error = torch.maximum(products.norm(dim=1), own_parts.square().sum(1) / values.shape[1] ** 0.5)
    clear = (products.sum(1).abs() > CLEAR_AUTOCORRELATION * error).float()
    steps = design.response.diff()
    if (steps >= 0).all() or (steps <= 0).all():
        return bool(clear.mean() > 0.5 and len(clear) > 5)
    return bool(clear.any())


def fit_autoregression(residual: Tensor, basis: Tensor, least_order: int = 0) -> tuple[float, ...]:
    """Coefficients of the order that BIC prefers, for a `residual` (n,) that was projected off `basis` (n, m).

    Projection takes persistence out of a series, so the fit alternates with generalised least squares on the basis.
    """
    residual, basis = residual.double().cpu(), basis.cpu()
    coefficients = _least_squares(residual.numpy(), least_order)
    for _ in range(6 if coefficients else 0):
        shift = torch.linalg.lstsq(whiten(basis.T, coefficients).T, whiten(residual, coefficients)).solution
        coefficients = _least_squares((residual - basis @ shift).numpy(), 1)
    return coefficients


def _least_squares(series: np.ndarray, least_order: int) -> tuple[float, ...]:
    longest = int(np.clip(len(series) // ROWS_PER_LAG, 1, LONGEST_LAG))
    windows = np.lib.stride_tricks.sliding_window_view(series, longest + 1)
    present, past, n = windows[:, -1], windows[:, -2::-1], len(windows)
    fits = [np.linalg.lstsq(past[:, :order], present)[0] for order in range(least_order, longest + 1)]
    errors = [np.mean((present - past[:, : len(fit)] @ fit) ** 2) + 1e-300 for fit in fits]
    best = fits[np.argmin(n * np.log(errors) + np.log(n) * np.arange(len(fits)))]
    growth = np.abs(np.roots([1, *-best])).max(initial=1)  # an explosive fit is pulled back to a unit root
    return tuple((best / growth ** np.arange(1, len(best) + 1)).tolist())
