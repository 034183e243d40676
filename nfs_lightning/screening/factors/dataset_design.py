"""From a Dataset and its factors to the Design of one response."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nfs_lightning.data.dataset import Dataset
from nfs_lightning.data.repeats import FEWEST_CLUSTERS
from nfs_lightning.inference.autoregression import are_random_walks, are_serial
from nfs_lightning.inference.dependence import cluster_codes
from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.screening.basis.design import SPARE_ROWS, Design, skewed_right
from nfs_lightning.screening.factors.diversified import Factors
from nfs_lightning.settings.declaration import require


def bare_design(dataset: Dataset, target: Hashable, rows: np.ndarray, device: torch.device) -> Design:
    """The `target` on these `rows`, with nothing held fixed but any fixed effects."""
    response = as_tensor(dataset.responses[target].iloc[rows], device)
    weights, events = (
        None if each is None else response.new_tensor(each[rows]) for each in (dataset.weights, dataset.events)
    )
    nothing: dict[str, Any] = dict.fromkeys(("inputs", "volatility", "sharpened", "held"), response[None][:0])
    return Design(
        response,
        **nothing,
        names=(),
        owners=(),
        n_factors=0,
        evident=0,
        clusters=None if dataset.clusters is None else _enough(cluster_codes(dataset.clusters[rows], device)),
        weights=weights,
        absorbed=absorbed_codes(dataset, rows, device),
        events=events,
        classes=dataset.classes.get(target, ()),
    )


def holding_fixed(design: Design, factors: Factors, covariates: pd.DataFrame, rows: np.ndarray) -> Design:
    """A bare `design` with these `rows` of the factors and covariates as its inputs."""
    known = standardise(as_tensor(covariates.iloc[rows], design.response.device).T).values
    latent = standardise(factors.values[rows].T).values
    inputs = torch.cat([latent, known * skewed_right(known)])
    names = (*factor_names(len(latent)), *map(str, covariates))
    require(
        len(inputs) + 2 * SPARE_ROWS <= len(rows) or len(inputs) <= len(rows) / 4,
        f"{len(rows)} rows are too few to condition on {len(latent)} factors and {len(known)} "
        "covariates: lower n_factors or drop covariates.",
    )
    design = replace(design, inputs=inputs, names=names, owners=(None,) * len(names))
    design = replace(design, n_factors=len(latent), evident=factors.evident, overfit=factors.overfit)
    spare = design.linear_projector.freedom
    require(spare >= SPARE_ROWS, f"The fixed effects leave {max(spare, 0)} degrees of freedom: absorb fewer levels.")
    return design


def is_time_series(design: Design, sample: Tensor, serial: str) -> bool:
    """By the user's word `serial`, or else by a `sample` (·, n) of the columns. Random walks are refused."""
    if design.clusters is not None or serial != "auto":
        return design.clusters is None and serial == "always"
    values, response = standardise(sample).values, standardise(design.response[None]).values[0]
    own_parts = design.linear_projector.residuals(values)
    require(
        not are_random_walks(values, own_parts, response),
        "The response and most variables wander like random walks, which gives spurious findings: screen their "
        "differences or growth rates, or set serial to always to go on regardless.",
    )
    return are_serial(own_parts, response, design.linear_projector.own_autocorrelation())


def factor_names(count: int) -> list[str]:
    return [f"factor_{k + 1}" for k in range(count)]


def absorbed_codes(dataset: Dataset, rows: np.ndarray | slice, device: torch.device) -> Tensor | None:
    return None if dataset.absorbed is None else torch.tensor(dataset.absorbed[rows].T, device=device).contiguous()


def as_tensor(table: pd.DataFrame | pd.Series, device: torch.device) -> Tensor:
    return torch.tensor(table.to_numpy(np.float64), device=device)


def _enough(clusters: Tensor) -> Tensor:
    count = int(clusters[0].max()) + 1
    require(
        count >= FEWEST_CLUSTERS,
        f"{count} clusters are too few to test with: at least {FEWEST_CLUSTERS} are needed. If the response varies "
        "within them, absorb them instead, to test within clusters; if not, only more clusters can help.",
    )
    return clusters
