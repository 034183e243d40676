"""Rows that repeat a unit, an id or each other are not independent: make them clusters, unless the user gave some."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from nfs_lightning.data.cells import Variable
from nfs_lightning.data.columns import Columns
from nfs_lightning.data.dataset import Dataset, Roles
from nfs_lightning.data.ids import RowLabels
from nfs_lightning.data.phrases import counted, listed, quoted

FEWEST_CLUSTERS = 10
COLUMNS_COMPARED, COLUMNS_AT_A_TIME = 256, 16
NEAR_MISSES = 0.1
"""Of the pairs of rows that agree in a telling part, the share that may differ elsewhere if the rest are copies."""
NEGLIGIBLE_INFLATION = 1.05
"""Copies that inflate a variance by less are only named: clusters would cost the tests more than they mend."""
OTHERWISE = "Give cluster to choose otherwise, or cluster 'none' for independent rows."


def with_implied_clusters(roles: Roles, rows: RowLabels) -> Roles:
    """`roles` with the clusters that the rows' labels imply, if any."""
    if rows.unit is not None and rows.times is not None:
        panel = f"The rows are a panel of {rows.unit.n_distinct:,} values of {quoted(rows.unit.name)} over time"
        if rows.unit.n_distinct >= FEWEST_CLUSTERS:
            return roles.noting(f"{panel}, so each is a cluster. {OTHERWISE}", clusters=[rows.unit])
        dates = Variable("date", "dates", pd.factorize(rows.times, sort=True)[0].astype(float))
        caution = "too few to be clusters. Each date is one instead, which does not allow for dependence over time"
        return roles.noting(f"{panel}: {caution}. {OTHERWISE}", clusters=[dates])

    if (shared := rows.repeated_id) is None:
        return roles
    repeats = f"The id {quoted(shared.name)} repeats"
    if shared.n_distinct < FEWEST_CLUSTERS:
        return roles.noting(f"{repeats}, with too few values to be clusters. If its rows are alike, give it to absorb.")
    alone = -1.0 - np.arange(len(shared.values))  # a row without an id is its own cluster
    codes = np.where(np.isnan(shared.values), alone, pd.factorize(shared.values, sort=True)[0])
    clusters = [replace(shared, values=codes)]
    return roles.noting(f"{repeats}, so rows that share it are a cluster. {OTHERWISE}", clusters=clusters)


def with_copies_clustered(dataset: Dataset) -> Dataset:
    """`dataset` with each row and its copies or replicates as a cluster, if there are enough copies to matter."""
    groups = _copies(dataset)
    if groups is None:
        return dataset
    sizes, ids = np.bincount(groups), dataset.candidates.ids
    first = np.flatnonzero(groups == np.flatnonzero(sizes > 1)[0])
    named = f"{listed(first)} (counting from 0)" if ids is None else listed(ids[first])
    found = f"Found {counted(len(groups) - len(sizes), 'row')} repeating another, as among rows {named}"
    if sizes @ sizes < NEGLIGIBLE_INFLATION * len(groups):
        return replace(dataset, notes=(*dataset.notes, f"{found}: too few to change the tests."))
    note = f"{found}, so each row and its copies are a cluster. {OTHERWISE}"
    return replace(dataset, clusters=groups[:, None], notes=(*dataset.notes, note))


def _copies(dataset: Dataset) -> np.ndarray | None:
    """A code (n,) that copies or replicates share, or None if no rows repeat or they repeat by chance."""
    n, d = dataset.candidates.shape
    width, halves = min(COLUMNS_COMPARED, d) // 2, np.zeros((2, n), np.uint64)
    compared = dataset.candidates.take_columns(np.linspace(0, d - 1, 2 * width).round().astype(int))
    for half, run in zip(halves, np.arange(2 * width).reshape(2, -1), strict=True):
        for start in range(0, width, COLUMNS_AT_A_TIME):  # most data are cleared by the first few columns
            half += _hashes(compared.read(run[start : start + COLUMNS_AT_A_TIME]), seed=start)
            if not _pairs(half):
                return None

    rows = np.flatnonzero(dataset.responses.notna().any(axis=1) & halves.any(axis=0))  # blank rows copy nothing
    keys, in_half = _hashes(halves.T[rows]), max(_pairs(half[rows]) for half in halves)
    are_replicates = _are_replicates(compared.take_rows(rows), keys, in_half)
    found = keys if are_replicates else _whole_copies(dataset, rows, keys, in_half)
    if found is None:
        return None
    groups = -1 - np.arange(n)
    groups[rows] = pd.factorize(found)[0]
    return pd.factorize(groups)[0]


def _are_replicates(columns: Columns, keys: np.ndarray, in_half: int) -> bool:
    """Whether rows with equal `keys` of their `columns` are one unit, such as plots of one crop variety.

    Rows that agree by chance are outnumbered by rows that nearly agree: the `in_half` pairs that agree in half of the
    columns. And distinct units are more than mixtures of a few, as a design's doses or one locus's genotypes are.
    """
    if _pairs(keys) <= (1 - NEAR_MISSES) * in_half:
        return False
    distinct = columns.take_rows(np.sort(np.unique(keys, return_index=True)[1])[:COLUMNS_COMPARED]).read()
    return np.linalg.matrix_rank(np.nan_to_num(distinct)) > max(FEWEST_CLUSTERS, min(distinct.shape) / 2)


def _whole_copies(dataset: Dataset, rows: np.ndarray, keys: np.ndarray, in_half: int) -> np.ndarray | None:
    """Keys of everything in these `rows`, if the response alone, or each half of the columns alone, nearly always
    tells which of them agree."""
    response, covariates = (_hashes(part.to_numpy(float)[rows]) for part in (dataset.responses, dataset.covariates))
    keys, in_response = _hashes(np.column_stack([response, keys, covariates])), _pairs(response)
    responses_differ = 1 - in_response / max(1, math.comb(len(rows), 2))  # a rare event seldom breaks a tie
    by_chance = min((1 - NEAR_MISSES) * in_response, (1 - NEAR_MISSES * responses_differ) * in_half)
    return keys if _pairs(keys) > by_chance else None


def _hashes(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """A hash (n,) of each row of the 64-bit `values` (n, k), which is 0 for a row of zeros and gaps."""
    bits = np.nan_to_num(values).view(np.uint64)
    multipliers = np.random.default_rng(seed).integers(2**62, size=values.shape[1], dtype=np.uint64) * 2 + 1
    return (bits ^ (bits >> 31)) @ multipliers


def _pairs(hashes: np.ndarray) -> int:
    """How many pairs of rows agree."""
    sizes = np.bincount(pd.factorize(hashes)[0])
    return int(sizes @ (sizes - 1)) // 2
