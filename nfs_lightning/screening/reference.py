"""A Reference: what the tests of one family are measured against."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.inference.multiplicity import cauchy_combination
from nfs_lightning.runtime.blocks import core_pool, cores_for, read_block, standardise
from nfs_lightning.runtime.shared_work import SharedWork
from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.factors.given import Given
from nfs_lightning.screening.learning.learners import Learners
from nfs_lightning.screening.learning.narrowed_trunks import narrowed_trunks
from nfs_lightning.screening.null.conditioning import Conditioning
from nfs_lightning.screening.null.trunk import Trunk
from nfs_lightning.screening.null_model import null_model
from nfs_lightning.screening.paper.calibration import Calibration
from nfs_lightning.screening.scores.features import Features


@dataclass(frozen=True)
class Reference:
    conditioning: Conditioning
    calibration: Calibration
    given: Given
    _narrowed: dict[frozenset[Hashable], Self] = field(default_factory=dict, init=False, repr=False)

    def using(self, learners: Learners) -> Self:
        return replace(self, calibration=replace(self.calibration, learners=learners))

    def calibrated(self, sample: Tensor, work: SharedWork) -> Self:
        return replace(self, calibration=self.calibration.with_pools(self.conditioning, sample, work))

    @property
    def device(self) -> torch.device:
        return self.conditioning.fitted.device

    @property
    def block_size(self) -> int:
        return self.given.block_size(self.calibration.block_size(self.conditioning))

    def testing(self, names: Sequence[Hashable]) -> Self:
        """The reference for testing `names`: this one, unless it holds them fixed."""
        return self.testing_each([names])[0]

    def testing_each(self, subjects: Sequence[Sequence[Hashable]]) -> list[Self]:
        """Likewise for several sets of names, whose trunks are trained together."""
        whole, family, settings = self.conditioning.design, self.conditioning.family, self.calibration.settings
        left_out = [self.given.left_out(whole, names) for names in subjects]

        def narrowed(design: Design, trunk: Trunk) -> Reference:
            return replace(self, conditioning=null_model(design, family, settings, trunk))

        if new := {names: whole.without(names) for names in left_out if names and names not in self._narrowed}:
            designs = [*new.values()]
            trunks = narrowed_trunks(whole, designs, family, self.calibration.learners.neural_trunk(settings))
            with core_pool(cores_for(self.device)) as each_core:
                self._narrowed.update(zip(new, each_core(narrowed, designs, trunks), strict=True))
        return [self._narrowed.get(names, self) for names in left_out]

    def features(self, columns: Columns, positions: np.ndarray) -> Features:
        conditioning = self.testing(columns.names[positions]).conditioning
        return Features(read_block(columns, positions, self.device), conditioning)

    def features_of(self, values: Tensor) -> Features:
        """For raw `values` (B, n), with NaN in gaps."""
        return Features(standardise(values.to(self.device).contiguous()), self.conditioning)


def facts_of(references: Sequence[Reference]) -> dict[str, float]:
    """Figures about the fit, for the diagnostics. Where the families differ, the first one's stand."""
    conditioning, calibration = references[0].conditioning, references[0].calibration
    noises = [
        part for each in references[::-1] for part in (each.conditioning.noise.rows, each.conditioning.noise.background)
    ]
    facts = {name: value for part in noises for name, value in part.facts.items()}
    draws = len(calibration.pools.get("sup", ()))
    return facts | {"bandwidth": calibration.bandwidth, "null_draws": draws, "fit_r2": conditioning.explained}


def loudest_families(references: Sequence[Reference], rows: pd.DataFrame) -> np.ndarray:
    """For `rows` of a table, the place of each one's most significant family, or else of the first."""
    if len(references) == 1:
        return np.zeros(len(rows), int)
    column, values = _told_apart(references)
    return values.get_indexer(rows[column]).clip(min=0)


def _told_apart(references: Sequence[Reference]) -> tuple[str, pd.Index]:
    columns, values = zip(*(reference.conditioning.family.stands_for or () for reference in references), strict=True)
    return columns[0], pd.Index(values)


def across_families(references: Sequence[Reference], tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One table from each reference's: p-values combined, and all else from each row's most significant family."""
    if len(tables) == 1:
        return tables[0]
    p_values = np.column_stack([table["p_value"] for table in tables])
    loudest, size = np.nan_to_num(p_values, nan=2).argmin(1), len(p_values)
    combined = pd.concat(tables).iloc[loudest * size + np.arange(size)].set_axis(tables[0].index)
    for name in combined.filter(regex="^p_"):
        combined[name] = cauchy_combination(np.column_stack([table[name] for table in tables]))
    labels = [reference.conditioning.family.label for reference in references]
    separate = {f"p_{label}": p_values[:, place] for place, label in enumerate(labels)}
    column, values = _told_apart(references)
    return combined.assign(**{column: values[loudest].to_numpy()}, **separate)
