"""Many p-values at once: adjusting them, and combining them into one."""

import numpy as np
from scipy import special, stats

SMALLEST_P = 1e-300


def adjust(p_values: np.ndarray, correction: str = "bh", count: int | None = None) -> np.ndarray:
    """q-values by Benjamini–Hochberg ("bh"), Benjamini–Yekutieli ("by") or Holm ("holm"). NaN stays, uncounted.

    If these are only the smallest of `count` p-values, the others are taken to be one.
    """
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    q_values, ordered = np.full(len(p_values), np.nan), p_values[order]
    count, ranks = len(order) if count is None else count, np.arange(1, len(order) + 1)
    if correction == "holm":
        q_values[order] = np.maximum.accumulate(ordered * (count + 1 - ranks)).clip(max=1)
    elif len(order):
        harmonic = special.digamma(count + 1) + np.euler_gamma if correction == "by" else 1
        q_values[order] = (stats.false_discovery_control(ordered) * count / len(order) * harmonic).clip(max=1)
    return q_values


def cauchy_combination(p_values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """One p-value from those along the last axis, whatever their dependence (Liu and Xie). NaN is left out.

    Each is held a little below one, where it could otherwise cancel any amount of evidence from the rest.
    """
    weights = weights * np.isfinite(p_values)
    total = weights.sum(-1, keepdims=True)
    shares = weights / np.where(total > 0, total, 1)
    variates = 1 / np.tan(np.pi * np.clip(p_values, SMALLEST_P, 1 - 0.05 * shares * (1 - shares)))
    return np.where(total[..., 0] > 0, np.arctan2(1, np.nansum(variates * shares, -1)) / np.pi, np.nan)


def harmonic_combination(p_values: np.ndarray) -> float:
    """One p-value from many (Wilson's harmonic mean), which needs only their small values to be right. NaN is left out.

    The mean of d independent reciprocals tends to Landau's law. Dependence makes that err on the safe side.
    """
    tested = p_values[np.isfinite(p_values)].clip(min=SMALLEST_P)
    if len(tested) < 2:
        return float(tested[0]) if len(tested) else np.nan
    centre = np.log(len(tested) * np.pi / 2) + 1 - np.euler_gamma
    return float(stats.landau.sf(np.mean(1 / tested), centre, np.pi / 2).clip(min=SMALLEST_P))


def inflation(p_values: np.ndarray) -> float:
    """The χ² of the p-values' lower quartile, over what chance gives. NaN if there are none."""
    return float(special.chdtri(1, np.quantile(p_values, 0.25)) / special.chdtri(1, 0.25)) if len(p_values) else np.nan
