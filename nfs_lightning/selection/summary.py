"""Turn the ridge, the searches and the refit into a SelectResult, in the user's names and units."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.phrases import counted, listed
from nfs_lightning.selection.goodness import fit_losses
from nfs_lightning.selection.inflation import Rows
from nfs_lightning.selection.likelihood import COLLINEAR, LEAST_TAIL_ROWS
from nfs_lightning.selection.prediction import ModelTerm
from nfs_lightning.selection.products import blocks, inner_products
from nfs_lightning.selection.refit import Model, Refit
from nfs_lightning.selection.ridge_problem import RidgeSolution
from nfs_lightning.selection.search import Search
from nfs_lightning.selection.select_result import SelectResult
from nfs_lightning.selection.splitting import Half, honest_limits
from nfs_lightning.selection.terms import NUMERIC, Terms
from nfs_lightning.settings.select import SelectSettings

QUANTILE_GRID = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Outcome:
    """One pass of screening and selection. There is a search for each quantile."""

    dataset: Dataset
    target: Hashable
    settings: SelectSettings
    rows: Rows
    terms: Terms
    kept_covariates: list[int]
    ridge: RidgeSolution
    ridge_slopes: Tensor
    """Of the terms (m, quantiles), in units of the sample's response."""
    searches: list[Search]

    @property
    def members(self) -> list[int]:
        """The terms that any quantile selected."""
        return sorted({member for search in self.searches for member in search.model.members})

    @property
    def variables(self) -> np.ndarray:
        return np.unique(self.terms.variable[self.members])

    @property
    def model(self) -> Model:
        variable, level = self.terms.variable[self.members], self.terms.level[self.members]
        bandwidth = self.settings.bandwidth_for(len(self.rows.sample.rows))
        return Model(self.dataset, self.target, variable, level, bandwidth, self.settings.kernel)


def summarise(outcome: Outcome, usable: int, row_notes: tuple[str, ...]) -> SelectResult:
    dataset, settings, refit = outcome.dataset, outcome.settings, Refit.of(outcome.model, outcome.rows.sample.rows)
    means = iter(refit.centre.tolist())
    covariates = tuple(ModelTerm(name, next(means)) for name in dataset.covariates.columns)
    terms = tuple(_model_term(outcome, member, next(means)) for member in outcome.members)
    labels = [term.label for term in terms]
    points, converged = zip(*map(refit.at, settings.quantiles), strict=True)
    coefficients = pd.DataFrame(
        np.column_stack(points),
        pd.Index(["intercept", *dataset.covariates.columns, *labels], name="term", tupleize_cols=False),
        pd.Index(settings.quantiles, name="quantile"),
    )
    slopes = coefficients.to_numpy()[1 + len(covariates) :]
    curve = [
        (quantile, step, *entry)
        for quantile, minimum in zip(settings.quantiles, outcome.ridge.minima, strict=True)
        for step, entry in enumerate(minimum.history)
    ]
    return SelectResult(
        table=_table(outcome, dataset.candidates.names, slopes, settings.quantiles),
        path=_path(outcome),
        coefficients=coefficients,
        terms=terms,
        covariates=covariates,
        history=pd.DataFrame(curve, columns=["quantile", "step", "objective", "gap"]),
        notes=(*dataset.notes, *row_notes, *_row_notes(outcome, refit, usable), *_notes(outcome, all(converged))),
        diagnostics=_diagnostics(outcome, all(converged)),
        settings=settings,
        target=outcome.target,
        profile=partial(_profile, refit, labels, settings.quantiles),
        fit=fit_losses(refit, len(covariates), settings.quantiles),
    )


def with_halves(selection: SelectResult, refit: Refit, halves: list[Half], serial: bool) -> SelectResult:
    """The result with its intervals and held-out losses."""
    settings, first = selection.settings, len(selection.covariates)
    slopes = selection.coefficients.to_numpy()[1 + first :]
    margins = np.column_stack([refit.margins(q, settings.confidence, serial)[first:] for q in settings.quantiles])
    low, high = honest_limits(slopes, margins, halves)
    shares = np.mean([half.vouched for half in halves], axis=0)
    intervals = [
        (term.label, quantile, slopes[row, column], low[row, column], high[row, column], shares[row])
        for row, term in enumerate(selection.terms)
        for column, quantile in enumerate(settings.quantiles)
    ]
    loss, baseline = np.mean([half.losses for half in halves], axis=0)
    comparisons = [
        f"At quantile {quantile:g} the loss on held-out rows is {own:.3g}, against {plain:.3g} with nothing selected."
        for quantile, own, plain in zip(settings.quantiles, loss, baseline, strict=True)
    ]
    return replace(
        selection,
        notes=(*selection.notes, *comparisons),
        intervals=pd.DataFrame(intervals, columns=["term", "quantile", "coef", "low", "high", "halves"]),
        held_out=pd.DataFrame({"quantile": settings.quantiles, "loss": loss, "covariates_only": baseline}),
    )


def _model_term(outcome: Outcome, index: int, mean: float = math.nan) -> ModelTerm:
    terms, candidates = outcome.terms, outcome.dataset.candidates
    name = candidates.names[terms.variable[index]]
    if terms.level[index] == NUMERIC:
        return ModelTerm(name, mean)
    levels = tuple(candidates.levels[name])
    return ModelTerm(name, mean, levels[terms.level[index]], levels)


def _profile(refit: Refit, labels: list[Hashable], quantiles: tuple[float, ...]) -> pd.DataFrame:
    rows = len(refit.columns)
    grid = sorted({*quantiles, *(q for q in QUANTILE_GRID if round(rows * min(q, 1 - q), 6) >= LEAST_TAIL_ROWS)})
    slopes = [refit.at(quantile)[0][1 + len(refit.scale) - len(labels) :] for quantile in grid]
    return pd.DataFrame(np.array(slopes), pd.Index(grid, name="quantile"), pd.Index(labels, tupleize_cols=False))


def _table(outcome: Outcome, names: pd.Index, slopes: np.ndarray, quantiles: tuple[float, ...]) -> pd.DataFrame:
    """With several quantiles or levels, `ridge_coef` and `coef` show the one that is largest in size."""
    terms = outcome.terms
    ridge = outcome.ridge_slopes.cpu().numpy() * outcome.rows.sample.spread
    ridge_coef = _largest(ridge, terms.variable, len(names))
    order = np.argsort(-np.abs(ridge_coef / outcome.rows.sample.spread).astype(np.float32), kind="stable")
    rank, positions, owners = np.empty_like(order), np.arange(len(names)), terms.variable[outcome.members]
    rank[order] = positions + 1
    columns = {
        "ridge_rank": rank,
        "ridge_coef": ridge_coef,
        "selected": np.isin(positions, owners),
        "coef": _largest(slopes, owners, len(names)),
        "status": _status(outcome, names, ridge[:, 0]),
    }
    for index, (quantile, search) in enumerate(zip(quantiles, outcome.searches, strict=True)):
        if len(quantiles) > 1:
            columns[f"selected_{quantile:g}"] = np.isin(positions, terms.variable[list(search.model.members)])
            columns[f"coef_{quantile:g}"] = _largest(slopes[:, [index]], owners, len(names))
    return pd.DataFrame(columns, index=names.to_flat_index().rename("variable"))


def _largest(values: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` variables, the entry of largest size among its rows of values (m, quantiles), or 0."""
    highest, lowest = np.zeros((2, count))
    np.maximum.at(highest, owners, values.max(axis=1))
    np.minimum.at(lowest, owners, values.min(axis=1))
    return np.where(highest >= -lowest, highest, lowest)


def _status(outcome: Outcome, names: pd.Index, ridge: np.ndarray) -> np.ndarray:
    """`ok`, or why a variable could not be selected. `ridge` (m,) helps to find duplicates, which share its size."""
    terms, likelihood = outcome.terms, outcome.searches[0].likelihood
    candidates, free = likelihood.candidates, terms.varies
    if outcome.kept_covariates or outcome.dataset.absorbed is not None:
        squares = torch.cat([block.double().square().sum(1) for block in blocks(candidates.T)])
        explained = inner_products(candidates.T, torch.linalg.qr(likelihood.base).Q).square().sum(1)
        free &= (squares - explained > COLLINEAR * likelihood.rows).cpu().numpy()
    status = np.full(len(names), "constant", dtype=object)
    status[terms.variable[terms.gaps == likelihood.rows]] = "no values"
    status[terms.variable[terms.varies & ~free]] = "explained by the conditioning set"
    status[terms.variable[free]] = "ok"
    selected = outcome.variables
    for member in outcome.members:
        for other in np.flatnonzero(abs(abs(ridge) - abs(ridge[member])) <= 1e-5 * abs(ridge[member])):
            if terms.variable[other] in selected:
                continue
            if float(torch.corrcoef(candidates.T[[other, member]].double())[0, 1]) ** 2 >= 1 - COLLINEAR:
                status[terms.variable[other]] = f"duplicate of {names[terms.variable[member]]}"
    return status


def _path(outcome: Outcome) -> pd.DataFrame:
    steps = [
        (search.likelihood.quantile, number, action, _model_term(outcome, term).label, *figures)
        for search in outcome.searches
        for number, action, term, *figures in search.path
    ]
    return pd.DataFrame(steps, columns=["quantile", "round", "action", "variable", "statistic", "threshold"])


def _row_notes(outcome: Outcome, refit: Refit, usable: int) -> Iterator[str]:
    searched = len(outcome.rows.sample.rows)
    if alone := usable - searched:
        yield f"Dropped {counted(alone, 'row')} alone in a level of a fixed effect."
    if wild := searched - len(refit.sample.rows):
        yield f"The coefficients leave out {counted(wild, 'row')} with an extreme value of a selected variable."


def _notes(outcome: Outcome, refit_converged: bool) -> Iterator[str]:
    dataset, terms, likelihood = outcome.dataset, outcome.terms, outcome.searches[0].likelihood
    if len(with_gaps := np.unique(terms.variable[terms.varies & (terms.gaps > 0)])):
        filling = "mean" if dataset.absorbed is None else "fixed effects"
        yield f"Gaps in {counted(len(with_gaps), 'candidate')} were filled with the column's {filling}."
    if redundant := [name for i, name in enumerate(dataset.covariates) if i not in outcome.kept_covariates]:
        yield f"These covariates are constant or follow from the others, so they get a zero: {listed(redundant)}."
    if likelihood.tied_share > 0.25:
        yield (
            f"{likelihood.tied_share:.0%} of the rows share one value of the target, so the coefficients describe a "
            "smoothed quantile rather than an exact one."
        )
    for search, minimum in zip(outcome.searches, outcome.ridge.minima, strict=True):
        where = f"At quantile {search.likelihood.quantile:g}"
        if not minimum.converged:
            yield f"{where} the ridge did not converge, so the ranking is approximate: raise the penalty or bandwidth."
        if not search.model.converged:
            yield f"{where} the model did not converge, so its statistics are approximate: raise the bandwidth."
        if search.model.size == search.max_size < terms.varies.sum():
            yield f"{where} the model is full at {counted(search.max_size, 'variable')}, so others may matter too."
        if outcome.rows.causes and (typical := _typical_inflation(outcome, search)) >= 1.05:
            yield f"{where} {' and '.join(outcome.rows.causes)} raised the typical threshold {typical:.1f}-fold."
    if not refit_converged:
        yield "The refit did not converge, so the coefficients are approximate: raise the bandwidth."


def _typical_inflation(outcome: Outcome, search: Search) -> float:
    return float(np.median(search.threshold.inflations[outcome.terms.varies])) if outcome.terms.varies.any() else 1.0


def _diagnostics(outcome: Outcome, refit_converged: bool) -> dict[str, float]:
    """Over several quantiles, the largest penalty and threshold, and the summed counts."""
    searches, inflations = outcome.searches, [_typical_inflation(outcome, search) for search in outcome.searches]
    converged = [refit_converged, outcome.ridge.converged, *(search.model.converged for search in searches)]
    return {
        "rows": searches[0].likelihood.rows,
        "candidates": int(outcome.terms.varies.sum()),
        "selected": len(outcome.variables),
        "penalty": max(outcome.ridge.penalties),
        "bandwidth": searches[0].likelihood.bandwidth,
        "threshold": max(search.threshold.plain(search.model.size + 1) for search in searches) * max(inflations),
        "serial_inflation": max(inflations) if outcome.rows.serial else 1.0,
        "ridge_steps": sum(len(minimum.history) - 1 for minimum in outcome.ridge.minima),
        "models_fitted": sum(search.likelihood.fitted for search in searches),
        "converged": int(all(converged)),
    }
