"""Screen, then select: rank the variables by quantile ridge regression, search for a short model, and refit it."""

import math
from collections.abc import Callable, Hashable
from itertools import count

import numpy as np
import torch

from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.memory import require_memory
from nfs_lightning.data.phrases import counted
from nfs_lightning.inference.check_loss import require_rows_beyond
from nfs_lightning.selection.inflation import Rows
from nfs_lightning.selection.likelihood import LEAST_TAIL_ROWS, QuantileLikelihood, independent_columns
from nfs_lightning.selection.refit import Model, Refit
from nfs_lightning.selection.ridge_problem import RidgeProblem
from nfs_lightning.selection.sample import Sample, robustly_scaled
from nfs_lightning.selection.search import Search
from nfs_lightning.selection.select_result import SelectResult
from nfs_lightning.selection.splitting import Splitter, judge
from nfs_lightning.selection.summary import Outcome, summarise, with_halves
from nfs_lightning.selection.terms import read_terms, term_layout
from nfs_lightning.selection.threshold import Threshold
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.select import SelectSettings

SQUARE_BYTES, TERM_BYTES = 48, 200
"""Beside the terms, the memory for each cell of the ridge's Gram matrix, and for each term's result."""
ROW_BYTES, MODEL_BYTES, LARGE_CROWD = 700, 28, 60
"""The memory for each row of the remembered fits, and for each cell of the largest model."""


@torch.inference_mode()
def run_select(
    dataset: Dataset,
    target: Hashable,
    settings: SelectSettings,
    device: torch.device,
    progress: Callable[[int, int], None] | None = None,
) -> SelectResult:
    """Select a model for `target`. `progress(done, total)` counts selections: on all rows, subsamples and halves."""
    rows, row_notes = dataset.usable_rows(target)
    for quantile in settings.quantiles:
        require_rows_beyond(quantile, LEAST_TAIL_ROWS * (2 if settings.splits else 1), len(rows))
    _require_room(len(rows), dataset)
    report, done, total = (
        progress or (lambda done, total: None),
        count(1),
        1 + (settings.subsamples or 0) + 2 * settings.splits,
    )

    def varies(some: np.ndarray) -> bool:
        return dataset.responses[target].iloc[some].nunique() > 1

    def choose(some: np.ndarray) -> Model:
        model = screen_then_select(dataset, target, some, settings, device).model
        report(next(done), total)
        return model

    report(0, total)
    outcome = screen_then_select(dataset, target, rows, settings, device)
    selection = summarise(outcome, len(rows), row_notes)
    final, splitter = outcome.model, Splitter(outcome.rows, np.random.default_rng(settings.seed))
    del outcome  # it holds a copy of the candidates
    report(next(done), total)
    if settings.subsamples:
        counts = np.zeros(dataset.candidates.shape[1])
        for subsample in filter(
            varies, (splitter.draw(settings.subsample_share)[0] for _ in range(settings.subsamples))
        ):
            counts[choose(subsample).variable] += 1
        selection.table["frequency"] = counts / settings.subsamples
    if settings.splits:
        splits = [split for split in (splitter.draw(0.5) for _ in range(settings.splits)) if all(map(varies, split))]
        require(splits, f"The rows cannot be split into halves in which {target} varies: leave out splits.")
        pairs = [*splits, *(split[::-1] for split in splits)]
        halves = [judge(final, choose(one), one, other, settings.quantiles) for one, other in pairs]
        selection = with_halves(selection, Refit.of(final, splitter.rows.sample.rows), halves, splitter.rows.serial)
    return selection


def _require_room(rows: int, dataset: Dataset) -> None:
    """Refuse a selection that would not fit in memory."""
    terms, covariates = len(term_layout(dataset.candidates)[0]), dataset.covariates.shape[1]
    for_a_row = 4 * (covariates + terms) + ROW_BYTES + MODEL_BYTES * (covariates + min(terms, LARGE_CROWD))
    needed = rows * for_a_row + SQUARE_BYTES * min(rows, terms) ** 2 + TERM_BYTES * terms
    remedy = "Use fewer rows or columns: screen, which holds a block at a time, can shorten the list."
    require_memory(needed, f"Selecting among {terms:,} terms on {rows:,} rows", remedy)


def screen_then_select(
    dataset: Dataset, target: Hashable, positions: np.ndarray, settings: SelectSettings, device: torch.device
) -> Outcome:
    """Standardise the rows at `positions`, fit the ridge, and run one search for each quantile."""
    sample = Sample.of(dataset, target, positions, device)
    terms, rows, response = read_terms(dataset, sample), sample.rows, sample.response
    x = torch.from_numpy(terms.values).to(device)
    covariates, candidates = torch.from_numpy(terms.covariates).to(device), x[:, terms.n_covariates :]
    kept = independent_columns(covariates)
    base = torch.cat([response.new_ones(len(rows), 1), covariates[:, kept]], dim=1)
    bandwidth = settings.bandwidth_for(len(rows))

    def likelihood_at(quantile: float) -> QuantileLikelihood:
        likelihood = QuantileLikelihood(base, candidates, sample, quantile, bandwidth, settings.kernel)
        require(
            likelihood.capacity > 0,
            f"{len(rows)} rows are too few for {counted(len(kept), 'covariate')} at quantile {quantile:g}.",
        )
        return likelihood

    unexplained = likelihood_at(0.5).fit().residual if kept else response
    require(unexplained.std() > 1e-6, f"The covariates explain {target} exactly, so there is nothing to select.")
    scaled, _, spread = robustly_scaled(unexplained)
    problem = RidgeProblem(x, scaled, terms.n_covariates, bandwidth, settings.kernel)
    ridge, factors = problem.solution(settings.quantiles, problem.penalties(settings)), problem.factors()
    del problem  # its eigenvectors would outlast the search
    ridge_slopes = ridge.slopes[terms.n_covariates :] * spread

    alpha = settings.alpha / len(settings.quantiles)
    varying, plain = max(1, int(terms.varies.sum())), np.ones(candidates.shape[1])
    threshold = Threshold(len(rows), varying, alpha, settings.threshold_constant, plain)
    screened = min(int(len(rows) / math.log(len(rows))), candidates.shape[1])
    structure, searches = Rows.of(sample, candidates), []
    for quantile, slopes in zip(settings.quantiles, ridge_slopes.T, strict=True):
        search = Search(likelihood_at(quantile), threshold, structure, settings.max_size)
        ranking = slopes.abs().float().argsort(descending=True, stable=True)[:screened].tolist()
        if settings.procedure == "sequential":
            search.sequential(ranking, factors)
        else:
            search.vanilla(ranking)
        searches.append(search)
    return Outcome(dataset, target, settings, structure, terms, kept, ridge, ridge_slopes, searches)
