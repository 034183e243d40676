"""Whether the rows are a time series, and the autoregression that their noise follows."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import fft, signal
from torch import Tensor

ROWS_PER_LAG, LONGEST_LAG = 10, 100
ROUNDS = 6
RANDOM_WALK = 0.97
"""The least lag-one autocorrelation that can pass for one."""
CLEAR_AUTOCORRELATION = 4.5
"""In standard errors. One white series in 150,000 reaches it."""


def are_serial(own_parts: Tensor, response: Tensor, expected: float = 0.0) -> bool:
    """Whether any of the variables' own parts (B, n) is autocorrelated, without which the noise's order is harmless.

    `expected` is the autocorrelation that independent rows would show. Sorting rows by the response makes any variable
    that matters look serial, so the drift that it gives is then taken out, and most variables must look so still.
    """
    n, groups = len(response), _groups(response)
    is_sorted = len(groups) > 0 or _is_sorted(response)
    if is_sorted:
        waves = (torch.arange(9).to(response)[:, None] * torch.linspace(0, torch.pi, n).to(response)).cos()
        drift = torch.linalg.qr(
            torch.cat([waves, groups if len(groups) else response[None] / response.abs().max()]).T
        ).Q
        own_parts = own_parts - own_parts @ drift @ drift.T
    products = own_parts[:, 1:] * own_parts[:, :-1]
    error = torch.maximum(products.norm(dim=1), own_parts.square().sum(1) / n**0.5)
    clear = ((products.sum(1) - expected * own_parts.square().sum(1)).abs() > CLEAR_AUTOCORRELATION * error).float()
    return bool(clear.mean() > 0.5 if is_sorted else clear.any())


def are_random_walks(values: Tensor, own_parts: Tensor, response: Tensor) -> bool:
    """Whether the centred response and most variables (B, n) wander too slowly for any correction to keep a level."""

    def persistence(series: Tensor) -> float:
        return float(1 - (series.diff().square().sum(1) / series.square().sum(1) / 2).nanmedian())

    slowest = max(RANDOM_WALK, 1 - 15 / len(response))
    wander = persistence(values) > slowest and min(persistence(response[None]), persistence(own_parts)) > 0.75
    return wander and not _is_moving_sum(response) and are_serial(own_parts, response)


def _is_moving_sum(response: Tensor) -> bool:
    """A sum over a window is no walk, however slow: each step is taken back when its term leaves the window. The steps
    then have an autocorrelation of −1/2 at that lag, where a walk's have none."""
    steps, n = np.diff(response.cpu().numpy()), len(response) - 1
    products = signal.correlate(steps - steps.mean(), steps - steps.mean())[n - 1 :]
    return bool(products[2 : n // 4].min(initial=0) < -max(1 / 4, CLEAR_AUTOCORRELATION / n**0.5) * products[0])


def _is_sorted(response: Tensor) -> bool:
    """Whether nineteen in twenty steps go one way, so that a few misplaced rows do not hide the sorting."""
    steps = response.diff().sign()
    return bool(steps.sum().abs() >= 0.9 * steps.abs().sum())


def _groups(response: Tensor) -> Tensor:
    """Indicators (·, n) of all but one of a few values, if the rows are listed by value: as cases after controls are,
    perhaps in two batches. Most rows then lie in their value's longest run, which spells in a series do not."""
    values, codes = response.unique(return_inverse=True)
    owners, lengths = codes.unique_consecutive(return_counts=True)
    longest = lengths.new_zeros(len(values)).scatter_reduce(0, owners, lengths, "amax")
    is_grouped = len(values) <= len(response) ** 0.5 and longest.sum() > len(response) / 2
    return (response == values[1 : len(values) if is_grouped else 0, None]).to(response)


class Autoregression(NamedTuple):
    """eₜ = Σₖ coefficientsₖ eₜ₋ₖ + innovationₜ."""

    coefficients: tuple[float, ...]
    evidence: float
    """Twice the log likelihood that it gains over white noise, less BIC's penalty."""
    restored: float
    """The share of generalised least squares' change to the residual that was taken for noise."""


def fit_autoregression(residual: Tensor, basis: Tensor) -> Autoregression:
    """The autoregression of noise that left `residual` (n,) when it was projected off `basis` (n, m).

    Projection takes persistence out of a series, so Burg's fit alternates with generalised least squares, which puts it
    back, along with its own uncertainty (EM for the restricted likelihood). That estimate serves the noise alone:
    scores stay those of ordinary least squares, which hold for overlapping forecasts too. Every variable's test shares
    this one fit, so its order errs upward: AIC's, and at least ∛n.

    Where the basis holds y's past, as its lags and the factors of a forecast do, generalised least squares is biased.
    So its change is shrunk by as much as it exceeds what projection could have taken (Hausman's χ², with two standard
    deviations to spare).
    """
    series, span, n = residual.double().cpu().numpy(), basis.cpu().numpy(), len(residual)
    orders, noise, evidence = np.arange(1, np.clip(n // ROWS_PER_LAG, 1, LONGEST_LAG) + 1), series[None], []
    for _ in range(ROUNDS):
        gains = -n * np.cumsum(np.log1p(-(_reflections(noise[:1], len(orders)) ** 2)))
        evidence.append(float(np.max(gains - np.log(n) * orders)))
        order = min(max(orders[np.argmax(gains - 2 * orders)], round(n ** (1 / 3))), len(orders))
        coefficients = _coefficients(_reflections(noise, order))
        whitened = signal.lfilter(np.r_[1, -coefficients], [1], np.c_[span, series], axis=0)[order:]
        left, sizes, right = np.linalg.svd(whitened[:, :-1], full_matrices=False)
        fit, directions = whitened[:, -1] @ left, right @ span.T / sizes.clip(min=1e-3 * sizes[0])[:, None]
        spread = np.linalg.norm(whitened[:, -1] - left @ fit) / max(len(left) - len(fit), 1) ** 0.5
        change, coloured = fit @ directions, signal.lfilter([1], np.r_[1, -coefficients], span[::-1], axis=0)
        discord = np.square(np.linalg.lstsq(coloured.T, change @ span)[0]).sum() / max(spread**2, 1e-30)
        restored = min(1.0, (len(fit) + 2 * (2 * len(fit)) ** 0.5) / max(float(discord), 1e-30))
        noise = np.vstack([series - restored * change, spread * directions])
    return Autoregression(tuple(coefficients.tolist()), evidence[0], restored)


def lagged_products(later: Tensor, earlier: Tensor) -> Tensor:
    """Σₜ laterₜ earlierₜ₋ₗ (·, n) for each l ≥ 0."""
    n = later.shape[1]
    length = fft.next_fast_len(2 * n, real=True)
    return torch.fft.irfft(torch.fft.rfft(later, length) * torch.fft.rfft(earlier, length).conj(), length)[:, :n]


def _reflections(series: np.ndarray, order: int) -> np.ndarray:
    """Burg's partial autocorrelations (order,), pooled over `series` (·, n)."""
    forward, backward, reflections = series, series, np.zeros(order)
    for lag in range(order):
        forward, backward = forward[:, 1:], backward[:, :-1]
        energy = np.einsum("ij,ij", forward, forward) + np.einsum("ij,ij", backward, backward)
        reflections[lag] = reflection = 2 * np.einsum("ij,ij", forward, backward) / (energy * (1 + 1e-9) + 1e-30)
        forward, backward = forward - reflection * backward, backward - reflection * forward
    return reflections


def _coefficients(reflections: np.ndarray) -> np.ndarray:
    """Levinson's recursion. Any partial autocorrelations inside (−1, 1) give a stationary series."""
    coefficients = np.zeros(0)
    for reflection in reflections:
        coefficients = np.append(coefficients - reflection * coefficients[::-1], reflection)
    return coefficients
