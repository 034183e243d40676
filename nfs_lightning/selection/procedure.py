"""Screen, then select: rank the variables by quantile ridge regression, search for a short model, and refit it."""

import math
from collections.abc import Callable, Hashable

import numpy as np
import torch

from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.phrases import counted
from nfs_lightning.inference.check_loss import require_rows_beyond, robust_spread
from nfs_lightning.selection.likelihood import LEAST_TAIL_ROWS, QuantileLikelihood, independent_columns
from nfs_lightning.selection.result import SelectResult
from nfs_lightning.selection.ridge import QuantileRidge, default_bandwidth
from nfs_lightning.selection.search import Search
from nfs_lightning.selection.summary import Outcome, summarise
from nfs_lightning.selection.terms import read_terms
from nfs_lightning.selection.threshold import Threshold
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.select import SelectSettings

FARTHEST = 1e7
"""Responses are pulled in to this many spreads from the median: further out, they would only drown the sums."""


@torch.inference_mode()
def run_select(
    dataset: Dataset,
    target: Hashable,
    settings: SelectSettings,
    device: torch.device,
    progress: Callable[[int, int], None] | None = None,
) -> SelectResult:
    """Select a model for `target`. `progress(done, total)` counts the subsamples, then the selection on all rows."""
    require(dataset.clusters is None, "select cannot allow for clusters: leave the cluster out, or use screen.")
    rows, row_notes = dataset.usable_rows(target)
    for quantile in settings.quantiles:
        require_rows_beyond(quantile, LEAST_TAIL_ROWS, len(rows))
    report = progress or (lambda done, total: None)
    counts, generator = np.zeros(dataset.candidates.shape[1]), np.random.default_rng(settings.seed)
    for done in range(settings.subsamples):
        report(done, settings.subsamples + 1)
        subsample = np.sort(generator.choice(rows, math.ceil(settings.subsample_share * len(rows)), replace=False))
        if dataset.responses[target].iloc[subsample].nunique() > 1:
            counts[screen_then_select(dataset, target, subsample, settings, device).variables] += 1
    report(settings.subsamples, settings.subsamples + 1)
    outcome = screen_then_select(dataset, target, rows, settings, device)
    selection = summarise(outcome, dataset, target, settings, row_notes)
    if settings.subsamples:
        selection.table["frequency"] = counts / settings.subsamples
    report(settings.subsamples + 1, settings.subsamples + 1)
    return selection


def screen_then_select(
    dataset: Dataset, target: Hashable, rows: np.ndarray, settings: SelectSettings, device: torch.device
) -> Outcome:
    """Standardise the given rows, fit the ridge, and run one search for each quantile."""
    terms = read_terms(dataset.candidates.take_rows(rows), dataset.covariates.to_numpy(float)[rows])
    x = torch.from_numpy(terms.values).to(device)
    y = torch.from_numpy(dataset.responses[target].to_numpy(float)[rows]).to(device)
    centre, spread = float(y.median()), float(robust_spread(y))
    response = ((y - centre) / spread).clamp(-FARTHEST, FARTHEST)
    covariates, candidates = x[:, : terms.n_covariates], x[:, terms.n_covariates :]
    kept = independent_columns(covariates)
    base = torch.cat([x.new_ones(len(rows), 1), covariates[:, kept]], dim=1)
    bandwidth = default_bandwidth(len(rows)) if settings.bandwidth == "auto" else settings.bandwidth

    def likelihood_at(quantile: float) -> QuantileLikelihood:
        likelihood = QuantileLikelihood(base, candidates, response, quantile, bandwidth, settings.kernel)
        require(
            likelihood.capacity > 0,
            f"{len(rows)} rows are too few for {counted(len(kept), 'covariate')} at quantile {quantile:g}.",
        )
        return likelihood

    unexplained = likelihood_at(0.5).fit().residual if kept else response
    require(unexplained.std() > 1e-6, f"The covariates explain {target} exactly, so there is nothing to select.")
    ridge = QuantileRidge(
        x.shape[1],
        settings.quantiles,
        settings.penalty,
        bandwidth,
        settings.kernel,
        n_covariates=terms.n_covariates,
        standardise=False,
        seed=settings.seed,
    ).to(device)
    minima, factors = ridge.solve(x, unexplained)

    alpha = settings.alpha / len(settings.quantiles)
    threshold = Threshold(len(rows), max(1, int(terms.varies.sum())), alpha, settings.threshold_constant)
    screened = min(int(len(rows) / math.log(len(rows))), candidates.shape[1])
    sketch, searches = candidates.float(), []
    for quantile, slopes in zip(settings.quantiles, ridge.coef[terms.n_covariates :].T, strict=True):
        search = Search(likelihood_at(quantile), sketch, threshold, settings.max_size)
        ranking = slopes.abs().float().argsort(descending=True, stable=True)[:screened].tolist()
        if settings.procedure == "sequential":
            search.sequential(ranking, factors)
        else:
            search.vanilla(ranking)
        searches.append(search)
    return Outcome(terms, kept, centre, spread, ridge, minima, searches)
