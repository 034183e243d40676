"""Many p-values at once: adjusting them, and combining them into one."""

import numpy as np

SMALLEST_P = 1e-300


def adjust(p_values: np.ndarray, correction: str = "bh") -> np.ndarray:
    """q-values by Benjamini–Hochberg ("bh"), Benjamini–Yekutieli ("by") or Holm ("holm"). NaN stays, uncounted."""
    count = int(np.isfinite(p_values).sum())
    order, ranks = np.argsort(p_values)[:count], np.arange(1, count + 1)
    if correction == "holm":
        ordered = np.maximum.accumulate(p_values[order] * ranks[::-1])
    else:
        penalty = (1 / ranks).sum() if correction == "by" else 1
        ordered = np.minimum.accumulate((p_values[order] * penalty * count / ranks)[::-1])[::-1]
    q_values = np.full(len(p_values), np.nan)
    q_values[order] = np.minimum(ordered, 1)
    return q_values


def cauchy_combination(p_values: np.ndarray) -> np.ndarray:
    """One p-value from those along the last axis, whatever their dependence (Liu and Xie). NaN is left out.

    Each is held a little below one, where it could otherwise cancel any amount of evidence from the rest.
    """
    count = np.isfinite(p_values).sum(-1, keepdims=True)
    shares = 1 / np.maximum(count, 1)
    variates = 1 / np.tan(np.pi * np.clip(p_values, SMALLEST_P, 1 - 0.05 * shares * (1 - shares)))
    return np.where(count[..., 0] > 0, np.arctan2(1, np.nansum(variates * shares, -1)) / np.pi, np.nan)
