"""Tests of curvature and interaction: second and mixed smoothed derivatives, with the lower-order effects fitted."""

from typing import NamedTuple

import torch
from torch import Tensor

from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.screening import hinges
from nfs_lightning.screening.gram import Gram, combine, moments
from nfs_lightning.screening.noise import Noise
from nfs_lightning.screening.probes import Measures
from nfs_lightning.screening.ranks import normal_scores
from nfs_lightning.screening.score_tests import Component, ScoreTest
from nfs_lightning.screening.smoothing import BOUND
from nfs_lightning.screening.variables import Variables

CLEARLY_BETTER = 3.0
"""The drop in the residual sum of squares, in units of the noise variance, that favours a rival null model."""


class MainEffects(NamedTuple):
    """Features (B, ·, n) for a variable's effect by itself, for x = common + own by the linear fit on the inputs.

    That own part carries less estimation error than u does.
    """

    own: Tensor
    own_slopes: Tensor
    raw: Tensor
    common: Tensor
    """The trunk has taken this much of any curve in x out of the response."""


class NullModel:
    """Lower-order features (B, a, n) that the null allows, and the test of `tested` (B, k, n) beyond them.

    `derivatives` (B, r, k) holds r summed derivatives of each tested feature. Their Riesz representers, which
    minimise the null loss (12) for those derivatives, are tested first; then all the features are.
    `slopes` (B, ·, n), if given, are the derivatives of the first allowed features in the own part.
    """

    def __init__(
        self,
        variables: Variables,
        noise: Noise,
        allowed: Tensor,
        tested: Tensor,
        derivatives: Tensor,
        slopes: Tensor | None = None,
    ) -> None:
        self.variables, self.allowed, self.slopes, self.gram = variables, allowed, slopes, Gram.of(allowed)
        tested = tested - self.gram.solve(tested @ allowed.mT) @ allowed
        representers = torch.nn.functional.normalize(Gram.of(tested).solve(derivatives), dim=2) @ tested
        features = torch.cat([representers, tested], dim=1)
        components = [Component(range(derivatives.shape[1]), 0.7), Component(range(features.shape[1]), 0.3)]
        self.test = ScoreTest(features, Gram.of(features), components, noise, plain_floor=False)

    def residual(self, response: Tensor) -> tuple[Tensor, Tensor]:
        """What the allowed features leave of `response` (B, n), and their coefficients (B, a)."""
        weights = self.gram.solve(moments(self.allowed, response))
        return response - combine(self.allowed, weights), weights

    def evidence(self, residual: Tensor, weights: Tensor | None = None) -> Tensor:
        """With `weights`, the variance counts the error in the own part, which a curved effect passes on."""
        passed_on = None
        if weights is not None and self.slopes is not None:
            slope = combine(self.slopes, weights[:, : self.slopes.shape[1]])[:, None]
            passed_on = (self.test.features * slope) @ self.variables.conditioning.linear_basis
        return self.variables.where_tested(self.test.evidence(self.test.log_p_values(residual, passed_on)))


class HigherOrderProbe(NamedTuple):
    """Tests against `model`. Where a `rival` null clearly fits the real response better, that must be rejected too."""

    column: str
    model: NullModel
    rival: NullModel | None = None

    @property
    def response(self) -> Tensor:
        return self.model.residual(self.model.variables.conditioning.residual)[0]

    def measure(self, response: Tensor, describe: bool = False) -> Measures:
        if not describe:
            return {self.column: self.model.evidence(self.model.residual(response)[0])}
        real = self.model.variables.conditioning.residual
        evidence = self.model.evidence(*self.model.residual(real))
        if self.rival is not None:
            left, _ = self.rival.residual(real)
            gain = len(real) * (response.square().sum(1) / left.square().sum(1) - 1)
            evidence = torch.where(gain > CLEARLY_BETTER, evidence.fmin(self.rival.evidence(left)), evidence)
        return {self.column: evidence}


def curvature_probe(variables: Variables, noise: Noise, bandwidth: float) -> HigherOrderProbe:
    """Null: the effect is a straight line in the variable, whose slope may vary with the factors.

    Normal scores would bend a straight line, so the curves take the variable on its own scale.
    """
    x = torch.where(variables.tied[:, None], variables.values, variables.own).clamp(-BOUND, BOUND)
    own = variables.own[:, None]
    allowed = variables.project_(torch.cat([own, own * variables.conditioning.modifiers], dim=1))
    second = moments(hinges.curve_derivatives(x, bandwidth, order=2), variables.masked(torch.ones_like(x)))
    tested = variables.curves_of(x, variables.distinct)
    return HigherOrderProbe("p_curvature", NullModel(variables, noise, allowed, tested[:, 1:], second[:, None, 1:]))


def interaction_probe(variables: Variables, noise: Noise, bandwidth: float, partners: Tensor) -> HigherOrderProbe:
    """Null: the effect does not vary with `partners` (q, n). It may be any curve in the own part, or in the variable.

    The two differ: a curve in x = Bf + u varies with f at a fixed u, and the reverse.
    """
    count, curves = len(variables), variables.curves[:, :2]
    tested = variables.project_((curves[:, :, None] * partners).flatten(1, 2))
    slope_sums = variables.slope_sums(bandwidth)[:, :2]
    mixed = (slope_sums[:, None, :, None] * torch.eye(len(partners)).to(tested)[:, None]).view(count, len(partners), -1)
    effects = _main_effects(variables, bandwidth)
    model = NullModel(variables, noise, torch.cat([effects.own, effects.common], 1), tested, mixed, effects.own_slopes)
    rival = NullModel(variables, noise, torch.cat([effects.raw, effects.common], 1), tested, mixed)
    return HigherOrderProbe("p_interaction", model, rival)


def pair_probe(first: Variables, second: Variables, noise: Noise, bandwidth: float) -> HigherOrderProbe:
    """Null: two variables add their effects. Both blocks are observed on the same rows."""
    tested = first.project_((first.curves[:, :2, None] * second.curves[:, None, :2]).flatten(1, 2))
    slopes = first.curve_slopes(bandwidth)[:, :2] * first.interior(bandwidth)[:, None]
    mixed = (slopes @ second.curve_slopes(bandwidth)[:, :2].mT).flatten(1)[:, None]
    effects = _main_effects(first, bandwidth), _main_effects(second, bandwidth)
    allowed = torch.cat([features for each in effects for features in (each.own, each.raw)], dim=1)
    return HigherOrderProbe("p_value", NullModel(first, noise, allowed, tested, mixed))


def _main_effects(variables: Variables, bandwidth: float) -> MainEffects:
    basis, x = variables.conditioning.linear_basis, variables.values
    common = x @ basis @ basis.T * (x.shape[1] / variables.count.clamp(min=1))[:, None]
    own, _ = standardise(variables.masked(x - common).double())
    own = torch.where(variables.tied[:, None], x, own.float())

    def flexible(values: Tensor, scores: Tensor) -> Tensor:
        powers = variables.project_(torch.stack([values, values.square()], dim=1))
        return torch.cat([powers, variables.curves_of(scores, variables.distinct)], dim=1)

    raw, shared = (flexible(values, normal_scores(values, variables.observed)[0]) for values in (x, common))
    slopes = [torch.ones_like(own)[:, None], 2 * own[:, None], hinges.curve_derivatives(own, bandwidth / 2)]
    own_slopes = torch.cat(slopes, dim=1) * ~variables.tied[:, None, None]
    return MainEffects(flexible(own, own.clamp(-BOUND, BOUND)), own_slopes, raw, shared[:, 1:])
