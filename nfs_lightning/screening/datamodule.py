"""The LightningDataModule that turns a wide table into factors and blocks of variables."""

from collections.abc import Hashable
from copy import copy
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from nfs_lightning.data.columns import Columns
from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.inputs import as_columns, as_dataset
from nfs_lightning.runtime import blocks
from nfs_lightning.runtime.blocks import Block, Share, orthonormal_basis, read_block, skewed_right, split, standardise
from nfs_lightning.screening.components import Panel
from nfs_lightning.screening.design import Design
from nfs_lightning.screening.factors import Factors, estimate_factors
from nfs_lightning.settings.declaration import require

SPARE_ROWS = 10
"""Rows that must be left once the conditioning set is fitted."""


class DiversifiedFactorDataModule(pl.LightningDataModule):
    """Estimates the diversified factors, and serves the candidates in blocks: a batch is some variables, on all rows.

    The projection W is the principal components of all rows, which never see y, unless one of `reserved_rows`,
    `unlabelled` (other rows of the same columns) or `projection` (the user's own d × r matrix) is given.
    `X` may also be a ready Dataset, which holds its own responses, covariates and clusters.
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        condition_on: Any = None,
        cluster: Any = None,
        n_factors: int | Literal["auto"] = "auto",
        reserved_rows: int = 0,
        unlabelled: Any = None,
        projection: Any = None,
        block_size: int | Literal["auto"] = "auto",
        seed: int = 0,
        share: Share | None = None,
    ) -> None:
        super().__init__()
        self.dataset = X if isinstance(X, Dataset) else as_dataset(X, y, condition_on=condition_on, cluster=cluster)
        self.share, self.n_factors, self.block_size = share or Share(), n_factors, block_size
        n = self.dataset.candidates.shape[0]
        sources = (reserved_rows > 0) + (unlabelled is not None) + (projection is not None)
        require(sources <= 1, "Give at most one of reserved_rows, unlabelled and projection.")
        require(reserved_rows <= n / 2, f"reserved_rows={reserved_rows} is more than half of the {n} rows.")
        self.reserved = np.sort(np.random.default_rng(seed).permutation(n)[:reserved_rows])
        self.source = self.dataset.candidates.take_rows(self.reserved) if reserved_rows else None
        if unlabelled is not None:
            self.source = self._same_columns(as_columns(unlabelled))
        self.projection = None if projection is None else self._projection_matrix(projection)
        self._choose(self.dataset.responses.columns[0])

    def for_target(self, target: Hashable) -> Self:
        """The same data for another of the responses, sharing the factors."""
        other = copy(self)
        other.factors = self.factors
        other._choose(target)
        return other

    def _choose(self, target: Hashable) -> None:
        rows, self.notes = self.dataset.usable_rows(target)
        self.target, self.rows = target, np.setdiff1d(rows, self.reserved)
        self.candidates = self.dataset.candidates.take_rows(self.rows)
        self.__dict__.pop("design", None)

    @cached_property
    def factors(self) -> Factors:
        """The factors of all rows, with or without a response."""
        covariates = standardise(self._tensor(self.dataset.covariates).T)[0]
        known = orthonormal_basis(covariates.T) if len(covariates) else None
        source = None if self.source is None else Panel(self.source, self.share)
        panel = Panel(self.dataset.candidates, self.share, known)
        return estimate_factors(panel, self.n_factors, source, self.projection)

    @cached_property
    def design(self) -> Design:
        """The response, factors and covariates of the rows that are tested."""
        covariates = standardise(self._tensor(self.dataset.covariates.iloc[self.rows]).T)[0]
        factors = standardise(self.factors.values[self.rows].T)[0]
        inputs = torch.cat([factors, covariates * skewed_right(covariates)])
        names = [f"factor_{k + 1}" for k in range(len(factors))] + [str(name) for name in self.dataset.covariates]
        require(
            len(inputs) + 2 * SPARE_ROWS <= len(self.rows) or len(inputs) <= len(self.rows) / 4,
            f"{len(self.rows)} rows are too few to condition on {len(factors)} factors and {len(covariates)} "
            "covariates: lower n_factors or drop covariates.",
        )
        clusters = None
        if self.dataset.clusters is not None:
            clusters = torch.as_tensor(pd.factorize(self.dataset.clusters[self.rows])[0], device=self.share.device)
            count = int(clusters.max()) + 1
            require(
                count >= SPARE_ROWS, f"{count} clusters are too few to test with: at least {SPARE_ROWS} are needed."
            )
        response = self._tensor(self.dataset.responses[self.target].iloc[self.rows])
        return Design(
            response, inputs, tuple(names), (None,) * len(names), len(factors), self.factors.evident, clusters
        )

    def train_dataloader(self) -> DataLoader[Block]:
        n, d = self.candidates.shape
        size = blocks.block_size(n, self.share.device) if self.block_size == "auto" else self.block_size
        spans: Any = [range(positions[0], positions[-1] + 1) for positions in split(np.arange(d), size)]
        return DataLoader(spans, batch_size=None, collate_fn=self._read, generator=torch.Generator())

    def predict_dataloader(self) -> DataLoader[Block]:
        return self.train_dataloader()

    def _read(self, span: Any) -> Block:
        return read_block(self.candidates, np.array(span), self.share.device)

    def _tensor(self, table: pd.DataFrame | pd.Series) -> Tensor:
        return torch.tensor(table.to_numpy(np.float64), device=self.share.device)

    def _same_columns(self, other: Columns, what: str = "The unlabelled data") -> Columns:
        """`other` with the candidates' columns: by name, or by position where either side has no names."""
        names = self.dataset.candidates.names
        unnamed = any(labels.equals(pd.RangeIndex(len(labels))) for labels in (names, other.names))
        if unnamed and len(names) == len(other.names):
            return other
        places = other.names.get_indexer(names)
        lacking = names[places < 0]
        require(lacking.empty, f"{what} lack {len(lacking)} of the candidates, such as {list(lacking[:3])}.")
        return other.take_columns(places)

    def _projection_matrix(self, projection: Any) -> Tensor:
        by_variable = projection.T if isinstance(projection, pd.DataFrame) else np.atleast_2d(np.asarray(projection).T)
        weights = self._same_columns(as_columns(by_variable), "The projection's rows").read().T
        require(np.isfinite(weights).all(), "The projection has gaps: every variable needs a weight on every factor.")
        return torch.tensor(weights, device=self.share.device)
