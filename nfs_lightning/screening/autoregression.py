"""Whether the rows are a time series, and the autoregression that their residual follows."""

import numpy as np
import torch
from scipy import signal
from torch import Tensor

from nfs_lightning.runtime.blocks import orthonormal_basis, standardise
from nfs_lightning.screening.design import Design

LONGEST_LAG, ROWS_PER_LAG = 12, 20
MATCHING_ROUNDS, SIMULATED_VALUES = 10, 2**15
RANDOM_WALK = 0.97
"""The least lag-one autocorrelation that can pass for one."""
CLEAR_AUTOCORRELATION = 4.5
"""In standard errors."""


def is_serial(values: Tensor, design: Design) -> bool:
    """Whether variables (B, n) are autocorrelated beyond the factors, without which the residual's order is harmless.

    Sorting rows by the response can make any variable that matters look so, and then most of them must be.
    """
    own_parts = _own_parts(values, design)
    products = own_parts[:, 1:] * own_parts[:, :-1]
    error = torch.maximum(products.norm(dim=1), own_parts.square().sum(1) / values.shape[1] ** 0.5)
    clear = (products.sum(1).abs() > CLEAR_AUTOCORRELATION * error).float()
    return bool(clear.mean() > 0.5 if _is_sorted(design.response) else clear.any())


def are_random_walks(values: Tensor, design: Design) -> bool:
    """Whether the response and most variables (B, n) wander so slowly that no correction can keep a test's level."""

    def persistence(series: Tensor) -> float:
        return float(1 - (series.diff().square().sum(1) / series.square().sum(1) / 2).nanmedian())

    slowest = max(RANDOM_WALK, 1 - 15 / values.shape[1])
    response = standardise(design.response[None])[0]
    return persistence(values) > slowest and min(persistence(response), persistence(_own_parts(values, design))) > 0.75


def _own_parts(values: Tensor, design: Design) -> Tensor:
    """`values` less the factors and covariates; in rows sorted by the response, less the drift that sorting gives."""
    held = design.without(set(design.owners) - {None}).inputs
    if _is_sorted(design.response):
        places = torch.linspace(0, torch.pi, values.shape[1]).to(values)
        waves = (torch.arange(1, 9).to(values)[:, None] * places).cos()
        held = torch.cat([held, standardise(design.response[None])[0], waves])
    basis = orthonormal_basis(held.T)
    return values - values @ basis @ basis.T


def _is_sorted(response: Tensor) -> bool:
    return bool((response.diff() >= 0).all() or (response.diff() <= 0).all())


def fit_autoregression(residual: Tensor, basis: Tensor, always: bool = False) -> tuple[float, ...]:
    """The coefficients for a `residual` (n,) that was projected off `basis` (n, m); none if BIC finds it white.

    Every variable's test shares this one fit, so it takes many lags, to match the residual's own autocorrelations.
    Projection takes persistence out of a series, so the coefficients are moved until simulated series, projected
    likewise, give the fit that the residual gives. Generalised least squares would do the same for an exogenous basis,
    but finds a false unit root where the factors and the response share a trend.
    """
    series, span = residual.double().cpu().numpy()[None], basis.cpu().numpy()
    lags = int(np.clip(len(basis) // ROWS_PER_LAG, 1, LONGEST_LAG))
    if not always and _is_white(series, lags):
        return ()
    seen = _least_squares(series, lags)
    coefficients, tried = _stable(seen), []
    for _ in range(MATCHING_ROUNDS):
        mismatch = seen - _least_squares(projected_series(coefficients, span), lags)
        tried.append((np.linalg.norm(mismatch), tuple(coefficients.tolist())))
        coefficients = _stable(coefficients + mismatch)
    return min(tried)[1]  # near a unit root, later rounds can stray


def projected_series(coefficients: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Series (·, n) of the autoregression with unit innovations, always the same ones, projected off `basis`."""
    innovations = np.random.default_rng(0).standard_normal((1 + SIMULATED_VALUES // len(basis), len(basis)))
    series = signal.lfilter([1], [1, *-coefficients], innovations)
    return series - series @ basis @ basis.T


def _present_and_past(series: np.ndarray, lags: int) -> tuple[np.ndarray, np.ndarray]:
    windows = np.lib.stride_tricks.sliding_window_view(series, lags + 1, axis=1).reshape(-1, lags + 1)
    return windows[:, -1], windows[:, -2::-1]


def _is_white(series: np.ndarray, lags: int) -> bool:
    present, past = _present_and_past(series, lags)
    explained = np.cumsum((present @ np.linalg.qr(past).Q) ** 2) / (present @ present)
    n = len(present)
    return bool((n * np.log1p(-explained.clip(max=1 - 1e-12)) + np.log(n) * np.arange(1, lags + 1) >= 0).all())


def _least_squares(series: np.ndarray, lags: int) -> np.ndarray:
    present, past = _present_and_past(series, lags)
    return np.linalg.lstsq(past.T @ past, past.T @ present)[0]


def _stable(coefficients: np.ndarray) -> np.ndarray:
    """An explosive autoregression pulled back to a unit root."""
    growth = np.abs(np.roots([1, *-coefficients])).max(initial=1)
    return coefficients / growth ** np.arange(1, len(coefficients) + 1)
