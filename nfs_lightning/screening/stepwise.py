"""Independent signals: condition on the best hit, retest, and repeat, dropping picks that later ones explain."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.inference.multiplicity import cauchy_combination
from nfs_lightning.runtime.blocks import split
from nfs_lightning.screening.design import level_indicators
from nfs_lightning.screening.gram import moments
from nfs_lightning.screening.hinges import CURVES
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.reference import Reference, calibrate, sorted_pools
from nfs_lightning.screening.sets import is_categorical
from nfs_lightning.screening.single import omnibus_probes
from nfs_lightning.screening.variables import Variables

DRAWS, POOL_VARIABLES = 4096, 128
EXPLAINED_AWAY = 0.01
NOTABLE = 2.5
"""In standard errors: the least interaction that is held fixed, and the least correlation that accounts for a hit."""


def independent_signals(
    model: ScreenModel, columns: Columns, table: pd.DataFrame
) -> tuple[pd.DataFrame, ScreenModel, list[str]]:
    """`table` with independent, p_independent and accounted_by; the model with the signals' values; and any notes.

    A signal must pass the Bonferroni bound fdr/d given the other signals, those that the model knows included.
    """
    table = table.assign(independent=False, p_independent=np.nan, accounted_by=None)
    if model.design.holds_candidates:  # each was tested given all the others already
        selected = table["selected"]
        return table.assign(independent=selected, p_independent=table["p_value"].where(selected)), model, []
    hits = np.flatnonzero(table["selected"])
    if not len(hits):
        return table, model, []
    search = _Search(model, columns, table["p_value"].to_numpy())
    notes = search.run(hits)
    places, others = np.array(search.picks, dtype=int), np.setdiff1d(hits, search.picks)
    table.iloc[places, -3] = True
    table.iloc[places, -2] = [search.p_given_others(pick) for pick in search.picks]
    table.iloc[others, -1] = search.nearest_signals(others)
    return table, replace(model, signals=search.signals(search.picks)), notes


class _Search:
    def __init__(self, model: ScreenModel, columns: Columns, first_p_values: np.ndarray) -> None:
        self.references, self.columns, self.first_p_values = model.references, columns, first_p_values
        self.earlier = {name: values for name, values in model.signals.items() if name not in columns.names}
        self.categorical = is_categorical(columns)
        self.testable = np.flatnonzero(np.isfinite(first_p_values) & ~self.categorical)
        self.bound = model.settings.fdr / np.isfinite(first_p_values).sum()
        by_strength = self.testable[first_p_values[self.testable].argsort(kind="stable")]
        self.sample = by_strength[:: max(1, len(by_strength) // POOL_VARIABLES), None]
        self.pools = [reference.pools for reference in self.references]
        self.picks: list[int] = []
        self.features: dict[Hashable, list[Tensor]] = {}

    def run(self, hits: np.ndarray) -> list[str]:
        """Search among the hits; when they run out, among all variables, which the signals may have unmasked."""
        self.picks = [int(hit) for hit in hits if self.categorical[hit] and self.first_p_values[hit] <= self.bound]
        contenders, seen = hits[~self.categorical[hits]], set()
        while frozenset(self.picks) not in seen and len(self.testable):
            seen.add(frozenset(self.picks))
            self.pools = [
                sorted_pools(reference.simulate(omnibus_probes, self.columns, self.sample, DRAWS))
                for reference in self.given(self.picks)
            ]
            self.prune()
            references = self.given(self.picks)
            n, used = references[0].conditioning.basis.shape
            if used > n / 2 and self.picks:
                return [f"The stepwise search stopped at {len(self.picks)} signals: {n} rows can carry no more."]
            p_values = self.p_values(references, contenders)
            if not (p_values <= self.bound).any():
                contenders = np.union1d(
                    contenders, self.testable[self.p_values(references, self.testable) <= self.bound]
                )
                p_values = self.p_values(references, contenders)
            if (p_values <= self.bound).any():
                self.picks.append(int(contenders[p_values.argmin()]))
        return []

    def prune(self) -> None:
        """Drop, weakest first, each pick that the others explain."""
        while len(self.picks) > 1:
            p_values = [self.p_given_others(pick) for pick in self.picks]
            if max(p_values) <= self.bound:
                return
            del self.picks[int(np.argmax(p_values))]

    def p_given_others(self, pick: int) -> float:
        if self.categorical[pick] or len(self.picks) + len(self.earlier) == 1:
            return float(self.first_p_values[pick])
        return float(self.p_values(self.given([other for other in self.picks if other != pick]), np.array([pick]))[0])

    def p_values(self, references: Sequence[Reference], positions: np.ndarray) -> np.ndarray:
        """The omnibus p-values, with one for a variable that the conditioning explains."""
        if not len(positions):
            return np.ones(0)
        tables = [
            calibrate(reference.measure(omnibus_probes, self.columns, positions[:, None]), pools)
            for reference, pools in zip(references, self.pools, strict=True)
        ]
        return np.nan_to_num(cauchy_combination(np.column_stack([table["p_value"] for table in tables])), nan=1)

    def signals(self, picks: Sequence[int]) -> dict[Hashable, Tensor]:
        """The values of the earlier signals and of `picks`, by name."""
        return self.earlier | {self.columns.names[pick]: level_indicators(self.columns, pick) for pick in picks}

    def given(self, picks: Sequence[int]) -> list[Reference]:
        """The references that also hold `picks` and the earlier signals fixed."""
        held = [self._features(name, values) for name, values in self.signals(picks).items()]
        return [
            replace(reference, conditioning=reference.conditioning.extended(torch.cat(features)))
            for reference, *features in zip(self.references, *held, strict=True)
            if features
        ] or self.references

    def nearest_signals(self, hits: np.ndarray) -> np.ndarray:
        """For each hit, the name of the signal whose own part is most like its own.

        None if no signal is notably alike and the hit keeps its evidence given them all.
        """
        reference, references, signals = self.references[0], self.given(self.picks), self.signals(self.picks)
        names, nearest = np.fromiter([None, *signals], dtype=object), [torch.zeros(0, dtype=torch.long)]
        owns = [self._features(name, values)[0][0] for name, values in signals.items()]
        for positions in split(hits, reference.block_size):
            own = reference.variables(self.columns, positions).own
            stands = self.p_values(references, positions) < EXPLAINED_AWAY
            floor = own.new_tensor(stands * NOTABLE * own.shape[1] ** 0.5)
            nearest.append(torch.stack([floor, *((own @ signal).abs() for signal in owns)]).argmax(0).cpu())
        return names[torch.cat(nearest).numpy()]

    def _features(self, name: Hashable, values: Tensor) -> list[Tensor]:
        if name not in self.features:
            self.features[name] = [_effect_features(reference.variables_of(values)) for reference in self.references]
        return self.features[name]


def _effect_features(variables: Variables) -> Tensor:
    """Features (k, n) that carry a signal's effect: its own part first, its curves, and its notable interactions."""
    if len(variables) > 1:  # the levels of a text variable
        return variables.own
    z = moments(variables.gram.whitening, moments(variables.features, variables.conditioning.residual))[0]
    notable = (z.abs() > NOTABLE) | (torch.arange(len(z), device=z.device) < CURVES)
    return torch.cat([variables.own, variables.features[0, notable & (variables.gram.kept[0] > 0)]])
