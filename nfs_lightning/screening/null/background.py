"""The background: what lies past the last factor, as a random effect whose covariance is the columns' Gram matrix."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from nfs_lightning.runtime.blocks import Block
from nfs_lightning.screening.basis.projector import Projector
from nfs_lightning.screening.basis.variables import Variables, checksums
from nfs_lightning.screening.factors.components import Panel, leading_components

MOST_COMPONENTS, FEWEST_COMPONENTS, MOST_CELLS = 512, 128, 2**24
"""The Gram matrix is held on its leading components, so that memory stays linear in the rows."""
RATIOS = torch.from_numpy(np.r_[0, np.logspace(-3, 2, 201)])
"""The background's variance over the noise's, as tried by the likelihood."""
NEARBY, PRIOR_TERMS, SMOOTHINGS = 0.25, 30, 3
"""Σ's eigenvalues are corrected together within this distance in logarithms, as if so many more fitted exactly."""


class Kinship(NamedTuple):
    """The Gram matrix of each fold of the columns, on the leading components of them all."""

    basis: Tensor
    """Orthonormal (n, r)."""
    grams: Tensor
    """(folds, r, r), less the even part that lies outside the basis too, which cannot be told from noise."""
    checksums: Tensor
    folds: Tensor
    """The columns' checksums in order (d,), and their folds: a column is known by its content."""

    @classmethod
    def of(cls, panel: Panel, folds: np.ndarray) -> Self:
        n, d = panel.columns.shape
        basis = leading_components(panel, int(np.clip(MOST_CELLS // n, FEWEST_COMPONENTS, MOST_COMPONENTS))).scores
        rank, owners = basis.shape[1], torch.as_tensor(folds, device=basis.device)
        count = int(folds.max()) + 1

        def add(positions: np.ndarray, block: Block, grams: Tensor, energies: Tensor, keys: Tensor) -> None:
            loadings, keys[positions] = block.values @ basis, checksums(block.values)
            energies.index_add_(0, owners[positions], block.values.square().sum(1))
            for fold in np.unique(folds[positions]):
                grams[fold] += (inside := loadings[folds[positions] == fold]).T @ inside

        sums = basis.new_zeros(count, rank, rank, dtype=torch.float32), panel.zeros(count), panel.zeros(d)
        grams, energies, keys = panel.visit(add, *sums)
        diagonals = grams.diagonal(dim1=1, dim2=2)
        diagonals -= ((energies - diagonals.sum(1)) / max(n - 1 - rank, 1))[:, None]
        keys, order = keys.sort()
        return cls(basis.float(), grams / (n * d), keys, owners[order])


class Variance(NamedTuple):
    """The restricted maximum likelihood fit of Σ = I + ratio · K to a residual, with its eigenvalues corrected."""

    directions: Tensor
    """K's eigenvectors (r, r), in the coordinates of its basis."""
    variances: Tensor
    """Σ's eigenvalues (r,)."""
    evidence: float
    """Twice the log likelihood that it gains over Σ = I, before the correction."""
    share: float
    """The background's share of the residual's variance."""

    @classmethod
    def fit(cls, gram: Tensor, coordinates: Tensor, freedom: int, evenness: float) -> Self:
        """For K (r, r), and the `coordinates` (r,) of a residual with unit variance.

        The less the `evenness` of the rows' weights, the more the noise's variance counts as known. Rows that are
        almost sure to be no case have tiny residuals, which a free variance would take for a background in the others.
        """
        strengths, directions = torch.linalg.eigh(gram)
        strengths = strengths.clamp(min=0) * freedom / strengths.clamp(min=1e-300).sum()
        variances, squares = 1 + RATIOS.to(gram)[:, None] * strengths, (coordinates @ directions).square()
        left = 1 - (1 - 1 / variances) @ squares * evenness / freedom
        gains = -freedom / evenness * left.clamp(min=1e-12).log() - variances.log().sum(1)
        best = int(gains.argmax())
        corrected = _corrected(variances[best], squares, freedom, evenness)
        return cls(directions, corrected, float(gains[best]), float(RATIOS[best] / (1 + RATIOS[best])))


def _corrected(variances: Tensor, squares: Tensor, freedom: int, evenness: float) -> Tensor:
    """Σ's eigenvalues (r,), moved smoothly towards the residual's `squares` (r,) along their directions.

    A finite number of columns spreads K's eigenvalues out. Unless the response follows those very columns, it then
    varies more than Σ allows in just the directions that Σ⁻¹ trusts most. All outside the basis is one more direction.
    """
    outside = max(freedom - len(squares), 0)
    counts, variances = pad(torch.ones_like(squares), (0, 1), value=outside), pad(variances, (0, 1), value=1)
    squares = torch.cat([squares, (freedom - squares.sum(0, keepdim=True)).relu() * (outside > 0)])
    kernel = (-((variances.log()[:, None] - variances.log()) / NEARBY).square() / 2).exp()
    totals = kernel @ counts + PRIOR_TERMS
    for _ in range(SMOOTHINGS):
        misfits = squares / variances
        variances = variances * ((kernel @ misfits * counts.sum() / misfits.sum() + PRIOR_TERMS) / totals) ** evenness
    return variances[:-1] / variances[-1]


def _projected(basis: Tensor, projector: Projector) -> tuple[Tensor, Tensor]:
    """An orthonormal basis Q (n, s) and a matrix T (s, r), such that `basis` (n, r) becomes QT when it is projected.

    The background lies on the scale of the fit, so it moves each row's residual by the root of that row's information.
    """
    projected = projector.like_residual(basis.T.double() * projector.weights.sqrt())
    strengths, directions = torch.linalg.eigh(projected @ projected.T)
    kept = strengths > 1e-6
    directions, sizes = directions[:, kept], strengths[kept].sqrt()
    return projected.T @ (directions / sizes), (directions * sizes).T


class NoBackground:
    """The interface of a background, for a `residual` (n,) under `projector` that has none."""

    def __init__(self, projector: Projector, residual: Tensor) -> None:
        self.projector, self.residual, self.freedom = projector, residual, projector.freedom

    @property
    def facts(self) -> dict[str, float]:
        return {}

    @property
    def evidence(self) -> float:
        """Twice the log likelihood that it gains."""
        return 0.0

    def response(self, variables: Variables, trends: Tensor | None = None) -> Tensor:
        """What the variables are tested against, (n,) or (B, n). A set of them brings its projected `trends`."""
        return self.residual

    def decorrelated(self, variables: Variables, features: Tensor) -> Tensor:
        """The variables' `features` (B, k, n) as generalised least squares sees them."""
        return features


class Background(NoBackground):
    """Each variable is tested under the covariance Σ that leaves its own fold of the columns out of K."""

    def __init__(self, projector: Projector, residual: Tensor, kinship: Kinship) -> None:
        super().__init__(projector, residual)
        basis, self._change = _projected(kinship.basis, projector)
        self.kinship, self._basis = kinship, basis.float()
        self._outside = projector.outside_residuals.float()
        self._whitenings: dict[int, tuple[Tensor, Tensor]] = {}

    @property
    def facts(self) -> dict[str, float]:
        return {"background_share": self.whole.share}

    @property
    def evidence(self) -> float:
        return self.whole.evidence

    @cached_property
    def whole(self) -> Variance:
        return self._variance(self.kinship.grams.sum(0))

    def response(self, variables: Variables, trends: Tensor | None = None) -> Tensor:
        """Σ⁻¹R with unit variance, rescaled along each of the orthogonal `trends` u to behave as independent noise.

        A score's variance is uᵀΣ⁻¹u, where independent rows would give only that sum's diagonal terms. Curves and
        interactions hardly follow K, and need no such care.
        """
        trends = self.projector.on(variables.observed)(variables.own)[:, None] if trends is None else trends
        trends = torch.nn.functional.normalize(trends, dim=2, eps=1e-3)
        responses = trends.new_empty(len(trends), trends.shape[2])
        for fold, members in self._by_fold(variables, len(trends)):
            solved, some = self._whiten(self._whiten(self.residual, fold), fold), trends[members]
            ratios = some.square() @ self._whitening(fold)[1] / self._whiten(some, fold).square().sum(2).clamp(min=1e-9)
            rescaled = solved + (((ratios.sqrt() - 1) * (some @ solved))[:, None] @ some)[:, 0]
            responses[members] = self._resized(rescaled, fold)
        return responses

    def decorrelated(self, variables: Variables, features: Tensor) -> Tensor:
        whitened = torch.empty_like(features)
        for fold, members in self._by_fold(variables, len(features)):
            whitened[members] = self._whiten(features[members], fold)
        return whitened

    def _by_fold(self, variables: Variables, count: int) -> list[tuple[int, Tensor]]:
        """The folds of `count` subjects: the variables themselves, or one set of them all, in its commonest fold.

        A column that the screen never saw takes the fold that is most like it.
        """
        known, keys = self.kinship.checksums, variables.checksums
        places = torch.searchsorted(known, keys - 1e-7).clamp(max=len(known) - 1)
        folds, new = self.kinship.folds[places], (known[places] - keys).abs() > 1e-7
        loadings = variables.own[new] @ self.kinship.basis
        folds[new] = torch.linalg.vecdot(loadings @ self.kinship.grams, loadings).argmax(0)
        folds = folds if count == len(folds) else folds.mode().values[None]
        return [(fold, (folds == fold).nonzero()[:, 0]) for fold in folds.unique().tolist()]

    def _whiten(self, features: Tensor, fold: int) -> Tensor:
        """Σ^(−1/2) times `features` (…, n)."""
        inside = features - features @ self._outside @ self._outside.T
        return inside - features @ self._basis @ self._whitening(fold)[0] @ self._basis.T

    def _whitening(self, fold: int) -> tuple[Tensor, Tensor]:
        """I − Σ^(−1/2) on the basis (r, r), and Σ⁻¹'s diagonal (n,) as a share of what projection leaves there."""
        if fold not in self._whitenings:
            directions, variances, *_ = self._variance(self.kinship.grams.sum(0) - self.kinship.grams[fold])
            taken = (self._basis @ directions.float()).square() @ (1 - 1 / variances).float()
            diagonal = (1 - taken / (1 - self._outside.square().sum(1)).clamp(min=1e-3)).clamp(min=1e-6)
            self._whitenings[fold] = (directions * (1 - variances.rsqrt()) @ directions.T).float(), diagonal
        return self._whitenings[fold]

    def _variance(self, gram: Tensor) -> Variance:
        projector, residual = self.projector, self.residual
        deviation = (projector.mean_square(residual) * projector.shortfall(residual)).sqrt()
        gram, coordinates = self._change @ gram.double() @ self._change.T, (residual @ self._basis).double() / deviation
        return Variance.fit(gram, coordinates, self.freedom, projector.evenness)

    def _resized(self, responses: Tensor, fold: int) -> Tensor:
        """Σ⁻¹R (B, n) at the residual's size: as measured, as far as the noise's variance is free, or else by Σ."""
        projector = self.projector
        measured = projector.mean_square(responses)[:, None] / projector.mean_square(self.residual)
        expected = (self._whitening(fold)[1] * projector.weights).mean()
        size = measured**projector.evenness * expected ** (1 - projector.evenness)
        return responses * size.rsqrt().float()
