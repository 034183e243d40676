"""Cheap guesses at which variables should join or leave a model. Exact fits decide."""

from collections.abc import Iterator

import torch
from torch import Tensor

from nfs_lightning.inference.likelihood import Fit, QuantileLikelihood

COLLINEAR = 1e-10
"""A column that keeps no more than this share of its variance outside a model is explained by that model."""
SHORTLIST = 40


def own_parts(design: Tensor, columns: Tensor) -> Tensor:
    """Columns (n, m) less their least-squares fit on a design (n, k) of full rank."""
    basis = torch.linalg.qr(design).Q
    return columns - basis @ (basis.T @ columns)


def eliminate(matrix: Tensor, vector: Tensor, largest: bool, floor: float = 0) -> Iterator[tuple[int, float]]:
    """Gaussian elimination that always pivots on the largest, or smallest, vⱼ²/Mⱼⱼ. Yields j and that value.

    On a Gram matrix (k, k) and scores (k,) this is forward selection; on a covariance matrix and coefficients it is
    backward deletion. Pivots of at most `floor` are passed over. The arrays are tiny, so NumPy is the faster tool.
    """
    remaining, entries = matrix.cpu().numpy().copy(), vector.cpu().numpy().copy()
    while len(usable := (remaining.diagonal() > floor).nonzero()[0]):
        values = entries[usable] ** 2 / remaining.diagonal()[usable]
        best = values.astype("float32").argmax() if largest else values.argmin()  # rounding leaves twins in order
        pivot = int(usable[best])
        yield pivot, float(values[best])
        multipliers = remaining[pivot] / remaining[pivot, pivot]
        entries -= multipliers * entries[pivot]
        remaining -= multipliers[:, None] * remaining[pivot]


def independent_columns(columns: Tensor) -> list[int]:
    """The positions of those standardised columns (n, k) that the columns before them do not explain."""
    gram = columns.T @ columns / len(columns)
    return [index for index, _ in eliminate(gram, gram.new_zeros(len(gram)), largest=True, floor=COLLINEAR)]


def best_among(likelihood: QuantileLikelihood, fit: Fit, pool: list[int], count: int) -> list[int]:
    """Up to `count` of `pool`, each with the best score given the model and those before it, and none collinear."""
    pool = sorted(pool)
    own = own_parts(likelihood.design(fit.members), likelihood.candidates[:, pool])
    order = eliminate(own.T @ own, fit.score @ own, largest=True, floor=COLLINEAR * likelihood.rows)
    return [pool[index] for _, (index, _) in zip(range(count), order, strict=False)]


def challengers(likelihood: QuantileLikelihood, fit: Fit, count: int) -> list[int]:
    """Up to `count` outsiders, from all the candidates, whose own parts best match the model's scores."""
    basis = torch.linalg.qr(likelihood.design(fit.members)).Q
    score = fit.score - basis @ (fit.score @ basis)
    products = torch.cat([score[None], basis.T]) @ likelihood.candidates
    own_variance = 1 - products[1:].square().sum(0) / likelihood.rows
    strength = (products[0].square() / own_variance).where(own_variance > COLLINEAR, 0)
    return best_among(likelihood, fit, strength.topk(min(SHORTLIST, len(strength))).indices.tolist(), count)


def deletion_order(fit: Fit) -> tuple[list[int], list[float]]:
    """The members, weakest first, and each one's Wald statistic once those before it have left."""
    inside = slice(-1 - fit.size, -1)
    covariance = torch.linalg.inv_ex(fit.hessian).inverse[inside, inside] * fit.dispersion
    order = dict(eliminate(covariance, fit.slopes, largest=False))
    unresolved = [member for index, member in enumerate(fit.members) if index not in order]
    return unresolved + [fit.members[index] for index in order], [0.0] * len(unresolved) + list(order.values())
