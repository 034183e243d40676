"""Noise models: how a score varies under the null, and so how rare an observed one is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import softsign

from nfs_lightning.data.columns import Columns
from nfs_lightning.inference.dependence import Dependence
from nfs_lightning.inference.tails import Law, score_log_sf
from nfs_lightning.runtime.blocks import block_size, read_block, split
from nfs_lightning.screening.basis.projector import Projector
from nfs_lightning.screening.null.background import Background, Kinship, NoBackground

CLEAR = 0.5
"""In standard errors: where a variable's own excess of variance starts to count."""
HARMLESS = 0.03
"""This much inflation adds under a tenth to the level 0.05."""
DRAWS_AT_ONCE = 8
CAPPED_SQUARE = 4.0
"""An excess of variance is looked for in squares up to this size, so that a few outliers are no evidence of it."""


class Scores(NamedTuple):
    """D score tests that may be significant, each reduced to the one direction in which its response points."""

    statistics: Tensor
    freedom: Tensor
    directions: Tensor
    """Unit vectors a (D, n)."""
    responses: Tensor
    """(D, n), or (n,) for all."""
    plain: Tensor
    """Each direction times its response, (D,)."""
    concentration: Tensor
    """Σa⁴ (D,)."""


@dataclass(frozen=True)
class Noise:
    """Independent rows, whose variances the projector has evened out; and the interface of every noise model."""

    projector: Projector
    residual: Tensor
    """What the conditioning set leaves of the response, with unit variance: float32 (n,)."""
    rows: Dependence
    kinship: Kinship | None = None
    """With one, independent rows also have a background."""

    kind: ClassVar[str] = "modelled"
    models_variance: ClassVar[bool] = True
    """Whether the rows' variances come from a model, and not from each variable's sandwich."""

    @classmethod
    def independent(cls, projector: Projector, residual: Tensor) -> Self:
        return cls(projector, residual, Dependence(residual, projector.basis, projector.kept))

    @cached_property
    def background(self) -> NoBackground:
        data = self.projector, self.residual
        return NoBackground(*data) if self.kinship is None else Background(*data, self.kinship)

    def refitted(self, projector: Projector, residual: Tensor) -> Self:
        """The same kind of model, for what another conditioning set leaves."""
        rows = self.rows.refitted(residual, projector.taken_from_residuals, projector.kept)
        return replace(self, projector=projector, residual=residual, rows=rows)

    def covariance(self, features: Tensor, modelled: Tensor, response: Tensor) -> Tensor:
        """The covariance (B, k, k) of the scores of `features` (B, k, n), which is `modelled` for independent rows."""
        return modelled

    def mended(self, whitening: Tensor, excess: Tensor) -> Tensor:
        """A `whitening` (B, K, k) of that covariance, allowing for the `excess` (K,) that the model misses."""
        return whitening * excess.rsqrt()[:, None]

    def normal_log_p_values(self, statistics: Tensor, freedom: Tensor, excess: float) -> Tensor:
        """As if the noise were normal. `excess` is the averaged sandwich over the modelled variance."""
        return score_log_sf(statistics, freedom, self.projector.freedom, excess)

    def log_p_values(self, scores: Scores, law: Law, excess: float) -> Tensor:
        """Each test's own tail (D,) under the noise's `law`, unless its rows are clearly noisier than the model says.

        A variable can change the spread by itself only where the variance is free, and so has been modelled.
        """
        tail = self._own_tail(scores, law, excess)
        if self.projector.spreads is None:
            return tail
        spread = self._own_spread(scores, excess)
        guarded = self.normal_log_p_values(scores.statistics / spread, scores.freedom, excess)
        return torch.where(spread > 1, torch.fmax(tail, guarded), tail)

    def is_inflated(self, columns: Columns) -> bool:
        """Whether the bulk of `columns` is more correlated with the residual than the model allows."""
        residual, freedom, squares = self.residual, self.rows.freedom, []
        shortfall = self.projector.shortfall(residual)
        for positions in split(np.arange(columns.shape[1]), block_size(len(residual), residual.device)):
            block = read_block(columns, positions, residual.device)
            trends = self.projector.on(block.observed)(block.values).float()
            variances = self.rows.variances(trends[:, None], residual)[:, 0] * shortfall
            squares.append(((trends @ residual).square() / variances)[variances > 1e-8])
        return bool(bulk_is_inflated(torch.cat(squares), freedom))

    def null_responses(self, response: Tensor, units: Tensor, draws: Tensor, seed: int) -> Iterator[Tensor]:
        """Responses (B, n) under the null, for each row of the numbers `draws` (·, B): the innovations with a random
        sign for each of the independent `units` (n,).

        Draw t reads one stream of signs from place t on, so that no draw depends on its block or process.
        """
        count = 1 << int(draws.max() + len(units)).bit_length()
        signs = torch.randint(2, (count,), generator=torch.Generator().manual_seed(seed + 1)).to(response) * 2 - 1
        streams, innovations = signs.unfold(0, len(units), 1), self.rows.innovations(response)
        for some in draws.split(DRAWS_AT_ONCE):
            flipped = streams[some].gather(2, units.expand(*some.shape, -1)).mul_(innovations)
            yield from self.projector.like_residual(self.rows.colour(flipped))

    def _own_tail(self, scores: Scores, law: Law, excess: float) -> Tensor:
        """The mean over the two sides of the tail of each direction's score.

        The residual's sum of squares is given, not drawn, so a normal feature has a normal score under any law. A
        direction departs from that only by as much as it is more concentrated than such a feature.
        """
        normal_share = (self.projector.normal_concentration / scores.concentration).clamp(max=1)[:, None]
        deviates = scores.statistics.sqrt()
        observed = deviates * min(excess, 1) ** (scores.concentration / 2)  # one row's noise is no average's
        exact = law.normal_deviates(scores.directions, observed).clamp(min=1e-3)
        sides = 1 / exact.pow(-2).lerp(deviates[:, None].pow(-2), normal_share)
        return score_log_sf(sides, scores.freedom[:, None], self.projector.freedom, excess).logsumexp(1) - np.log(2)

    def _own_spread(self, scores: Scores, excess: float) -> Tensor:
        """The variance of each direction's rows over the modelled one, where that is clearly above one.

        It is measured round the fitted effect, so that an effect on a few rows does not hide itself. It counts only if
        it shows round zero too, and in many rows, so that a chance fit to one outlier does not make it.
        """
        weights, scale = scores.directions.square(), max(excess, 1)
        errors = torch.addcmul(scores.responses, scores.plain[:, None], scores.directions, value=-1).square_()
        errors /= errors.mean(1, keepdim=True) * self._relative_kept
        spread = vecdot(weights, errors) / (1 - scores.concentration).clamp(min=1e-3) / excess
        capped = torch.minimum(errors, scores.responses.square() / self._relative_kept).clamp_(max=CAPPED_SQUARE)
        surplus = capped.sub_(scale * capped.mean(1, keepdim=True)).mul_(weights)
        surplus = (surplus.sum(1) - surplus.amax(1)).clamp(min=1e-6)
        trust = (1 - CLEAR**2 * self._capped_variance * scores.concentration / surplus.square()).clamp(min=0)
        return 1 + trust.sqrt() * (spread - 1).clamp(min=0)

    @cached_property
    def _relative_kept(self) -> Tensor:
        return (self.projector.kept / self.projector.kept.mean()).float()

    @cached_property
    def _capped_variance(self) -> Tensor:
        return self.rows.innovations(self.residual).square().clamp(max=CAPPED_SQUARE).var()


def bulk_is_inflated(squares: Tensor, freedom: int) -> Tensor:
    """Whether squared scores (…, d) are too large by two standard errors. They are capped, since a few strong effects
    are findings and no fault of the model."""
    null = (freedom * special.betaincinv(1 / 2, (freedom - 1) / 2, np.arange(0.5, 2000) / 2000)).clip(max=CAPPED_SQUARE)
    surplus = (squares.clamp(max=CAPPED_SQUARE) - (1 + HARMLESS) * null.mean()).sum(-1)
    return surplus > 2 * null.std() * squares.shape[-1] ** 0.5


class DependentNoise(Noise):
    """Rows that depend on each other, so that each variable's scores need a sandwich of their own."""

    kind, models_variance = "sandwich", False

    def covariance(self, features: Tensor, modelled: Tensor, response: Tensor) -> Tensor:
        return self.rows.covariance(features, response)

    def mended(self, whitening: Tensor, excess: Tensor) -> Tensor:
        return whitening

    def normal_log_p_values(self, statistics: Tensor, freedom: Tensor, excess: float) -> Tensor:
        return score_log_sf(statistics, freedom, self.rows.freedom)

    def log_p_values(self, scores: Scores, law: Law, excess: float) -> Tensor:
        """A sandwich collapses when a rare variable misses the few large residuals. It is kept above half of the
        variance for plain innovations, or of the average sandwich where that is less.

        A large score raises a variance that was fitted to it, and so thins its own tail. That is undone by the first
        term of Bartlett's transformation, drawn in so that it can never double a statistic.
        """
        least = self.rows.plain_variances(scores.directions) * min(excess, 1) / 2
        statistics = torch.minimum(scores.statistics, scores.plain.square() / least)
        thinning = (statistics - scores.freedom - 2) / 2 * self.rows.own_shares(scores.directions)
        return self.normal_log_p_values(statistics * (1 + softsign(thinning)), scores.freedom, excess)


NOISES = {noise.kind: noise for noise in (Noise, DependentNoise)}
