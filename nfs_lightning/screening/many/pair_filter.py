"""A cheap test of every pair of a response and a variable, which finds those that deserve the exact one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import special

from nfs_lightning.data.columns import Columns
from nfs_lightning.runtime.blocks import core_pool, cores_for, read_block, split
from nfs_lightning.screening.basis.variables import is_categorical
from nfs_lightning.screening.many.response_batch import ResponseBatch
from nfs_lightning.screening.scores.features import Features, features_at_once
from nfs_lightning.screening.scores.omnibus import components, level_shares
from nfs_lightning.screening.scores.score_test import whiten

SLACK = 20
"""A pair passes if any component's cheap p-value is within this factor of what would bring it to the threshold."""
Reach = Callable[[np.ndarray], np.ndarray]
"""From B variables' places to whether each is paired with each response, (B, M)."""


class Promising(NamedTuple):
    pairs: pd.DataFrame
    """The places of each one's `response` and `variable`. A response's best pair is always among them."""
    counts: np.ndarray
    """How many variables could be tested for each response, (M,)."""


def promising_pairs(batch: ResponseBatch, columns: Columns, threshold: float, reach: Reach) -> Promising:
    """The features are shared, so a pair costs a few rows of one matrix product."""
    residuals, device, (n, d) = batch.residuals, batch.residuals.device, columns.shape
    is_numeric, plain = ~is_categorical(columns), batch.plain

    def test(places: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        paired = reach(places) & is_numeric[places, None]
        places, near = places[paired.any(1)], np.flatnonzero(paired.any(0))
        counts, paired = np.zeros(len(residuals), int), paired[paired.any(1)][:, near]
        if not len(places):
            return pd.DataFrame({"response": near, "variable": places, "margin": np.zeros(0)}), counts
        features = Features(read_block(columns, places, device), plain)
        paired &= (features.variables.status_codes == 0).cpu().numpy()[:, None]
        margins = np.where(paired, _margins(features, residuals[near], threshold).cpu().numpy(), -1)
        variables, responses = np.nonzero(paired & (margins >= margins.max(0).clip(max=1)))
        counts[near] = paired.sum(0)
        found = {"response": near[responses], "variable": places[variables], "margin": margins[variables, responses]}
        return pd.DataFrame(found), counts

    cores = cores_for(device)
    size = features_at_once(plain, 12 * len(batch.squares) * len(residuals) // n)
    with core_pool(cores) as each_core:
        parts, counts = zip(*each_core(test, split(np.arange(d), max(size // cores, 1))), strict=True)
    pairs = pd.concat(parts, ignore_index=True)
    best = pairs.groupby("response")["margin"].transform("max")
    return Promising(pairs[pairs["margin"] >= best.clip(upper=1)], np.sum(counts, 0))


def _margins(features: Features, residuals: torch.Tensor, threshold: float) -> torch.Tensor:
    """Each pair's (B, M) largest χ² over the one that lets it pass."""
    parts = components(features.layout)
    whitening, kept, membership = whiten(features.products, parts, residuals.shape[1])
    tested = membership.any(0).nonzero()[:, 0]
    whitened = whitening[:, tested] @ features.values
    squares = (whitened.flatten(0, 1) @ residuals.T).square_().view(*whitened.shape[:2], -1)
    levels = (SLACK * threshold * level_shares(features, parts)).clip(1e-300, 1 - 1e-9)
    bounds = squares.new_tensor(special.chdtri((kept @ membership.T).clamp(min=1).cpu().numpy(), levels))
    return ((membership[:, tested] / bounds[..., None]) @ squares).amax(1)
