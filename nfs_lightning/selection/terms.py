"""Candidates and covariates as the standardised numeric terms of a linear model."""

from dataclasses import dataclass

import numpy as np
import torch

from nfs_lightning.data.columns import Columns
from nfs_lightning.runtime.blocks import standardise

BLOCK_CELLS, LEAST_BLOCK_COLUMNS = 2**17, 16
NUMERIC = -1


@dataclass(frozen=True)
class Terms:
    """One term for a number or a two-level text column, and one indicator for each level of any other text column."""

    values: np.ndarray
    """(n, c + m): the covariates, then the terms, each with mean 0 and variance 1. Gaps and constants are zeros."""
    centre: np.ndarray
    scale: np.ndarray
    """(c + m,), and 0 for a constant."""
    variable: np.ndarray
    """(m,): each term's position among the candidates, in ascending order."""
    level: np.ndarray
    """(m,): the code that a term indicates, or NUMERIC."""
    gaps: np.ndarray
    """(m,): the number of missing values."""

    @property
    def n_covariates(self) -> int:
        return len(self.centre) - len(self.variable)

    @property
    def varies(self) -> np.ndarray:
        """(m,): whether each term takes more than one value."""
        return self.scale[self.n_covariates :] > 0


def read_terms(candidates: Columns, covariates: np.ndarray) -> Terms:
    """Read the candidates, a block at a time, into the only copy that a selection makes. Covariates are (n, c)."""
    variable, level = _layout(candidates)
    rows, offset = covariates.shape
    values = np.empty((rows, offset + len(variable)), order="F")
    centre, scale, gaps = np.empty((3, values.shape[1]))
    values[:, :offset] = covariates
    centre[:offset], scale[:offset], _ = _standardise(values[:, :offset])
    width = max(BLOCK_CELLS // rows, LEAST_BLOCK_COLUMNS)
    for start in range(0, len(variable), width):
        terms, stored = slice(start, start + width), slice(offset + start, offset + start + width)
        block = values[:, stored]
        block[:] = candidates.read(variable[terms])
        text = level[terms] != NUMERIC
        block[:, text] = np.where(np.isnan(block[:, text]), np.nan, block[:, text] == level[terms][text])
        centre[stored], scale[stored], gaps[stored] = _standardise(block)
    return Terms(values, centre, scale, variable, level, gaps[offset:].astype(int))


def _layout(candidates: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The `variable` and `level` of every term."""
    n_levels = np.zeros(len(candidates.names), dtype=int)
    for name, levels in candidates.levels.items():
        if name in candidates.names:
            n_levels[candidates.names.get_loc(name)] = len(levels)
    variable = np.repeat(np.arange(len(n_levels)), np.where(n_levels > 2, n_levels, 1))
    within = np.arange(len(variable)) - np.searchsorted(variable, variable)
    return variable, np.select([n_levels[variable] > 2, n_levels[variable] > 0], [within, 1], NUMERIC)


def _standardise(block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Standardise a block (n, k) in place, with gaps at the mean. Returns its means, deviations and gap counts."""
    gaps = np.isnan(block).sum(axis=0)
    values, _, centre, deviation = standardise(torch.from_numpy(block.T))
    filled = np.sqrt(1 - gaps / len(block))
    block[:] = values.numpy().T / np.maximum(filled, 1e-30)
    return centre.numpy(), deviation.numpy() * filled, gaps
