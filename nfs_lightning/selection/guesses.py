"""Cheap scores that guess which variables should join or leave a model. The search's exact fits decide."""

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.data.columns import as_slice
from nfs_lightning.selection.likelihood import COLLINEAR, ROUGH, Fit, QuantileLikelihood, eliminate
from nfs_lightning.selection.products import gram, inner_products

SHORTLIST = 40
"""Newcomers to a model come from this many candidates, which score best one at a time."""
SINGLE_PRECISION = 1e-6


def best_among(
    likelihood: QuantileLikelihood, fit: Fit, pool: list[int], count: int, costs: np.ndarray | None = None
) -> list[int]:
    """Up to `count` of `pool`, each with the best score for its cost, given the model and those before it."""
    return _forward(likelihood.candidates, _directions(likelihood.design(fit.members), fit), pool, count, costs)


def _directions(design: Tensor, fit: Fit) -> Tensor:
    """An orthonormal basis of `design` (n, k), and last what that leaves of the scores, as rows (k + 1, n)."""
    directions = design.new_empty(design.shape[1] + 1, len(design))
    basis, _ = torch.linalg.qr(design, out=(directions[:-1].T, design.new_empty(0)))
    torch.addmv(fit.score, basis, fit.score @ basis, alpha=-1, out=directions[-1])
    return directions


def _forward(
    candidates: Tensor, directions: Tensor, pool: list[int], count: int, costs: np.ndarray | None
) -> list[int]:
    pool = sorted(pool)
    columns = candidates.T[as_slice(np.array(pool, dtype=int))]
    products = inner_products(columns, directions.T)
    explained, floor = products[:, :-1], COLLINEAR * len(candidates)
    own = gram(columns).addmm_(explained, explained.T, alpha=-1)
    order = eliminate(own, products[:, -1], largest=True, floor=floor, costs=None if costs is None else costs[pool])
    return [pool[index] for _, (index, _) in zip(range(count), order, strict=False)]


class Scout:
    """Scores every candidate against a model. While the model only grows, each member's share is measured once."""

    def __init__(self, likelihood: QuantileLikelihood, costs: np.ndarray) -> None:
        self.likelihood, self.costs = likelihood, costs
        self._shortlists: dict[tuple[int, ...], list[int]] = {}
        self._members: list[int] = []
        self._unexplained: Tensor | None = None

    def grown(self, fit: Fit, extra: int, stride: int) -> Fit:
        """A rough fit with up to `extra` more variables, whatever their statistics, added `stride` at a time."""
        size = min(fit.size + extra, self.likelihood.capacity)
        while fit.size < size and (joining := self.best(fit, min(stride, size - fit.size))):
            fit = self.likelihood.fit([*fit.members, *joining], fit, ROUGH)
        return fit

    def best(self, fit: Fit, count: int) -> list[int]:
        """Up to `count` outsiders, from all the candidates, whose own parts best match the model's scores."""
        if fit.members in self._shortlists:
            return best_among(self.likelihood, fit, self._shortlists[fit.members], count, self.costs)
        candidates, measured = self.likelihood.candidates, self.likelihood.base.shape[1] + len(self._members)
        if self._unexplained is None or not set(self._members) <= set(fit.members):
            self._members, self._unexplained, measured = [], candidates.new_ones(candidates.shape[1]), 1
        self._members += [member for member in fit.members if member not in self._members]
        directions = _directions(self.likelihood.design(self._members), fit)
        squares = (directions[measured:].to(candidates) @ candidates).square_()  # single precision serves a guess
        self._unexplained.sub_(squares[:-1].sum(0), alpha=1 / len(candidates))
        costs = torch.from_numpy(self.costs).to(squares)
        strength = squares[-1] / self._unexplained.clamp(min=SINGLE_PRECISION) / costs
        shortlist = self._shortlists[fit.members] = strength.topk(min(SHORTLIST, len(strength))).indices.tolist()
        return _forward(candidates, directions, shortlist, count, self.costs)


def _covariance(fit: Fit) -> Tensor:
    """Of the members' slopes, (k, k)."""
    inside = slice(-1 - fit.size, -1)
    return torch.linalg.inv_ex(fit.hessian).inverse[inside, inside] * fit.dispersion


def wald_statistics(fit: Fit) -> dict[int, float]:
    """Each member's, given all the others."""
    return dict(zip(fit.members, (fit.slopes.square() / _covariance(fit).diagonal()).tolist(), strict=True))


def deletion_order(fit: Fit, costs: np.ndarray) -> tuple[list[int], list[float]]:
    """The members, weakest for its cost first, and each one's Wald statistic once those before it have left."""
    order = dict(eliminate(_covariance(fit), fit.slopes, largest=False, costs=costs[list(fit.members)]))
    unresolved = [member for index, member in enumerate(fit.members) if index not in order]
    return unresolved + [fit.members[index] for index in order], [0.0] * len(unresolved) + list(order.values())
