"""Independent signals: condition on the best hit, retest, and repeat, dropping picks that later ones explain."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.blocks import split
from nfs_lightning.data.columns import Columns
from nfs_lightning.data.inputs import as_columns
from nfs_lightning.inference.multiplicity import cauchy_combination
from nfs_lightning.modules.gram import moments
from nfs_lightning.modules.hinges import CURVES
from nfs_lightning.pipelines.model import ScreenModel
from nfs_lightning.pipelines.reference import POOL_SLOTS, Pools, Reference, calibrate, sorted_pools
from nfs_lightning.pipelines.sets import is_categorical, level_variables
from nfs_lightning.pipelines.single import omnibus_probes

DRAWS = 4096
NOTABLE = 2.5
"""In standard errors: the least interaction that is held fixed, and the least correlation that accounts for a hit."""


def independent_signals(model: ScreenModel, columns: Columns, table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The columns `independent`, `p_independent` and `accounted_by`, and any notes.

    A signal must pass the Bonferroni bound fdr/d given the other signals, those that the model knows included.
    """
    found = pd.DataFrame({"independent": False, "p_independent": np.nan, "accounted_by": None}, index=table.index)
    hits = np.flatnonzero(table["selected"])
    if any(owner is not None for owner in model.design.owners):  # each was tested given all the others already
        return found.assign(independent=table["selected"], p_independent=table["p_value"].where(table["selected"])), []
    if not len(hits):
        return found, []
    search = _Search(model, columns, table)
    notes = search.run(hits)
    found.iloc[search.signals, 0] = True
    found.iloc[search.signals, 1] = [search.p_given_others(signal) for signal in search.signals]
    others = np.setdiff1d(hits, search.signals)
    found.iloc[others, 2] = search.nearest_signals(others)
    return found, notes


class _Search:
    def __init__(self, model: ScreenModel, columns: Columns, table: pd.DataFrame) -> None:
        self.model, self.columns, self.first_p_values = model, columns, table["p_value"].to_numpy()
        self.categorical = is_categorical(columns)
        self.testable = np.flatnonzero(np.isfinite(self.first_p_values) & ~self.categorical)
        self.bound = model.settings.fdr / np.isfinite(self.first_p_values).sum()
        by_strength = self.testable[self.first_p_values[self.testable].argsort(kind="stable")]
        self.sample = by_strength[:: max(1, len(by_strength) // (POOL_SLOTS // 4)), None]
        self.earlier = (
            as_columns(model.signals.drop(columns=columns.names, errors="ignore")) if model.signals.size else None
        )
        self.signals: list[int] = []
        self.features: dict[int, list[Tensor]] = {}
        self.pools: list[Pools] = []

    def run(self, hits: np.ndarray) -> list[str]:
        """Search among the hits; when they run out, among all variables, which the signals may have unmasked."""
        self.signals = [int(hit) for hit in hits if self.categorical[hit] and self.first_p_values[hit] <= self.bound]
        contenders, seen = hits[~self.categorical[hits]], set()
        while frozenset(self.signals) not in seen:
            seen.add(frozenset(self.signals))
            references = self.given(self.signals)
            n, used = references[0].conditioning.basis.shape
            if used > n / 2:
                self.pools = self.pools or [reference.pools for reference in references]
                return [f"The stepwise search stopped at {len(self.signals)} signals: {n} rows can carry no more."]
            self.pools = [
                sorted_pools(each.simulate(omnibus_probes, self.columns, self.sample, DRAWS)) for each in references
            ]
            self.signals = self.pruned()
            references = self.given(self.signals)
            p_values = self.p_values(references, contenders)
            if not (p_values <= self.bound).any() and (self.signals or self.earlier):
                unmasked = self.testable[self.p_values(references, self.testable) <= self.bound]
                contenders = np.union1d(contenders, unmasked)
                p_values = self.p_values(references, contenders)
            if (p_values <= self.bound).any():
                self.signals = [*self.signals, int(contenders[p_values.argmin()])]
        return []

    def pruned(self) -> list[int]:
        """The signals, less each in turn that the others explain."""
        while len(self.signals) > 1:
            p_values = [self.p_given_others(signal) for signal in self.signals]
            if max(p_values) <= self.bound:
                break
            self.signals.pop(int(np.argmax(p_values)))
        return self.signals

    def p_given_others(self, signal: int) -> float:
        if self.categorical[signal]:
            return float(self.first_p_values[signal])
        others = [other for other in self.signals if other != signal]
        return float(self.p_values(self.given(others), np.array([signal]))[0])

    def p_values(self, references: Sequence[Reference], positions: np.ndarray) -> np.ndarray:
        """The omnibus p-values, with one for a variable that the conditioning explains."""
        if not len(positions):
            return np.ones(0)
        tables = [
            calibrate(reference.measure(omnibus_probes, self.columns, positions[:, None]), pools)
            for reference, pools in zip(references, self.pools, strict=True)
        ]
        return np.nan_to_num(cauchy_combination(np.column_stack([table["p_value"] for table in tables])), nan=1)

    def given(self, signals: Sequence[int]) -> list[Reference]:
        """The references that also hold `signals` fixed, and the model's earlier ones, which count from −1 down."""
        held = [*signals, *range(-len(self.earlier.names) if self.earlier else 0, 0)]
        for signal in set(held) - self.features.keys():
            columns = self.earlier if signal < 0 and self.earlier else self.columns
            self.features[signal] = [_effect_features(each, columns, signal) for each in self.model.references]
        return [
            replace(each, conditioning=each.conditioning.extended(torch.cat([self.features[s][k] for s in held])))
            if held
            else each
            for k, each in enumerate(self.model.references)
        ]

    def nearest_signals(self, hits: np.ndarray) -> np.ndarray:
        """For each hit, the name of the signal whose own part is most like its own, or None if none is alike."""
        reference, nearest = self.model.references[0], np.full(len(hits), None, dtype=object)
        held = [*self.signals, *(signal for signal in self.features if signal < 0)]
        if held:
            self.given(self.signals)
            names = [(self.earlier if signal < 0 and self.earlier else self.columns).names[signal] for signal in held]
            owns = torch.stack([self.features[signal][0][0] for signal in held])
            for places in split(np.arange(len(hits)), reference.block_size):
                likeness, best = (reference.variables(self.columns, hits[places]).own @ owns.T).abs().max(1)
                for place, signal, alike in zip(
                    places, best.tolist(), (likeness > NOTABLE * owns.shape[1] ** 0.5).tolist(), strict=True
                ):
                    nearest[place] = names[signal] if alike else None
        return nearest


def _effect_features(reference: Reference, columns: Columns, position: int) -> Tensor:
    """Features (k, n) that carry a signal's effect: its own part first, its curves, and its notable interactions."""
    variables = level_variables(reference, columns, position)
    if len(variables) > 1:
        return variables.own
    z = moments(variables.gram.whitening, moments(variables.features, reference.conditioning.residual))[0]
    notable = (z.abs() > NOTABLE) | (torch.arange(len(z), device=z.device) < CURVES)
    return torch.cat([variables.own, variables.features[0, notable & (variables.gram.kept[0] > 0)]])
