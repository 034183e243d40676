"""Score tests on a few features per subject, each with its own tail, and their combination into one p-value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.inference.feedback import unbiased_share
from nfs_lightning.inference.multiplicity import cauchy_combination
from nfs_lightning.screening.basis.gram import Gram, combine, moments
from nfs_lightning.screening.null.conditioning import Conditioning
from nfs_lightning.screening.null.noise import Scores

NOTABLE = 0.2
"""The normal tail serves above this p-value, and above half of a component's weight, where the combination hardly
feels it. The exact tail takes over smoothly, and wholly from half of that bound down."""


class Component(NamedTuple):
    """One test: of `features`, given those before them in `chain`. Both hold places in ψ."""

    features: Sequence[int]
    chain: tuple[int, ...]
    weight: float
    shape: str = ""


class ScoreTest:
    """Tests whether `response`, (n,) or (B, n), is correlated with `features` (B, k, n), both projected off P.

    A component's statistic is sᵀV⁻¹s. For independent rows, that is the drop in the weighted square loss when its
    features join the fit. `scores` s (B, k) and their `covariance` V (B, k, k) are computed unless they are given.
    `excess` (K,) is the variance that each row of the whitened scores has on average over variables.
    `fed` (B, n) is the part of the response that feeds into a subject, and so may bias its scores.
    `weights` (B, C) stand in for the components' own.
    """

    def __init__(
        self,
        conditioning: Conditioning,
        features: Tensor,
        response: Tensor,
        components: Sequence[Component],
        scores: Tensor | None = None,
        covariance: Tensor | None = None,
        excess: Tensor | None = None,
        fed: Tensor | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        self.conditioning, self.features, self.response = conditioning, features, response
        self.components = components
        self.weights = np.array([component.weight for component in components]) if weights is None else weights
        self.scores = moments(features, response) if scores is None else scores
        self.covariance = conditioning.covariance(features, response) if covariance is None else covariance
        self.log_p_values = self._log_p_values(excess, fed)
        """Each component's, (B, C). NaN where its features add nothing to those before them."""

    def p_values(self) -> np.ndarray:
        """The Cauchy combination (B,) of the components. NaN if none can run."""
        return cauchy_combination(self.log_p_values.exp().cpu().numpy(), self.weights)

    def _log_p_values(self, row_excess: Tensor | None, fed: Tensor | None) -> Tensor:
        noise, excess = self.conditioning.noise, self.conditioning.trend_excess
        whitening, kept, membership = whiten(self.covariance, self.components, self.features.shape[2])
        whitening = whitening if row_excess is None else noise.mended(whitening, row_excess / excess)
        whitened = moments(whitening, self.scores)
        statistics, freedom = whitened.square() @ membership.T, kept @ membership.T
        log_p_values = noise.normal_log_p_values(statistics, freedom, excess).masked_fill_(freedom == 0, torch.nan)

        depths = (log_p_values.new_tensor(self.weights / 2).clamp(max=NOTABLE).log() - log_p_values) / np.log(2)
        subjects, _ = notable = (depths > 0).nonzero(as_tuple=True)
        if len(subjects):
            fits = combine(self.features, ((whitened[:, None] * membership) @ whitening)[notable], subjects)
            lengths = fits.norm(dim=1)
            responses = self.response if self.response.ndim == 1 else self.response[subjects]
            statistics, directions = statistics[notable], fits.div_(lengths[:, None])
            concentration = directions.square().norm(dim=1).square()
            plain = statistics / lengths
            share = 1.0 if fed is None else unbiased_share(directions, responses, fed[subjects])
            scores = Scores(statistics * share**2, freedom[notable], directions, responses, plain, concentration)
            exact = noise.log_p_values(scores, self.conditioning.law, excess)
            log_p_values[notable] = log_p_values[notable].lerp(exact, depths[notable].clamp(max=1))
        return log_p_values


def whiten(covariance: Tensor, components: Sequence[Component], n: int) -> tuple[Tensor, Tensor, Tensor]:
    """Every chain's whitening stacked (B, K, k), which rows are kept (B, K), and each component's rows (C, K)."""
    chains = list(dict.fromkeys(component.chain for component in components))
    whitening, kept, start = covariance.new_zeros(len(covariance), sum(map(len, chains)), covariance.shape[1]), [], 0
    for chain in chains:
        places = torch.tensor(chain, device=whitening.device)
        entries = covariance.flatten(1).index_select(1, (places[:, None] * covariance.shape[1] + places).flatten())
        gram = Gram.from_products(entries.view(-1, len(chain), len(chain)), n)
        whitening[:, start : (start := start + len(chain)), places] = gram.whitening
        kept.append(gram.kept)
    rows = [(chain, place) for chain in chains for place in chain]
    membership = [[chain == each.chain and place in each.features for chain, place in rows] for each in components]
    return whitening, torch.cat(kept, 1), whitening.new_tensor(membership)
