"""Candidates and covariates as the standardised numeric terms of a linear model."""

from dataclasses import dataclass

import numpy as np
import torch

from nfs_lightning.data.columns import Columns
from nfs_lightning.data.dataset import Dataset
from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.selection.likelihood import COLLINEAR
from nfs_lightning.selection.sample import Sample, within

BLOCK_CELLS, LEAST_BLOCK_COLUMNS = 2**17, 16
NUMERIC = -1
GAP_ROUNDS = 10


@dataclass(frozen=True)
class Terms:
    """One term for a number or a two-level text column, and one indicator for each level of any other text column."""

    values: np.ndarray
    """(n, c + m) in single precision: the covariates, then the fenced terms, with mean 0 and variance 1. Gaps and
    constants are zeros."""
    covariates: np.ndarray
    """The same covariates (n, c), in double precision."""
    scale: np.ndarray
    """The deviations (c + m,), and 0 for a constant."""
    variable: np.ndarray
    """(m,): each term's position among the candidates, in ascending order."""
    level: np.ndarray
    """(m,): the code that a term indicates, or NUMERIC."""
    gaps: np.ndarray
    """(m,): the number of missing values."""

    @property
    def n_covariates(self) -> int:
        return len(self.scale) - len(self.variable)

    @property
    def varies(self) -> np.ndarray:
        """(m,): whether each term takes more than one value."""
        return self.scale[self.n_covariates :] > 0


def read_terms(dataset: Dataset, sample: Sample) -> Terms:
    """Read the candidates, a block at a time, into the only copy that a selection makes."""
    candidates, rows, offset = dataset.candidates.take_rows(sample.rows), len(sample.rows), dataset.covariates.shape[1]
    variable, level = term_layout(candidates)
    values = np.empty((rows, offset + len(variable)), np.float32, order="F")
    scale, gaps = np.empty((2, values.shape[1]))
    covariates, _, scale[:offset], _ = standardise_terms(dataset.covariates.to_numpy(float)[sample.rows], sample)
    values[:, :offset] = covariates
    width = max(BLOCK_CELLS // rows, LEAST_BLOCK_COLUMNS)
    for start in range(0, len(variable), width):
        terms, stored = slice(start, start + width), slice(offset + start, offset + start + width)
        block = np.asfortranarray(fenced(term_values(candidates, variable[terms], level[terms])))
        values[:, stored], _, scale[stored], gaps[stored] = standardise_terms(block, sample)
    return Terms(values, covariates, scale, variable, level, gaps[offset:].astype(int))


def term_values(candidates: Columns, variable: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Some terms (n, k) in the data's units, with NaN for a gap. Callers must not write to it."""
    values = candidates.read(variable) if len(variable) else np.empty((candidates.shape[0], 0))
    return (
        values if (level == NUMERIC).all() else np.where((level == NUMERIC) | np.isnan(values), values, values == level)
    )


def fences(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest value (k,) that a cell of each column of `block` (n, k) may count as.

    A column's bulk is all but about log n cells at each end, and the fences stand the bulk's width outside it. So only
    those few cells can be wild, however skewed the column is, and none is if the column is binary or its bulk constant.
    """
    ordered, count = np.sort(block, axis=0), np.count_nonzero(~np.isnan(block), axis=0)
    outside = _outside_bulk(count)
    low, high = np.take_along_axis(ordered, np.array([outside, count - 1 - outside]), axis=0)
    width = np.where(high > low, high - low, np.inf)
    return low - width, high + width


def standardise_terms(block: np.ndarray, sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A block (n, k), standardised and less its fixed effects; and its means, deviations and gap counts (k,).

    A gap counts as the mean or, with fixed effects, as their fit. A column that they explain becomes zeros.
    """
    values, observed, centre, deviation = standardise(torch.from_numpy(block.T))
    if sample.effects is not None and len(values):
        if observed is not None:
            for _ in range(GAP_ROUNDS):
                values -= within(sample.effects, values) * ~observed
        values = within(sample.effects, values)
        values -= values.mean(1, keepdim=True)
    if sample.effects is not None or observed is not None:
        left = torch.linalg.vector_norm(values, dim=1) / len(block) ** 0.5
        varies = left**2 > COLLINEAR
        values *= torch.where(varies, 1 / left, 0)[:, None]
        deviation = deviation * left.where(varies, 1)
    gaps = np.zeros(len(values)) if observed is None else (~observed).sum(1).numpy()
    return values.numpy().T, centre.numpy(), deviation.numpy(), gaps


def fenced(block: np.ndarray) -> np.ndarray:
    """`block` (n, k) within its fences.

    Cut the rows into one more run than there are cells beyond each end of the bulk. Some run then lacks such a cell,
    which bounds the bulk from inside, and clears most columns without sorting them.
    """
    runs = torch.from_numpy(block).tensor_split(1 + int(_outside_bulk(len(block))))
    lows, highs = (torch.stack([extreme(run, 0) for run in runs]).numpy() for extreme in (torch.amin, torch.amax))
    low, high = lows.max(0), highs.min(0)
    cleared = np.maximum(low - lows.min(0), highs.max(0) - high) <= high - low  # never where there is a gap
    if not cleared.all():
        block, doubtful = block.copy("K"), np.asfortranarray(block[:, ~cleared])
        block[:, ~cleared] = doubtful.clip(*fences(doubtful))
    return block


def _outside_bulk(count: np.ndarray | int) -> np.ndarray:
    return np.log(np.maximum(count / np.e, 1)).astype(int)


def term_layout(candidates: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The `variable` and `level` of every term."""
    n_levels = np.zeros(len(candidates.names), dtype=int)
    for name, levels in candidates.levels.items():
        if name in candidates.names:
            n_levels[candidates.names.get_loc(name)] = len(levels)
    variable = np.repeat(np.arange(len(n_levels)), np.where(n_levels > 2, n_levels, 1))
    codes = np.arange(len(variable)) - np.searchsorted(variable, variable)
    return variable, np.select([n_levels[variable] > 2, n_levels[variable] > 0], [codes, 1], NUMERIC)
