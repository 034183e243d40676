"""The curve of a variable's effect, in the user's units."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.linalg import vecdot

from nfs_lightning.data.alignment import align_rows
from nfs_lightning.data.columns import Columns
from nfs_lightning.data.phrases import listed
from nfs_lightning.runtime.blocks import core_pool, cores_for, split
from nfs_lightning.screening.basis.curves import curves
from nfs_lightning.screening.basis.gram import Gram, combine, moments
from nfs_lightning.screening.basis.variables import FEW_LEVELS
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.reference import Reference, loudest_families
from nfs_lightning.screening.scores.effects import effects, restored_misfit
from nfs_lightning.screening.scores.features import Features
from nfs_lightning.settings.declaration import require

POINTS = 41
CURVE_COLUMNS = ["variable", "axis", "level", "x", "effect", "se"]
MEASURED, ADJUSTED, BY_LEVEL = "value", "adjusted value", "level"
"""The axes. An adjusted value is the variable's mean plus its own part, so it is in the variable's units too."""
CLEARLY_BETTER, MOST_MISSED = 12, 1 / 3
"""A plain curve gives way only if it loses this much log likelihood, doubled, and this share of the effect."""


class _Fit(NamedTuple):
    """Of the null model's misfit on k terms for each of B variables."""

    weights: Tensor
    covariance: Tensor
    gain: Tensor
    """Twice the log likelihood that the terms add, (B,)."""

    def misses(self, other: "_Fit") -> Tensor:
        """Whether it lacks much of what the `other` shows, (B,)."""
        return other.gain - self.gain > (MOST_MISSED * other.gain).clamp(min=CLEARLY_BETTER)

    def at(self, member: int, terms: Tensor) -> Tensor:
        """One variable's effect and its standard error (2, points), where its terms are `terms` (k, points)."""
        variance = vecdot(terms, self.covariance[member] @ terms, dim=0)
        return torch.stack([self.weights[member] @ terms, variance.clamp(min=0).sqrt()]).double()


def effect_curves(references: Sequence[Reference], columns: Columns, rows: pd.DataFrame) -> pd.DataFrame:
    """The curves of these `rows` of a table, each at its loudest family. The `columns` have their names."""
    is_text = rows.index.isin(list(columns.levels)) & (rows["shape"] != "interaction").to_numpy()

    def drawn(block: tuple[Reference, pd.DataFrame]) -> list[tuple]:
        reference, some = block
        features = reference.features(columns, columns.names.get_indexer(some.index))
        return [*_curves(features, some.index, (some["shape"] == "interaction").tolist())]

    with core_pool(cores_for(references[0].device)) as each_core:
        points = [*chain(*each_core(drawn, [*_alike(references, rows[~is_text])]))]
    for reference, some in _alike(references, rows[is_text]):
        points += (point for name in some.index for point in _level_effects(reference, columns, name))
    return pd.DataFrame(points, columns=CURVE_COLUMNS)


def later_curves(model: ScreenModel, columns: Columns, rows: pd.DataFrame) -> pd.DataFrame:
    """Likewise once the screen is over, from data that must give the slopes that it found."""
    origin, absent = model.origin, rows.index.difference(columns.names, sort=False)
    require(model.references, "The checkpoint is from release 0.1: retest these variables, and plot that result.")
    require(absent.empty, f"The data have no column {listed(absent)}.")
    columns = align_rows(columns, origin.ids, len(origin.known), origin.stored_rows).take_rows(origin.rows)
    for reference, some in _alike(model.references, rows.dropna(subset="slope")):
        slopes = effects(reference.features(columns, columns.names.get_indexer(some.index)))["slope"].numpy()
        differs = ~np.isclose(slopes, some["slope"], rtol=1e-3, atol=0.01 * some["slope_se"])
        require(
            not differs.any(),
            f"The values of {listed(some.index[differs])} are not those that were screened. Give the same rows, in "
            "the same order or with their ids, and prepared in the same way.",
        )
    return effect_curves(model.references, columns, rows)


def _alike(references: Sequence[Reference], rows: pd.DataFrame) -> Iterator[tuple[Reference, pd.DataFrame]]:
    """Blocks of `rows` that have the same loudest family, or else the first one.

    Each is a core's share. Any trunk that it needs is trained here, since only one Trainer can run at a time.
    """
    loudest, cores = loudest_families(references, rows), cores_for(references[0].device)
    for place, reference in enumerate(references):
        for some in split(np.flatnonzero(loudest == place), max(reference.block_size // cores, 1)):
            yield reference.testing(rows.index[some]), rows.iloc[some]


def _curves(features: Features, names: pd.Index, interacts: list[bool]) -> Iterator[tuple]:
    """The points of each variable's effect along its measured value, unless that misses much of what its own part
    shows. Where it `interacts`, there is a curve at each of a few levels of the modifier that matters most.

    The own part of a variable of few values is no scale: what seems a curve in that is an interaction.
    """
    variables, modifiers, misfit = features.variables, features.modifiers, restored_misfit(features)
    block, modifier, loudest = variables.block, torch.zeros_like(misfit), [0] * len(names)
    if modifiers.names:
        modified = variables.projector(variables.trend[:, None] * modifiers.values)
        loudest = (moments(modified, misfit) / modified.norm(dim=2).clamp(min=1e-3)).abs().argmax(1).tolist()
        modifier = modifiers.values[loudest]

    def fit_along(scores: Tensor, crossed: Tensor) -> _Fit:
        product = scores * modifier * crossed[:, None]
        return _fit(features, torch.cat([curves(scores), product[:, None]], 1), misfit)

    crossed, few_values = variables.has_derivative.new_tensor(interacts), ~variables.has_derivative
    plain = fit_along(variables.value_scores, crossed)
    crossed |= plain.misses(fit_along(variables.value_scores, crossed | few_values))
    measured, own = fit_along(variables.value_scores, crossed), fit_along(variables.own_scores, crossed)
    choices = zip(crossed.tolist(), (measured.misses(own) & ~few_values).tolist(), strict=True)
    for member, (is_crossed, adjusts) in enumerate(choices):
        axis, fit, scores, values = (
            (ADJUSTED, own, variables.own_scores, variables.own[member] * variables.own_deviation[member])
            if adjusts
            else (MEASURED, measured, variables.value_scores, block.values[member])
        )
        seen = slice(None) if variables.observed is None else variables.observed[member]
        x, scores = block.centre[member] + block.deviation[member] * values[seen], scores[member, seen]
        shown, terms = _shown_rows(scores, float(variables.resting_rows[member])), curves(scores[None])[0]
        centred = (terms - terms.mean(1, keepdim=True))[:, shown]
        levels = _levels(features, loudest[member]) if is_crossed and modifiers.names else {"": 0.0}
        for level, value in levels.items():
            estimates = _in_units(features, fit.at(member, torch.cat([centred, value * centred[:1]])))
            yield from ((names[member], axis, level, *row) for row in zip(x[shown].tolist(), *estimates, strict=True))


def _level_effects(reference: Reference, columns: Columns, name: Hashable) -> Iterator[tuple]:
    """How far each level of a text variable lies from the average row."""
    codes = torch.tensor(columns.read(columns.names.get_indexer([name])).T, device=reference.device)
    indicators = (codes == torch.arange(len(columns.levels[name])).to(codes)[:, None]).float()
    shares, features = indicators.sum(1) / indicators.sum(), reference.testing([name]).features_of(codes)
    fit = _fit(features, indicators[None], restored_misfit(features))
    estimates = _in_units(features, fit.at(0, torch.eye(len(shares)).to(shares) - shares[:, None]))
    present = (row for row in zip(columns.levels[name], shares.tolist(), *estimates, strict=True) if row[1])
    return ((name, BY_LEVEL, level, float(x), *estimate) for x, (level, _, *estimate) in enumerate(present))


def _fit(features: Features, terms: Tensor, misfit: Tensor) -> _Fit:
    variables, noise = features.variables, features.noise
    whitened = noise.background.decorrelated(variables, torch.cat([variables.projector(terms), misfit[:, None]], 1))
    terms, misfit = whitened[:, :-1], whitened[:, -1]
    gram = Gram.of(terms)
    weights = gram.solve(moments(terms, misfit))
    errors = misfit - combine(terms, weights)
    gain = variables.count * (vecdot(misfit, misfit) / vecdot(errors, errors).clamp(min=1e-30)).log()
    return _Fit(weights, gram.solve(gram.solve(noise.rows.covariance(terms, errors)).mT), gain)


def _shown_rows(scores: Tensor, resting_rows: float) -> Tensor:
    """Rows with different `scores`: all if few, else spread in rank. A rare variable's effect is in its extremes."""
    ordered, order = scores.sort()
    if len(distinct := ordered.unique()) <= FEW_LEVELS:
        return order[torch.searchsorted(ordered, distinct)]
    reach = 1 / len(scores) if resting_rows < len(scores) / 20 else 0.01
    ranks = (torch.linspace(reach, 1 - reach, POINTS) * (len(scores) - 1)).round().long().to(order.device)
    return order[torch.searchsorted(ordered, ordered[ranks]).unique()]


def _levels(features: Features, place: int) -> dict[str, float]:
    name, values = features.modifiers.names[place], features.modifiers.values[place].unique().tolist()
    steps = {"low": values[0], "high": values[1]} if len(values) == 2 else {"low": -1, "middle": 0, "high": 1}
    return {f"{name} {step}": value for step, value in steps.items()}


def _in_units(features: Features, estimates: Tensor) -> list[list[float]]:
    unit = features.conditioning.family.unit
    return (estimates * estimates.new_tensor([[unit], [abs(unit)]])).tolist()
