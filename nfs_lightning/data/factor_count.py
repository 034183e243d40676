"""How many factors to condition on. Too few invalidates every p-value and a few too many costs little."""

import numpy as np

MOST_FACTORS = 40
SPARE_FACTORS = 4
EDGE_WINDOW = 5


def factor_limit(n: int, d: int) -> int:
    """The most factors that the automatic count may use on n rows and d columns."""
    return max(1, min(MOST_FACTORS, n // 6, d // 4))


def information_count(shares: np.ndarray, n: int, d: int, limit: int) -> int:
    """Bai and Ng's IC₂, from the leading components' `shares` of the variance."""
    unexplained = np.maximum(1 - np.cumsum(np.r_[0, shares[:limit]]), 1e-12)
    penalty = (n + d) / (n * d) * np.log(min(n, d))
    return int(np.argmin(np.log(unexplained) + penalty * np.arange(len(unexplained))))


def edge_count(shares: np.ndarray, limit: int) -> int:
    """Onatski's count: the last gap in the scree that is too wide for the edge of the noise. Finds weak factors."""
    count = limit = min(limit, len(shares) - EDGE_WINDOW)
    if limit < 1:
        return 0
    gaps = -np.diff(shares[: limit + 1])
    for _ in range(4):
        edge = np.arange(count, count + EDGE_WINDOW)
        slope = np.polyfit(edge ** (2 / 3), shares[edge], 1)[0]
        count = int(np.flatnonzero(np.r_[True, gaps > 2 * abs(slope) + 1e-12])[-1])
    return count


def count_factors(shares: np.ndarray, n: int, d: int) -> tuple[int, int]:
    """The number of factors that the scree shows, and the larger number to condition on."""
    limit = factor_limit(n, d)
    evident = max(information_count(shares, n, d, limit), edge_count(shares, limit))
    return evident, min(limit, evident + SPARE_FACTORS)
