"""Which principal components are factors, and the folds of columns that a factor must be spread over."""

import numpy as np
import pandas as pd

MOST_FACTORS, SPARE_FACTORS, ROWS_PER_FACTOR = 40, 4, 6
FEW_FACTORS = 8
"""The count where the scree has no end, spares included. More would swallow linked columns, as the products of them
all would, and the background takes the rest."""
EDGE_WINDOW = 5
FOLDS = 8
CLUMP = 50
"""Fewer columns than this are a clump, unless they are a fold's worth. To hold their mean fixed would take a visible
part of each one's own effect with it."""


def factor_limit(n: int, d: int) -> int:
    """The most factors that the automatic count may use on n rows and d columns."""
    return max(1, min(MOST_FACTORS, n // ROWS_PER_FACTOR, d // 4))


def affordable(values: np.ndarray, clusters: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Which of the `wanted` components (k,), with these `values` (n, k), the `clusters` (n, ways) can pay for.

    What lies between clusters is paid for in clusters, not rows, and may take a sixth of them. Otherwise the clusters'
    own noise would pass for factors, and take all of a response that varies only between them.
    """
    values = (values - values.mean(0)) / np.maximum(values.std(0), 1e-300)
    means = [pd.DataFrame(values).groupby(way).transform("mean").to_numpy() for way in clusters.T]
    costs, budgets = np.square(means).mean(1).T, np.array([len(np.unique(way)) / ROWS_PER_FACTOR for way in clusters.T])
    kept = wanted.copy()
    for place in np.flatnonzero(wanted):
        kept[place] = (costs[place] <= budgets).all()
        budgets -= kept[place] * costs[place]
    return kept


def can_carry_background(n: int, d: int) -> bool:
    """Whether the folds are large enough. Given r factors and all the other folds, two columns of one fold have a
    squared correlation near r/(d/FOLDS)², and n times that is what a dominant cause adds to the other's χ²."""
    return n * FEW_FACTORS / (d / FOLDS) ** 2 < 2


def count_factors(shares: np.ndarray, scores: np.ndarray, d: int) -> int:
    """How many of the components with unit `scores` (n, k) stand out: the larger of two counts, since too few factors
    invalidate every p-value and a few too many cost little."""
    if not len(shares):
        return 0
    n, last = len(scores), scores[:, -EDGE_WINDOW:]
    limit, persistent = factor_limit(n, d), (last[1:] * last[:-1]).sum(0).min() > 0.5
    return max(_information_count(shares, n, d, limit, persistent), _edge_count(shares, limit))


def _information_count(shares: np.ndarray, n: int, d: int, limit: int, persistent: bool) -> int:
    """Bai and Ng's IC₂, from the leading components' `shares` of the variance.

    `persistent` noise piles up in a few slow components, so the penalty then grows with the last share in the scree.
    """
    unexplained = np.maximum(1 - np.cumsum(np.r_[0, shares[:limit]]), 1e-12)
    noise = max((n + d) / (n * d), persistent * shares[-1] / unexplained[-1])
    return int(np.argmin(np.log(unexplained) + noise * np.log(min(n, d)) * np.arange(len(unexplained))))


def _edge_count(shares: np.ndarray, limit: int) -> int:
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


def spread_and_folds(correlations: np.ndarray, content_order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each component (k,) is spread enough to be a factor, and each column's fold (d,).

    `correlations` (d, k) are the columns' with the components, and `content_order` lists the usable columns. A factor
    rests on more than a clump of columns, and on no fold for most of its weight. Folds are runs where neighbouring
    columns are linked, and otherwise ignore the columns' order. A clump is kept within one.
    """
    usable, folds = np.sort(content_order), np.zeros(len(correlations), dtype=np.int64)
    weights = np.square(correlations)
    weights /= weights.sum(0)
    is_clump = 1 / np.square(weights).sum(0) < min(CLUMP, len(usable) / FOLDS)
    places = np.arange(len(usable))
    if linked := _are_linked(correlations[usable]):
        folds[usable] = places * FOLDS // len(usable)
    else:
        folds[content_order] = places % FOLDS
    in_clumps = np.square(correlations[:, is_clump]).sum(1)
    members = np.argsort(-in_clumps)[: np.count_nonzero(in_clumps > 1 / 3)]
    if len(members):
        patterns = correlations[members][:, is_clump] / np.sqrt(in_clumps[members, None])
        folds[members] = folds[members[(np.square(patterns @ patterns.T) > 1 / 2).argmax(1)]]
    heaviest = np.max([weights[folds == fold].sum(0) for fold in range(FOLDS)], axis=0)
    return ~is_clump & ~(linked & (heaviest > 1 / 2)), folds


def _are_linked(correlations: np.ndarray) -> bool:
    """Whether neighbouring columns load twice as much alike as columns a quarter of a fold apart."""
    patterns = correlations / np.linalg.norm(correlations, axis=0)
    patterns /= np.maximum(np.linalg.norm(patterns, axis=1, keepdims=True), 1e-300)
    far = max(len(patterns) // (4 * FOLDS), 2)
    if len(patterns) <= far:
        return False
    near, apart = (np.square(np.einsum("jk,jk->j", patterns[lag:], patterns[:-lag])).mean() for lag in (1, far))
    return bool(near > 2 * apart)
