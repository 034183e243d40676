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


def fit_autoregression(residual: Tensor, basis: Tensor, always: bool = False) -> tuple[float, ...]:
    """The coefficients for a `residual` (n,) that was projected off `basis` (n, m); none if BIC finds it white.

    Every variable's test shares this one fit, so it takes many lags, to match the residual's own autocorrelations.
    Projection takes persistence out of a series, so it alternates with generalised least squares on the basis.
    """
    residual, basis = residual.double().cpu(), basis.cpu()
    lags = int(np.clip(len(residual) // ROWS_PER_LAG, 1, LONGEST_LAG))
    if not always and _is_white(residual.numpy(), lags):
        return ()
    coefficients = _least_squares(residual.numpy(), lags)
    for _ in range(6):
        shift = torch.linalg.lstsq(whiten(basis.T, coefficients).T, whiten(residual, coefficients)).solution
        coefficients = _least_squares((residual - basis @ shift).numpy(), lags)
    return coefficients


def _present_and_past(series: np.ndarray, lags: int) -> tuple[np.ndarray, np.ndarray]:
    windows = np.lib.stride_tricks.sliding_window_view(series, lags + 1)
    return windows[:, -1], windows[:, -2::-1]


def _is_white(series: np.ndarray, lags: int) -> bool:
    present, past = _present_and_past(series, lags)
    explained = np.cumsum((present @ np.linalg.qr(past).Q) ** 2) / (present @ present)
    n = len(present)
    return bool((n * np.log1p(-explained.clip(max=1 - 1e-12)) + np.log(n) * np.arange(1, lags + 1) >= 0).all())


def _least_squares(series: np.ndarray, lags: int) -> tuple[float, ...]:
    present, past = _present_and_past(series, lags)
    fit = np.linalg.lstsq(past, present)[0]
    growth = np.abs(np.roots([1, *-fit])).max(initial=1)  # an explosive fit is pulled back to a unit root
    return tuple((fit / growth ** np.arange(1, lags + 1)).tolist())
