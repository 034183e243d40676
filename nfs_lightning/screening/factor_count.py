"""How many factors to condition on. Too few invalidates every p-value and a few too many costs little."""

import numpy as np

MOST_FACTORS = 40
SPARE_FACTORS = 4
EDGE_WINDOW = 5
LOCAL_COLUMNS, LOCAL_FRACTION, LOCAL_SHARE = 50, 1 / 6, 0.025


def factor_limit(n: int, d: int) -> int:
    """The most factors that the automatic count may use on n rows and d columns."""
    return max(1, min(MOST_FACTORS, n // 6, d // 4))


def diversified(loadings: np.ndarray, shares: np.ndarray, d: int) -> np.ndarray:
    """Whether each component, with `loadings` (·, k) on d usable columns, may serve as a factor.

    A small component that rests on a few columns is just a clump of neighbours, such as linked markers. To condition
    on it would be to test those columns given themselves.
    """
    squares = np.square(loadings)
    spread = squares.sum(0) ** 2 / np.einsum("jk,jk->k", squares, squares)
    return (spread >= min(LOCAL_COLUMNS, LOCAL_FRACTION * d)) | (shares >= LOCAL_SHARE)


def information_count(shares: np.ndarray, n: int, d: int, limit: int, persistent: bool) -> int:
    """Bai and Ng's IC₂, from the leading components' `shares` of the variance.

    `persistent` noise piles up in a few slow components, so the penalty then grows with the last share in the scree.
    """
    unexplained = np.maximum(1 - np.cumsum(np.r_[0, shares[:limit]]), 1e-12)
    noise = max((n + d) / (n * d), persistent * shares[-1] / unexplained[-1])
    return int(np.argmin(np.log(unexplained) + noise * np.log(min(n, d)) * np.arange(len(unexplained))))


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


def count_factors(shares: np.ndarray, scores: np.ndarray, d: int) -> tuple[int, int]:
    """How many factors the components with unit `scores` (n, k) show, and the larger number to condition on."""
    if not len(shares):
        return 0, 0
    n, last = len(scores), scores[:, -EDGE_WINDOW:]
    limit, persistent = factor_limit(n, d), (last[1:] * last[:-1]).sum(0).min() > 0.5
    evident = max(information_count(shares, n, d, limit, persistent), edge_count(shares, limit))
    return evident, min(limit, evident + SPARE_FACTORS)
