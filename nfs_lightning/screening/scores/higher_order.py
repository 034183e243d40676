"""Tests of curvature and interaction: second and mixed smoothed derivatives, with the lower-order effects fitted."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nfs_lightning.inference.multiplicity import cauchy_combination
from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.screening.basis.curves import curve_derivatives, curves
from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.basis.gram import Gram, combine, moments
from nfs_lightning.screening.basis.variables import normal_scores
from nfs_lightning.screening.scores.features import Features
from nfs_lightning.screening.scores.score_test import Component, ScoreTest
from nfs_lightning.settings.declaration import did_you_mean, require
from nfs_lightning.settings.screen import ScreenSettings

CLEARLY_BETTER = 3.0
"""The drop in the residual sum of squares, in units of the noise variance, that favours a rival null model."""


class MainEffects(NamedTuple):
    """Projected features (B, ·, n) for a variable's effect by itself, for x = common + own by the linear fit.

    That own part carries less estimation error than u does.
    """

    own: Tensor
    own_slopes: Tensor
    measured: Tensor
    common: Tensor
    """The trunk has taken this much of any curve in x out of the response."""


class Verdict(NamedTuple):
    p_values: Tensor
    left: Tensor
    """The sum of squares (B,) that the null model leaves."""


def curvature(features: Features, bandwidth: float) -> Tensor:
    """Null: the effect is a straight line in the variable, whose slope may vary with the factors.

    The curves are in the own part, and in the variable as measured, whose mean given the factors is then taken out.
    Normal scores would bend a straight line, so both are on their own scale.
    """
    variables, project = features.variables, features.projector

    def p_values(x: Tensor, allowed: Tensor) -> Tensor:
        second = moments(curve_derivatives(x, bandwidth, order=2), project.masked(torch.ones_like(x)))
        return _test_beyond(features, allowed, project(curves(x)[:, 1:]), second[:, None, 1:]).p_values

    own = variables.own[:, None]
    lines = project(torch.cat([own, own * features.modifiers.values], dim=1))
    in_own = p_values(variables.own, lines).where(variables.has_derivative, torch.nan)
    in_measured = p_values(variables.values, torch.cat([lines, features.values[:, features.layout.common]], 1))
    return in_own.new_tensor(cauchy_combination(torch.stack([in_own, in_measured], 1).cpu().numpy()))


def interaction(features: Features, bandwidth: float, partner_names: Sequence[str]) -> Tensor:
    """Null: the effect does not vary with the partners. It may be any curve in the own part, or in the variable.

    The two differ: a curve in x = Bf + u varies with f at a fixed u, and the reverse. Where the second clearly fits
    better, it must be rejected too.
    """
    design = features.conditioning.design
    places = sorted({place for name in partner_names for place in _partner_places(design, name)})
    partners = (design.inputs[places] if places else torch.zeros_like(design.response)[None]).clamp(-5, 5).float()
    tested = features.projector((_leading_curves(features)[:, :, None] * partners).flatten(1, 2))
    slope_sums = _leading_slopes(features, bandwidth).sum(2)
    mixed = (slope_sums[:, None, :, None] * torch.eye(len(partners)).to(tested)[:, None]).flatten(2)
    effects = _main_effects(features, bandwidth)
    in_own = _test_beyond(features, torch.cat([effects.own, effects.common], 1), tested, mixed, effects.own_slopes)
    in_measured = _test_beyond(features, torch.cat([effects.measured, effects.common], 1), tested, mixed)
    fits_better = tested.shape[2] * (in_own.left / in_measured.left - 1) > CLEARLY_BETTER
    return torch.where(fits_better, in_own.p_values.fmax(in_measured.p_values), in_own.p_values)


def pair(first: Features, second: Features, bandwidth: float) -> Tensor:
    """Null: two variables add their effects. Both blocks are observed on the same rows."""
    tested = first.projector((_leading_curves(first)[:, :, None] * _leading_curves(second)[:, None]).flatten(1, 2))
    mixed = (_leading_slopes(first, bandwidth) @ _leading_slopes(second, bandwidth).mT).flatten(1)[:, None]
    effects = _main_effects(first, bandwidth), _main_effects(second, bandwidth)
    allowed = torch.cat([part for each in effects for part in (each.own, each.measured)], dim=1)
    p_values = _test_beyond(first, allowed, tested, mixed).p_values
    return first.variables.where_tested(second.variables.where_tested(p_values))


def check_partners(design: Design, settings: ScreenSettings) -> None:
    for name in settings.interact_with:
        require(
            _partner_places(design, name),
            f"Cannot test interaction with {name!r}: it is not a factor in use, nor named in condition_on."
            + did_you_mean(name, design.names),
        )


def _partner_places(design: Design, name: str) -> list[int]:
    if name == "factors":
        return design.leading_factors
    return [place for place, known in enumerate(design.names) if known == name or known.startswith(f"{name}=")]


def _test_beyond(
    features: Features, allowed: Tensor, tested: Tensor, derivatives: Tensor, slopes: Tensor | None = None
) -> Verdict:
    """Test the `tested` features (B, k, n) beyond the lower-order ones (B, a, n) that the null has `allowed`.

    `derivatives` (B, r, k) holds r summed derivatives of each tested feature. Their Riesz representers, which minimise
    the null loss (12) for those derivatives, are tested first; then all the features are. With the `slopes` (B, ·, n)
    of the first allowed features, the variance counts the error in the own part, which a curved effect passes on.
    """
    conditioning, gram = features.conditioning, Gram.of(allowed)
    tested = tested - gram.solve(tested @ allowed.mT) @ allowed
    tested = torch.cat([torch.nn.functional.normalize(Gram.of(tested).solve(derivatives), dim=2) @ tested, tested], 1)
    weights = gram.solve(moments(allowed, features.response))
    response = features.response - combine(allowed, weights)
    left = response.square().sum(1)
    spare = (1 - gram.kept.sum(1) / features.projector.freedom).clamp(min=1 / features.projector.freedom)
    scale = (spare * features.response.square().sum(-1) / left).sqrt()[:, None]  # back to the size that its law expects
    covariance = conditioning.covariance(tested, response * scale)
    if slopes is not None:
        slope = combine(slopes, scale * weights[:, : slopes.shape[1]])[:, None]
        passed_on = features.projector.scaled(tested * slope) @ conditioning.design.linear_projector.basis.float()
        covariance = covariance + passed_on @ passed_on.mT
    chain = tuple(range(tested.shape[1]))
    components = [Component(chain[: derivatives.shape[1]], chain, 0.7), Component(chain, chain, 0.3)]
    p_values = ScoreTest(conditioning, tested, response * scale, components, covariance=covariance).p_values()
    return Verdict(torch.from_numpy(p_values).to(left.device), left)


def _leading_slopes(features: Features, bandwidth: float) -> Tensor:
    """The smoothed derivatives (B, 2, n) of the first two curves of the own part, in the interior set."""
    return curve_derivatives(features.scores, bandwidth)[:, :2] * features.interior(bandwidth)[:, None]


def _leading_curves(features: Features) -> Tensor:
    """The trend and the first bend (B, 2, n), less their means given the factors."""
    variables = features.variables
    scores = torch.where(variables.has_derivative[:, None], variables.own_scores, variables.value_scores)
    return variables.projector.residuals(curves(scores)[:, :2])


def _main_effects(features: Features, bandwidth: float) -> MainEffects:
    variables, linear = features.variables, features.conditioning.design.linear_projector
    x, has_derivative = variables.values, variables.has_derivative[:, None]
    own = linear.on(variables.observed).residuals(variables.block.values)
    common, own = x - own.float(), torch.where(has_derivative, standardise(own).values.float(), x)

    def flexible(values: Tensor, scores: Tensor) -> Tensor:
        return features.projector(torch.cat([values[:, None], values.square()[:, None], curves(scores)], dim=1))

    shared = flexible(common, normal_scores(common, variables.observed)[0])[:, 1:]
    slopes = [torch.ones_like(own)[:, None], 2 * own[:, None], curve_derivatives(own, bandwidth / 2)]
    own_slopes = torch.cat(slopes, dim=1) * has_derivative[..., None]
    return MainEffects(flexible(own, own), own_slopes, flexible(x, variables.value_scores), shared)
