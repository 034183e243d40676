"""P-values from a pool of statistics that were simulated under the null."""

import numpy as np
from scipy import special

from nfs_lightning.inference.multiplicity import SMALLEST_P

TAIL_SHARE, LEAST_TAIL_DRAWS = 0.02, 80


def pooled_p_values(statistics: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """The share of the sorted `pool` above each statistic. Past its last 2%, an exponential tail takes over.

    The tail's scale is the mean excess plus one standard error, so that its own noise errs on the safe side.
    """
    size = len(pool)
    if size < 2 * LEAST_TAIL_DRAWS:  # hardly any variable could be tested in this way
        return np.full(len(statistics), np.nan)
    beyond = max(LEAST_TAIL_DRAWS, int(TAIL_SHARE * size))
    edge = pool[-beyond - 1]
    scale = max(float(pool[-beyond:].mean() - edge), 1e-3) * (1 + beyond**-0.5)
    body = np.interp(statistics, pool, np.arange(size, 0, -1) / size)
    tail = (beyond + 1) / size * np.exp(-np.maximum(statistics - edge, 0) / scale)
    return np.maximum(np.where(statistics > edge, tail, body), SMALLEST_P)


def normal_p_values(statistics: np.ndarray) -> np.ndarray:
    """Two-sided p-values from the paper's normal limit."""
    return np.maximum(2 * special.ndtr(-np.abs(statistics)), SMALLEST_P)
