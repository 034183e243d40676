"""The LightningDataModule that turns a wide table into factors and blocks of variables."""

from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.inputs import as_dataset
from nfs_lightning.inference.fixed_effects import FixedEffects
from nfs_lightning.runtime import blocks
from nfs_lightning.runtime.blocks import Block, Output, Share, read_block, split, standardise
from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.basis.projector import orthonormal_basis
from nfs_lightning.screening.factors.components import Panel
from nfs_lightning.screening.factors.confounders import unwanted_factors
from nfs_lightning.screening.factors.dataset_design import (
    absorbed_codes,
    as_tensor,
    bare_design,
    factor_names,
    holding_fixed,
    is_time_series,
)
from nfs_lightning.screening.factors.diversified import Factors, estimate_factors, sharpened
from nfs_lightning.screening.factors.factor_count import can_carry_background
from nfs_lightning.screening.factors.outside_factors import projection_matrix, same_columns
from nfs_lightning.screening.factors.volatility import VOLATILITY_COLUMNS, shared_volatility
from nfs_lightning.screening.families.family_choice import outcomes
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.read import ReadingSettings

MOST_SAMPLED, FEWEST_SAMPLED, SAMPLED_CELLS = 512, 32, 2**18
BATCH_ROWS = 64
Batch = tuple[np.ndarray, Block]
"""Some variables' places among the candidates, and their values on all rows."""


def sample_size(n: int) -> int:
    """A power of two. An average over variables is as precise as the cells behind it, so more rows need fewer."""
    return int(np.clip(2 ** int(np.log2(SAMPLED_CELLS / n)), FEWEST_SAMPLED, MOST_SAMPLED))


class DiversifiedFactorDataModule(pl.LightningDataModule):
    """Estimates the diversified factors, and serves the candidates in blocks: a batch is some variables, on all rows.

    The projection W is the principal components of all rows, which never see y, unless one of `reserved_rows`,
    `unlabelled` (other rows of the same columns) or `projection` (the user's own d × r matrix) is given.
    `X` may also be a ready Dataset, which holds its own responses, covariates and clusters. Without a
    `background` to take what a few factors leave, a scree with no end gets as many factors as the data allow.
    With `sharpen`, the principal components of few columns are weighed again by each column's precision.
    With `unwanted_only`, the factors are those that the response does not cause.
    Networks under a user's Trainer never see the `held_out` share of the rows, on which they can then be tested.
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        condition_on: Any = None,
        cluster: Any = None,
        absorb: Any = None,
        weights: Any = None,
        event: Any = None,
        lead: int = ReadingSettings.lead,
        horizon: int = ReadingSettings.horizon,
        lags: int = ReadingSettings.lags,
        n_factors: int | Literal["auto"] = "auto",
        reserved_rows: int = 0,
        unlabelled: Any = None,
        projection: Any = None,
        block_size: int | Literal["auto"] = "auto",
        held_out: float = 0.25,
        seed: int = 0,
        serial: Literal["auto", "always", "never"] = "auto",
        background: bool = True,
        sharpen: bool = True,
        unwanted_only: bool = False,
        share: Share | None = None,
    ) -> None:
        super().__init__()
        held = {"condition_on": condition_on, "cluster": cluster, "absorb": absorb, "weights": weights}
        timing = ReadingSettings(lead=lead, horizon=horizon, lags=lags)
        self.dataset = X if isinstance(X, Dataset) else as_dataset(X, y, event=event, reading=timing, **held)
        require(0 <= held_out < 1, f"held_out must be a share of the rows, below 1, not {held_out}.")
        self.share, self.n_factors, self.block_size = share or Share(), n_factors, block_size
        self.held_out, self.seed, self.serial = held_out, seed, serial
        (n, d), names = self.dataset.candidates.shape, self.dataset.candidates.names
        self.has_plain_rows = self.dataset.clusters is self.dataset.absorbed is self.dataset.weights is None
        self.unwanted_only = unwanted_only
        self.allows_background = background and not unwanted_only and self.has_plain_rows and can_carry_background(n, d)
        sources = (reserved_rows > 0) + (unlabelled is not None) + (projection is not None)
        require(sources <= 1, "Give at most one of reserved_rows, unlabelled and projection.")
        self.sharpens = sharpen and not (sources or unwanted_only or can_carry_background(n, d))
        require(reserved_rows <= n / 2, f"reserved_rows={reserved_rows} is more than half of the {n} rows.")
        self.reserved = np.sort(np.random.default_rng(seed).permutation(n)[:reserved_rows])
        self.source = self.dataset.candidates.take_rows(self.reserved) if reserved_rows else None
        if unlabelled is not None:
            self.source = same_columns(unlabelled, names)
        self.projection = None if projection is None else projection_matrix(projection, names, self.share.device)
        self._shared: dict[str, tuple[Hashable, Any]] = {}
        self._choose(self.dataset.responses.columns[0])

    def for_target(self, target: Hashable) -> Self:
        """The same data for another of the responses, sharing the factors."""
        other = copy(self)
        other._all_factors = self._all_factors
        other._choose(target)
        other.factors  # noqa: B018 (every process must take part in finding them)
        return other

    def shared(self, name: str, make: Callable[[], Output]) -> Output:
        """What follows from the tested rows and their factors, made once for a run of targets that have the same."""
        key = self.rows.tobytes(), self.unwanted_only and (self.target,)
        if name not in self._shared or self._shared[name][0] != key:
            self._shared[name] = key, make()
        return self._shared[name][1]

    def _choose(self, target: Hashable) -> None:
        rows, self.notes = self.dataset.usable_rows(target)
        self.target, self.rows = target, np.setdiff1d(rows, self.reserved)
        self.candidates = self.dataset.candidates.take_rows(self.rows)
        for cached in "factors", "design", "sample":
            self.__dict__.pop(cached, None)

    @cached_property
    def factors(self) -> Factors:
        """The factors of all rows. The unwanted ones are zero on a row that is not tested."""
        if not self.unwanted_only:
            return self._all_factors
        found = unwanted_factors(self._panel(self.rows), outcomes(self._bare_design), self.n_factors)
        values = found.values.new_zeros(len(self.dataset.responses), found.values.shape[1])
        values[self.rows] = found.values
        return replace(found, values=values, sketches=self._all_factors.sketches)

    @cached_property
    def _all_factors(self) -> Factors:
        source = None if self.source is None else Panel(self.source, self.share)
        count, clusters = 0 if self.unwanted_only else self.n_factors, self.dataset.clusters
        panel = self._panel(slice(None))
        factors = estimate_factors(panel, count, source, self.projection, self.allows_background, clusters)
        return sharpened(factors, panel) if self.sharpens else factors

    def _panel(self, rows: np.ndarray | slice) -> Panel:
        covariates = standardise(as_tensor(self.dataset.covariates.iloc[rows], self.share.device).T).values
        known = orthonormal_basis(covariates.T) if len(covariates) else None
        absorbed = absorbed_codes(self.dataset, rows, self.share.device)
        effects = None if absorbed is None else FixedEffects(absorbed)
        return Panel(self.dataset.candidates.take_rows(rows), self.share, known, effects)

    @property
    def _bare_design(self) -> Design:
        return bare_design(self.dataset, self.target, self.rows, self.share.device)

    @property
    def inputs(self) -> pd.DataFrame:
        """The factors and covariates of all rows: what a trunk of your own should predict the response from."""
        factors = pd.DataFrame(self.factors.values.cpu().numpy(), columns=factor_names(self.factors.values.shape[1]))
        inputs, ids = factors.join(self.dataset.covariates.reset_index(drop=True)), self.dataset.candidates.ids
        inputs = inputs if ids is None else inputs.set_axis(ids)
        return inputs.iloc[self.dataset.candidates.stored_rows.argsort()]

    @cached_property
    def sample(self) -> Tensor:
        """Some columns (·, n) that stand for them all, with NaN in gaps."""
        places = self.factors.representative(sample_size(len(self.rows)))
        return torch.from_numpy(self.candidates.read_as_rows(places)).to(self.share.device)

    @cached_property
    def design(self) -> Design:
        """The response, factors and covariates of the rows that are tested."""
        design = holding_fixed(self._bare_design, self.factors, self.dataset.covariates, self.rows)
        sample = self.candidates.take_columns(self.factors.representative(VOLATILITY_COLUMNS))
        volatility = self.shared("volatility", lambda: shared_volatility(sample, design.linear_projector))
        return replace(design, volatility=volatility, serial=is_time_series(design, self.sample, self.serial))

    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader(slice(self._validating, None), shuffle=True)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader(slice(self._validating or None))

    def predict_dataloader(self) -> DataLoader[Any]:
        return self._loader(None)

    def blocks(self, rank: int = 0, processes: int = 1) -> DataLoader[Batch]:
        """The blocks that fall to one of several processes, when they are dealt out in turn."""
        n, d = self.candidates.shape
        size = blocks.block_size(n, self.share.device) if self.block_size == "auto" else self.block_size
        spans: Any = [range(positions[0], positions[-1] + 1) for positions in split(np.arange(d), size)]
        dealt: Any = DistributedSampler(spans, processes, rank, shuffle=False) if processes > 1 else None
        return DataLoader(spans, batch_size=None, sampler=dealt, collate_fn=self._read, generator=torch.Generator())

    def _loader(self, part: slice | None, shuffle: bool = False) -> DataLoader[Any]:
        """Blocks of variables. A module that `learns_from_rows` gets batches (x, y): a `part` of the shuffled rows, or
        all of them in order."""
        if (trainer := self.trainer) is None:
            return self.blocks()
        if not getattr(trainer.lightning_module, "learns_from_rows", False):
            return self.blocks() if trainer.predicting else self.blocks(trainer.global_rank, trainer.world_size)
        rows = slice(None) if part is None else self.design.shuffled_rows(self.seed)[part].cpu()
        x = torch.tensor(np.c_[self.dataset.covariates.iloc[self.rows].to_numpy(np.float64), self.candidates.read()])
        x, y = x.where(~x.isnan(), x.nanmean(0).nan_to_num()), self._bare_design.response.cpu()
        return DataLoader(TensorDataset(x[rows], y[rows]), batch_size=BATCH_ROWS, shuffle=shuffle)

    @property
    def _validating(self) -> int:
        return round(self.held_out * len(self.rows))

    def _read(self, span: Any) -> Batch:
        return np.array(span), read_block(self.candidates, np.array(span), self.share.device)
