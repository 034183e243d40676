"""Cheap guesses at which variables should join or leave a model. Exact fits decide."""

import torch
from torch import Tensor

from nfs_lightning.selection.elimination import COLLINEAR, eliminate, own_parts
from nfs_lightning.selection.likelihood import Fit, QuantileLikelihood

SHORTLIST = 40
SKETCH_PRECISION = 1e-6


def best_among(likelihood: QuantileLikelihood, fit: Fit, pool: list[int], count: int) -> list[int]:
    """Up to `count` of `pool`, each with the best score given the model and those before it, and none collinear."""
    pool = sorted(pool)
    own = own_parts(likelihood.design(fit.members), likelihood.candidates[:, pool])
    order = eliminate(own.T @ own, fit.score @ own, largest=True, floor=COLLINEAR * likelihood.rows)
    return [pool[index] for _, (index, _) in zip(range(count), order, strict=False)]


class Scout:
    """Scores every candidate against a model. While the model only grows, each member's share is measured once.

    Reading the candidates is most of a search's time, so the scout reads a `sketch` (n, p) of them in single precision.
    """

    def __init__(self, likelihood: QuantileLikelihood, sketch: Tensor) -> None:
        self.likelihood, self.sketch = likelihood, sketch
        self._shortlists: dict[tuple[int, ...], list[int]] = {}
        self._members: list[int] = []
        self._explained: Tensor | None = None

    def best(self, fit: Fit, count: int) -> list[int]:
        """Up to `count` outsiders, from all the candidates, whose own parts best match the model's scores."""
        if fit.members not in self._shortlists:
            self._shortlists[fit.members] = self._shortlist(fit)
        return best_among(self.likelihood, fit, self._shortlists[fit.members], count)

    def _shortlist(self, fit: Fit) -> list[int]:
        measured = self.likelihood.base.shape[1] + len(self._members)
        if self._explained is None or not set(self._members) <= set(fit.members):
            self._members, self._explained, measured = [], self.sketch.new_zeros(self.sketch.shape[1]), 1
        self._members += [member for member in fit.members if member not in self._members]
        basis = torch.linalg.qr(self.likelihood.design(self._members)).Q
        score = fit.score - basis @ (fit.score @ basis)
        squares = (torch.cat([score[None], basis.T[measured:]]).to(self.sketch) @ self.sketch).square_()
        self._explained += squares[1:].sum(0) / self.likelihood.rows
        strength = squares[0] / (1 - self._explained).clamp(min=SKETCH_PRECISION)
        return strength.topk(min(SHORTLIST, len(strength))).indices.tolist()


def deletion_order(fit: Fit) -> tuple[list[int], list[float]]:
    """The members, weakest first, and each one's Wald statistic once those before it have left."""
    inside = slice(-1 - fit.size, -1)
    covariance = torch.linalg.inv_ex(fit.hessian).inverse[inside, inside] * fit.dispersion
    order = dict(eliminate(covariance, fit.slopes, largest=False))
    unresolved = [member for index, member in enumerate(fit.members) if index not in order]
    return unresolved + [fit.members[index] for index in order], [0.0] * len(unresolved) + list(order.values())
