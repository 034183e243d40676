"""ScreenModel: all that testing a new variable needs, without the old ones."""

from collections.abc import Hashable
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.phrases import counted
from nfs_lightning.runtime.blocks import on_device
from nfs_lightning.runtime.checkpoint import State, frame_state, plain_label, plain_labels, restore_frame
from nfs_lightning.screening.conditioning import Conditioning
from nfs_lightning.screening.datamodule import DiversifiedFactorDataModule
from nfs_lightning.screening.design import Design
from nfs_lightning.screening.factor_count import factor_limit
from nfs_lightning.screening.reference import POOL_SLOTS, Reference
from nfs_lightning.screening.single import calibrated_reference, check_partners, is_time_series
from nfs_lightning.settings.screen import ScreenSettings


@dataclass
class ScreenModel:
    settings: ScreenSettings
    target: Hashable
    references: list[Reference]
    """One for the mean, or one per quantile."""
    ids: list[Any] | None
    """Of all the data's rows."""
    rows: np.ndarray
    """The places of the rows that are tested."""
    known: pd.DataFrame
    """The responses and covariates, on all rows."""
    names: pd.Index
    """The columns that the factors came from; `projection` and `sketches` have a row for each."""
    projection: Tensor
    sketches: Tensor
    scree: Tensor
    notes: tuple[str, ...]
    signals: dict[Hashable, Tensor] = field(default_factory=dict)
    """The values of the independent signals on the tested rows, for a stepwise screen."""

    @property
    def design(self) -> Design:
        return self.references[0].design

    @classmethod
    def fit(cls, data: DiversifiedFactorDataModule, settings: ScreenSettings, given_others: bool) -> Self:
        """Train the trunk and fill the null pools."""
        columns, factors, dataset = data.candidates, data.factors, data.dataset
        design = data.design.with_candidates(columns) if given_others else data.design
        check_partners(design, settings)
        notes = [*dataset.notes, *data.notes]
        if settings.clip_outliers and not settings.quantile:
            design, wild = design.with_outliers_drawn_in()
            if wild:
                notes.append(f"Clipped {counted(wild, 'wild value')} of the response; clip_outliers turns that off.")
        sample = factors.representative(POOL_SLOTS)
        sample = sample if len(sample) else np.arange(min(POOL_SLOTS, columns.shape[1]))
        design = replace(design, serial=is_time_series(design, settings, columns, sample))
        references = [
            calibrated_reference(design, settings, quantile, columns, sample)
            for quantile in settings.quantile or [None]
        ]
        if len(data.reserved):
            notes.append(f"{len(data.reserved)} rows were reserved for the projection and not tested.")
        if settings.n_factors == "auto" and factors.evident >= factor_limit(*dataset.candidates.shape):
            notes.append("The factor count is at its automatic limit. If the scree shows more, set n_factors.")
        ids = None if dataset.candidates.ids is None else plain_labels(dataset.candidates.ids)
        known = pd.concat([dataset.responses, dataset.covariates], axis=1)
        known = known.loc[:, ~known.columns.duplicated()]
        arrays = factors.projection.cpu(), factors.sketches.cpu(), factors.scree.cpu()
        return cls(settings, data.target, references, ids, data.rows, known, columns.names, *arrays, tuple(notes))

    def state(self) -> State:
        design = _fields_on_cpu(self.design) | {"owners": tuple(plain_labels(self.design.owners))}
        return {
            "settings": {name: plain_label(value) for name, value in asdict(self.settings).items()},
            "target": plain_label(self.target),
            "design": design,
            "references": [
                {
                    "quantile": plain_label(reference.quantile),
                    "conditioning": _fields_on_cpu(reference.conditioning),
                    "bandwidth": float(reference.bandwidth),
                    "pools": reference.pools,
                }
                for reference in self.references
            ],
            "ids": self.ids,
            "rows": torch.tensor(self.rows),
            "known": frame_state(self.known),
            "names": plain_labels(self.names),
            "projection": self.projection,
            "sketches": self.sketches,
            "scree": self.scree,
            "notes": self.notes,
            "signals": dict(zip(plain_labels(self.signals), self.signals.values(), strict=True)),
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        settings, design = ScreenSettings(**state["settings"]), on_device(Design(**state["design"]), device)
        references = [
            Reference(
                design, settings, **saved | {"conditioning": on_device(Conditioning(**saved["conditioning"]), device)}
            )
            for saved in state["references"]
        ]
        restored = {
            "settings": settings,
            "references": references,
            "rows": state["rows"].numpy(),
            "known": restore_frame(state["known"]),
            "names": pd.Index(state["names"], tupleize_cols=False),
        }
        return cls(**{name: value for name, value in state.items() if name != "design"} | restored)


def _fields_on_cpu(record: Any) -> State:
    on_cpu = on_device(record, torch.device("cpu"))
    return {declared.name: getattr(on_cpu, declared.name) for declared in fields(record)}
