"""Tests of curvature and interaction: second and mixed smoothed derivatives, with the lower-order effects fitted."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nfs_lightning.inference.noise import Noise
from nfs_lightning.inference.probes import Measures
from nfs_lightning.inference.score_tests import Component, ScoreTest
from nfs_lightning.modules import hinges
from nfs_lightning.modules.gram import Gram, combine, moments
from nfs_lightning.modules.ranks import normal_scores
from nfs_lightning.modules.smoothing import BOUND
from nfs_lightning.modules.variables import Variables

CLEARLY_BETTER = 2.0
"""The drop in the residual sum of squares, in units of the noise variance, that favours a later null model."""


class NullModel:
    """Lower-order features (B, a, n) that the null allows, and the test of `tested` (B, k, n) beyond them.

    `derivatives` (B, r, k) holds r summed derivatives of each tested feature. Their Riesz representers, which
    minimise the null loss (12) for those derivatives, are tested first; then all the features are.
    `slopes` (B, a, n), if given, are the derivatives of the allowed features in the own part.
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

    def fit(self, response: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients (B, a) and the residual (B, n)."""
        weights = self.gram.solve(moments(self.allowed, response))
        return weights, response - combine(self.allowed, weights)

    def evidence(self, weights: Tensor, residual: Tensor, real: bool) -> Tensor:
        """A curved effect of the own part passes the error in estimating that part on to the scores."""
        passed_on = None
        if real and self.slopes is not None:
            slope = combine(self.slopes, weights)[:, None]
            passed_on = (self.test.features * slope) @ self.variables.conditioning.basis32
        return self.variables.where_tested(self.test.evidence(self.test.log_p_values(residual, passed_on)))


class HigherOrderProbe(NamedTuple):
    """Tests against whichever of the null `models` fits best, with the first preferred."""

    models: Sequence[NullModel]
    column: str

    @property
    def response(self) -> Tensor:
        return self.models[0].fit(self.models[0].variables.conditioning.residual)[1]

    def measure(self, response: Tensor, describe: bool = False) -> Measures:
        if describe:
            response = self.models[0].variables.conditioning.residual
        fits = [model.fit(response) for model in self.models]
        evidence = torch.stack([model.evidence(*fit, describe) for model, fit in zip(self.models, fits, strict=True)])
        errors = torch.stack([residual.square().mean(1) for _, residual in fits])
        errors[1:] *= 1 + CLEARLY_BETTER / response.shape[-1]
        return {self.column: evidence.gather(0, errors.argmin(0, keepdim=True))[0]}


def curvature_probe(variables: Variables, noise: Noise, bandwidth: float) -> HigherOrderProbe:
    """Null: the effect is a straight line in the variable, whose slope may vary with the factors.

    Normal scores would bend a straight line, so the curves take the variable on its own scale.
    """
    x = torch.where(variables.tied[:, None], variables.values, variables.own).clamp(-BOUND, BOUND)
    own = variables.own[:, None]
    allowed = variables.project_(torch.cat([own, own * variables.conditioning.modifiers], dim=1))
    second = moments(hinges.curve_derivatives(x, bandwidth, order=2), variables.masked(torch.ones_like(x)))
    tested = variables.curves_of(x, variables.distinct)
    return HigherOrderProbe([NullModel(variables, noise, allowed, tested[:, 1:], second[:, None, 1:])], "p_curvature")


def interaction_probe(variables: Variables, noise: Noise, bandwidth: float, partners: Tensor) -> HigherOrderProbe:
    """Null: the effect does not vary with `partners` (q, n). It may be any curve in the own part, or in the variable.

    The two differ: a curve in x = Bf + u varies with f at a fixed u, and the reverse.
    """
    count, curves = len(variables), variables.curves[:, :2]
    tested = variables.project_((curves[:, :, None] * partners).flatten(1, 2))
    slope_sums = variables.slope_sums(bandwidth)[:, :2]
    mixed = (slope_sums[:, None, :, None] * torch.eye(len(partners)).to(tested)[:, None]).view(count, len(partners), -1)
    own, raw = _main_effects(variables)
    slopes = hinges.curve_derivatives(variables.own, bandwidth / 2) * ~variables.tied[:, None, None]
    slopes = torch.cat([torch.zeros_like(slopes[:, :1]), slopes], dim=1)
    models = [NullModel(variables, noise, own, tested, mixed, slopes), NullModel(variables, noise, raw, tested, mixed)]
    return HigherOrderProbe(models, "p_interaction")


def pair_probe(first: Variables, second: Variables, noise: Noise, bandwidth: float) -> HigherOrderProbe:
    """Null: two variables add their effects. Both blocks are observed on the same rows."""
    tested = first.project_((first.curves[:, :2, None] * second.curves[:, None, :2]).flatten(1, 2))
    slopes = first.curve_slopes(bandwidth)[:, :2] * first.interior(bandwidth)[:, None]
    mixed = (slopes @ second.curve_slopes(bandwidth)[:, :2].mT).flatten(1)[:, None]
    allowed = torch.cat([*_main_effects(first), *_main_effects(second)], dim=1)
    return HigherOrderProbe([NullModel(first, noise, allowed, tested, mixed)], "p_value")


def _main_effects(variables: Variables) -> tuple[Tensor, Tensor]:
    """Features (B, 1 + CURVES, n) for any curve in the own part, and for any curve in the variable itself."""
    raw = variables.curves_of(*normal_scores(variables.values, variables.observed))
    own = variables.curves_of(variables.own.clamp(-BOUND, BOUND), variables.distinct)
    own, line = torch.where(variables.tied[:, None, None], raw, own), variables.own[:, None]
    return torch.cat([line, own], dim=1), torch.cat([line, raw], dim=1)
