"""The unwanted variation: factors that the response does not cause, though it may be correlated with them.

The columns are X = Yβᵀ + ZΓᵀ + noise, with Z = Yα + W. What Y leaves of X gives W and Γ. Each column's own regression
on Y is then β + Γα, and since most columns have β = 0, a robust regression over the columns gives α (Wang, Zhao,
Hastie and Owen's CATE).
"""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from nfs_lightning.screening.basis.projector import orthonormal_basis
from nfs_lightning.screening.factors.components import Panel
from nfs_lightning.screening.factors.diversified import Factors, estimate_factors

ROUNDS, PLACEBOS = 30, 16
BISQUARE = 4.685
"""Tukey's bound, in robust deviations, at which a regression keeps 95% of its efficiency under normal noise."""


def unwanted_factors(panel: Panel, outcomes: Tensor, n_factors: int | Literal["auto"]) -> Factors:
    """Z for the rows of `panel`, whose response is `outcomes` (k, n)."""
    response = orthonormal_basis((outcomes - outcomes.mean(1, keepdim=True)).T)
    factors = estimate_factors(replace(panel, removed=response), n_factors, leave_rest=False)
    if not factors.values.shape[1]:
        return factors
    alpha = _robust_regression(*_coefficients(panel, factors.values, response))
    values = factors.values + len(response) ** 0.5 * response @ alpha.T
    return replace(factors, values=values, overfit=_overfit(panel, factors.values, response))


def _coefficients(panel: Panel, factors: Tensor, response: Tensor) -> tuple[Tensor, Tensor]:
    """Each usable column's on the `factors` (·, r) and on the `response` (·, k), in units of its noise."""
    n, both = len(factors), torch.cat([factors / len(factors) ** 0.5, response], 1)

    def regress(values: Tensor) -> Tensor:
        fit = values @ both
        return torch.cat([fit, (values - fit @ both.T).norm(dim=1, keepdim=True) / (n - 1 - both.shape[1]) ** 0.5], 1)

    coefficients, noise = panel.per_column(regress, both.shape[1] + 1).split(both.shape[1], 1)
    scaled = (coefficients / noise)[noise[:, 0] > 1e-6]
    return scaled[:, : factors.shape[1]], scaled[:, factors.shape[1] :]


def _overfit(panel: Panel, factors: Tensor, response: Tensor) -> float:
    """How much wider than its law a null statistic is. The factors were fitted to every direction but the response's,
    so they leave more along that one. Placebo responses measure it, a few at a time."""
    (n, r), ratios = factors.shape, []
    draws = torch.randn(n, PLACEBOS, generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(factors)
    draws = draws[factors[:, 0].argsort().argsort()]
    for placebos in (draws - draws.mean(0)).split(max(n // PLACEBOS, 1), 1):
        removed = torch.linalg.qr(torch.cat([response, placebos], 1)).Q
        others = estimate_factors(replace(panel, removed=removed), r).values
        loadings, effects = _coefficients(panel, others, removed)
        effects, freedom = effects[:, response.shape[1] :], n - 1 - r - removed.shape[1]
        alpha = torch.linalg.solve(loadings.T @ loadings, loadings.T @ effects)
        squares = (effects - loadings @ alpha).square().mean(0) / (1 + alpha.square().sum(0))
        ratios.append(squares * (freedom - 2) / freedom)
    return max(float(torch.cat(ratios).mean()), 1.0)


def _robust_regression(loadings: Tensor, effects: Tensor) -> Tensor:
    """α (r, k) for `effects` (d, k) on `loadings` (d, r). Huber's weights find the bulk, and Tukey's drop the rest."""
    weights = torch.ones_like(effects[:, :1])
    for number in range(2 * ROUNDS):
        solution = torch.linalg.solve((weights * loadings).T @ loadings, (weights * loadings).T @ effects)
        misses = (effects - loadings @ solution).norm(dim=1, keepdim=True)
        misses = misses / (1.4826 * misses.median())
        weights = 1 / misses.clamp(min=1) if number < ROUNDS else (1 - (misses / BISQUARE).square()).relu().square()
    return solution
