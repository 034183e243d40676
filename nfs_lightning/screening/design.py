"""The response and what it is conditioned on, for the rows that are tested."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.runtime.blocks import skewed_right, standardise

LONGEST_RUN = 64
WILD = 4
"""A wild response is this many times as far from the median as 98% of them are: nine standard deviations, if normal."""


@dataclass(frozen=True)
class Design:
    response: Tensor
    """In the user's units, float64 (n,)."""
    inputs: Tensor
    """Standardised float64 (c, n): the factors, then the covariates, then any candidates that are conditioned on."""
    names: tuple[str, ...]
    """One per input."""
    owners: tuple[Hashable, ...]
    """For each input, the candidate that it comes from, or None."""
    n_factors: int
    evident: int
    """How many of the factors stand out from the noise."""
    clusters: Tensor | None
    """Codes 0 … G−1, (n,)."""
    serial: bool = False
    """Whether the rows are a time series."""

    @cached_property
    def units(self) -> Tensor:
        """Each row's independent unit (itself or its cluster), numbered by content, not by row order."""
        keys = torch.cat([self.response[None], self.inputs[self.by_relevance][:3].float().double().flip(0)])
        ranks = np.argsort(np.lexsort(keys.cpu().numpy()))
        if self.clusters is not None:
            codes = self.clusters.cpu().numpy()
            first = np.full(codes.max() + 1, len(ranks))
            np.minimum.at(first, codes, ranks)
            ranks = first.argsort().argsort()[codes]
        return torch.as_tensor(ranks, device=self.response.device)

    @property
    def holds_candidates(self) -> bool:
        return any(owner is not None for owner in self.owners)

    @property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @cached_property
    def by_relevance(self) -> list[int]:
        """The inputs' places: factors as they are, then the others by their correlation with the response."""
        strength = (self.inputs[self.n_factors :] @ standardise(self.response[None])[0][0]).abs().float()
        return [*range(self.n_factors), *(self.n_factors + strength.argsort(descending=True, stable=True)).tolist()]

    def shuffled_units(self, seed: int) -> Tensor:
        """`units`, renumbered at random: the source of folds, held-out rows and batches.

        A time series is cut into runs, or a network could predict a held-out row by remembering its neighbours.
        """
        units, n = self.units, len(self.units)
        if self.serial:
            units = torch.arange(n, device=units.device) // min(round(n**0.5), LONGEST_RUN)
        return torch.randperm(int(units.max()) + 1, generator=torch.Generator().manual_seed(seed)).to(units)[units]

    def with_outliers_drawn_in(self) -> tuple[Self, int]:
        """The design with any wild responses clipped, and their number. One typo would otherwise drown every effect."""
        centre = self.response.median()
        deviation = (self.response - centre).abs()
        fence = WILD * deviation.kthvalue(int(0.98 * len(deviation))).values
        count = int((deviation > fence).sum()) if fence > 0 else 0
        return replace(self, response=self.response.clamp(centre - fence, centre + fence)) if count else self, count

    def without(self, candidates: Collection[Hashable]) -> Self:
        """The design less the inputs that come from `candidates`."""
        kept = [place for place, owner in enumerate(self.owners) if owner not in candidates]
        names, owners = tuple(self.names[place] for place in kept), tuple(self.owners[place] for place in kept)
        return replace(self, inputs=self.inputs[kept], names=names, owners=owners)

    def with_candidates(self, columns: Columns) -> Self:
        """The design with every usable one of a few `columns` as a further input."""
        names, owners, parts = list(self.names), list(self.owners), []
        for position, name in enumerate(columns.names):
            values = level_indicators(columns, position).to(self.inputs)
            values = values[standardise(values)[0].any(1)]
            parts.append(values)
            names += [str(name)] * len(values)
            owners += [name] * len(values)
        values, observed = standardise(torch.cat(parts))
        if observed is not None:
            values = _fill_gaps(values, observed, self.inputs)
        inputs = torch.cat([self.inputs, values * skewed_right(values)])
        return replace(self, inputs=inputs, names=tuple(names), owners=tuple(owners))


def level_indicators(columns: Columns, position: int) -> Tensor:
    """A numeric column as it is (1, n), or a text column of L > 2 levels as indicators (L, n), with NaN in gaps."""
    values = columns.read(np.array([position])).T
    levels = len(columns.levels.get(columns.names[position], ()))
    return torch.tensor(
        values if levels <= 2 else np.where(np.isnan(values), np.nan, values == np.arange(levels)[:, None])
    )


def _fill_gaps(values: Tensor, observed: Tensor, complete: Tensor) -> Tensor:
    """Fill each gap with its linear prediction from the other columns, so that none can stand in for a missing one."""
    table = torch.cat([values, complete])
    ridge = 1e-3 * torch.eye(len(table)).to(table)
    for _ in range(25):
        precision = torch.linalg.inv(table @ table.T / table.shape[1] + ridge)
        for place in range(len(values)):
            table[place] -= ~observed[place] * (precision[place] @ table) / precision[place, place]
    return standardise(table[: len(values)])[0]
