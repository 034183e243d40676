"""A Reference: what tests of one response are measured against, and the one way that any test is run on it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.inference.multiplicity import cauchy_combination
from nfs_lightning.runtime import blocks
from nfs_lightning.runtime.blocks import Block, read_block, split, standardise
from nfs_lightning.screening.autoregression import fit_autoregression
from nfs_lightning.screening.calibration import pooled_p_values
from nfs_lightning.screening.conditioning import Conditioning, condition
from nfs_lightning.screening.design import Design
from nfs_lightning.screening.nets import RegressionNet, ScoreNet
from nfs_lightning.screening.noise import ClusteredNoise, Noise, SerialNoise
from nfs_lightning.screening.probes import Measures, Probe
from nfs_lightning.screening.variables import Variables
from nfs_lightning.settings.screen import NetworkSettings, ScreenSettings

Subjects = Sequence[np.ndarray] | np.ndarray
"""The things to test, each given by its members' places among the columns: variables, pairs or groups."""
Prepare = Callable[["Reference", Columns, Subjects], list[Probe]]
"""Makes the probes for one batch of subjects."""
Pools = dict[str, Tensor]
"""Sorted null evidence, by the column of p-values that it calibrates."""

POOL_SLOTS = 512
"""How many subjects take turns in a null pool."""


@dataclass
class Reference:
    design: Design
    settings: ScreenSettings
    quantile: float | None
    conditioning: Conditioning
    bandwidth: float = 0.7
    pools: Pools = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._narrowed: dict[frozenset[Hashable], Self] = {}

    @classmethod
    def fit(cls, design: Design, settings: ScreenSettings, quantile: float | None) -> Self:
        fitted = condition(design, quantile, trunk=settings.trunk, steps=settings.trunk_steps, seed=settings.seed)
        return cls(design, settings, quantile, fitted)

    @property
    def device(self) -> torch.device:
        return self.conditioning.residual.device

    @property
    def block_size(self) -> int:
        size = self.settings.block_size
        return (
            blocks.block_size(len(self.design.response), self.device, self.settings.head == "deep")
            if size == "auto"
            else size
        )

    @cached_property
    def autoregression(self) -> tuple[float, ...]:
        if not self.design.serial:
            return ()
        return fit_autoregression(self.conditioning.residual, self.conditioning.basis, self.settings.serial == "always")

    @cached_property
    def noise(self) -> Noise:
        basis, units = self.conditioning.basis, self.design.units
        if self.design.clusters is not None:
            return ClusteredNoise(basis, units)
        return SerialNoise(basis, units, self.autoregression) if self.autoregression else Noise(basis, units)

    @cached_property
    def nets(self) -> tuple[RegressionNet, ScoreNet]:
        """The networks, whose heads are replaced block by block."""
        settings = {declared.name: getattr(self.settings, declared.name) for declared in fields(NetworkSettings)}
        settings["bandwidth"] = self.bandwidth
        return RegressionNet(**settings), ScoreNet(**settings)

    def variables(self, columns: Columns, positions: np.ndarray) -> Variables:
        return Variables(read_block(columns, positions, self.device), self.conditioning)

    def variables_of(self, values: Tensor) -> Variables:
        """As `variables`, for raw `values` (B, n) with NaN in gaps."""
        return Variables(Block(np.arange(len(values)), *standardise(values.to(self.device))), self.conditioning)

    def without(self, names: Sequence[Hashable]) -> Self:
        """The reference for testing `names`: this one, unless it conditions on them, as it does with few variables."""
        left_out = frozenset(names) & frozenset(self.design.owners)
        if left_out and left_out not in self._narrowed:
            narrowed = self.fit(self.design.without(left_out), self.settings, self.quantile)
            self._narrowed[left_out] = replace(narrowed, bandwidth=self.bandwidth)
        return self._narrowed[left_out] if left_out else self

    def measure(self, prepare: Prepare, columns: Columns, subjects: Subjects) -> Measures:
        """Every probe's measures of the real response, for at least one subject."""
        return concatenate(
            [
                {name: values for probe in probes for name, values in probe.measure(probe.response, True).items()}
                for _, _, probes in self._batches(prepare, columns, subjects)
            ]
        )

    def simulate(self, prepare: Prepare, columns: Columns, sample: Subjects, draws: int) -> Measures:
        """About `draws` values of null evidence, from null responses and the probes of a `sample` of subjects."""
        slots = [sample[place] for place in (np.arange(POOL_SLOTS) * len(sample) // POOL_SLOTS).tolist()]
        nulls = []
        for reference, places, probes in self._batches(prepare, columns, slots):
            for start in range(0, draws, POOL_SLOTS):
                numbers = torch.as_tensor(start + places, device=self.device)
                null: Measures = {}
                for probe in probes:
                    null |= probe.measure(reference.noise.null_responses(probe.response, numbers, self.settings.seed))
                nulls.append(null)
        return concatenate(nulls)

    def _batches(
        self, prepare: Prepare, columns: Columns, subjects: Subjects
    ) -> Iterator[tuple[Self, np.ndarray, list[Probe]]]:
        """Runs of subjects that share a reference and fit in a block: the reference, their places and their probes."""
        blocks.keep_heap_warm()
        runs = [(self, np.arange(len(subjects)))]
        if self.design.holds_candidates:
            by_members = groupby(range(len(subjects)), lambda place: tuple(columns.names[subjects[place]]))
            runs = [(self.without(names), np.array(list(places))) for names, places in by_members]
        for reference, run in runs:
            for places in split(run, self.block_size):
                yield reference, places, prepare(reference, columns, subjects[places[0] : places[-1] + 1])


def concatenate(parts: Sequence[Measures]) -> Measures:
    """Batches of measures joined, on the CPU."""
    return {name: torch.cat([part[name] for part in parts]).cpu() for name in parts[0]}


def sorted_pools(nulls: Measures) -> Pools:
    return {name: values[values.isfinite()].sort().values for name, values in nulls.items()}


def calibrate(measures: Measures, pools: Pools) -> pd.DataFrame:
    """The `measures` as a table, with each kind of evidence turned into a p-value by its pool."""
    table = {name: values.numpy() for name, values in measures.items()}
    return pd.DataFrame(
        table | {name: pooled_p_values(table[name], pools[name].numpy()) for name in table.keys() & pools.keys()}
    )


def across_quantiles(references: Sequence[Reference], tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One table from each reference's: p-values combined, and all else from each row's most significant quantile."""
    if len(tables) == 1:
        return tables[0]
    p_values = np.column_stack([table["p_value"] for table in tables])
    loudest, size = np.nan_to_num(p_values, nan=2).argmin(1), len(p_values)
    combined = pd.concat(tables).iloc[loudest * size + np.arange(size)].set_axis(tables[0].index)
    for name in combined.filter(regex="^p_"):
        combined[name] = cauchy_combination(np.column_stack([table[name] for table in tables]))
    quantiles = np.array([reference.quantile for reference in references])
    separate = {f"p_q{quantile:g}": p_values[:, place] for place, quantile in enumerate(quantiles)}
    return combined.assign(quantile=quantiles[loudest], **separate)
