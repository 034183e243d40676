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
from nfs_lightning.runtime.checkpoint import State
from nfs_lightning.runtime.sharding import Team
from nfs_lightning.runtime.shared_work import Measures, SharedWork
from nfs_lightning.screening.basis.variables import is_categorical, level_indicators
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.null.trunk import Trunk
from nfs_lightning.screening.reference import Reference
from nfs_lightning.screening.scores.features import Features
from nfs_lightning.screening.scores.omnibus import omnibus

EXPLAINED_AWAY = 0.01
NOTABLE = 2.5
"""In standard errors: the least feature of a signal to hold fixed, and the least correlation to explain a hit."""


def independent_signals(model: ScreenModel, columns: Columns, table: pd.DataFrame) -> State:
    """The columns independent, p_independent and accounted_by; the `signals`' values by name; and any `notes`.

    A signal must pass the Bonferroni bound fdr/d given the other signals, those that the model knows included.
    """
    independent, accounted_by = table["selected"].to_numpy().copy(), np.full(len(table), None)
    p_values, hits = np.where(independent, table["p_value"], np.nan), np.flatnonzero(independent)
    notes, signals = list[str](), model.signals
    if len(hits) and not model.given.separates_signals:
        search = _Search(model, columns, table["p_value"].to_numpy())
        notes = search.run(hits)
        others = np.setdiff1d(hits, search.picks)
        independent[others], p_values[others], accounted_by[others] = False, np.nan, search.nearest_signals(others)
        independent[search.picks], p_values[search.picks] = True, [search.p_given_others(pick) for pick in search.picks]
        signals = search.signals(search.picks)
    found = {"independent": independent, "p_independent": p_values, "accounted_by": accounted_by}
    return found | {"signals": signals, "notes": notes}


class _Search:
    def __init__(self, model: ScreenModel, columns: Columns, first_p_values: np.ndarray) -> None:
        self.model, self.columns, self.first_p_values = model, columns, first_p_values
        self.earlier = {name: values for name, values in model.signals.items() if name not in columns.names}
        self.categorical = is_categorical(columns)
        self.testable = np.flatnonzero(np.isfinite(first_p_values) & ~self.categorical)
        self.bound = model.settings.fdr / np.isfinite(first_p_values).sum()
        learners = model.references[0].calibration.learners
        self.trunk = None if learners.fitted_trunk else learners.neural_trunk(model.settings)
        self.picks: list[int] = []
        self.current = model.references
        """The references given the signals so far, with a trunk that was trained without their effects."""

    def run(self, hits: np.ndarray) -> list[str]:
        """Search among the hits; when they run out, among all variables, which the signals may have unmasked."""
        self.picks = [int(hit) for hit in hits if self.categorical[hit] and self.first_p_values[hit] <= self.bound]
        contenders, seen = hits[~self.categorical[hits]], set()
        while frozenset(self.picks) not in seen and len(self.testable):
            seen.add(frozenset(self.picks))
            self.current = self.given(self.picks, self.trunk)
            self.prune()
            projector, n = self.current[0].conditioning.projector, self.columns.shape[0]
            if projector.basis.shape[1] > projector.freedom and self.picks:
                return [f"The stepwise search stopped at {len(self.picks)} signals: {n} rows can carry no more."]
            p_values = self.p_values(self.current, contenders)
            if not (p_values <= self.bound).any():
                unmasked = self.testable[self.p_values(self.current, self.testable) <= self.bound]
                contenders = np.union1d(contenders, unmasked)
                p_values = self.p_values(self.current, contenders)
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
            self.current = self.given(self.picks)

    def p_given_others(self, pick: int) -> float:
        if self.categorical[pick] or len(self.picks) + len(self.earlier) == 1:
            return float(self.first_p_values[pick])
        return float(self.p_values(self.given([other for other in self.picks if other != pick]), np.array([pick]))[0])

    def p_values(self, references: Sequence[Reference], positions: np.ndarray) -> np.ndarray:
        """The omnibus p-values, with one for a variable that the conditioning explains."""

        def test(places: np.ndarray) -> Measures:
            found = [omnibus(each.features(self.columns, positions[places])).p_values for each in references]
            return {"p": torch.stack(found, 1).cpu()}

        if not len(positions):
            return np.ones(0)
        first = references[0]
        p_values = SharedWork(Team(first.device)).over("search", len(positions), first.block_size, test, True)["p"]
        return np.nan_to_num(cauchy_combination(p_values.numpy()), nan=1)

    def signals(self, picks: Sequence[int]) -> dict[Hashable, Tensor]:
        """The values of the earlier signals and of `picks`, by name."""
        return self.earlier | {self.columns.names[pick]: level_indicators(self.columns, pick) for pick in picks}

    def given(self, picks: Sequence[int], trunk: Trunk | None = None) -> list[Reference]:
        """The references, refitted with `picks` and the earlier signals held fixed too."""
        signals, refitted = self.signals(picks).values(), []
        for first, latest in zip(self.model.references, self.current, strict=True) if signals else ():
            held = torch.cat([_effects([first.features_of(values) for values in signals]), self.model.design.sharpened])
            conditioning = latest.conditioning.on(replace(first.conditioning.design, held=held), trunk)
            refitted.append(replace(first, conditioning=conditioning))
        return refitted or self.model.references

    def nearest_signals(self, hits: np.ndarray) -> np.ndarray:
        """For each hit, the name of the signal whose own part is most like its own.

        None if no signal is notably alike and the hit keeps its evidence given them all.
        """
        reference, signals = self.model.references[0], self.signals(self.picks)
        names, nearest = np.fromiter([None, *signals], dtype=object), [torch.zeros(0, dtype=torch.long)]
        owns = [reference.features_of(values).variables.own for values in signals.values()]
        for positions in split(hits, reference.block_size):
            own = reference.features(self.columns, positions).variables.own
            stands = self.p_values(self.current, positions) < EXPLAINED_AWAY
            floor = own.new_tensor(stands * NOTABLE * own.shape[1] ** 0.5)
            nearest.append(torch.stack([floor, *((own @ each.T).abs().amax(1) for each in owns)]).argmax(0).cpu())
        return names[torch.cat(nearest).numpy()]


def _effects(signals: Sequence[Features]) -> Tensor:
    """Functions of the rows (k, n) that carry the signals' effects: each one's values, then whichever of its features
    are notable, strongest first. Each is judged on what the others leave, so that a strong effect is followed far."""
    lines = torch.cat([signal.variables.block.values for signal in signals])
    numeric = [signal for signal in signals if len(signal) == 1]
    offered = torch.cat([lines, *(each.projector.masked(each.unprojected()[0]).double() for each in numeric)])
    noise = signals[0].noise
    left = noise.projector(offered)
    chosen: list[int] = []
    residual, floor = noise.residual.double(), 1e-6 * left.shape[1]
    while len(chosen) < len(lines) + noise.projector.freedom // 4:
        sizes = left.square().sum(1)
        gains = (left @ residual).square() / sizes.clamp(min=floor) * (sizes > floor)
        best = len(chosen) if len(chosen) < len(lines) else int(gains.argmax())
        if len(chosen) >= len(lines) and gains[best] <= NOTABLE**2 * residual.square().mean():
            break
        chosen.append(best)
        direction = left[best] / sizes[best].clamp(min=floor).sqrt()
        left, residual = left - (left @ direction)[:, None] * direction, residual - residual @ direction * direction
    return offered[chosen]
