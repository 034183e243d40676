"""How large a variable's effect is, in the user's units."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from nfs_lightning.screening.basis.gram import combine
from nfs_lightning.screening.families.linked_families import Linked
from nfs_lightning.screening.scores.features import Features

RESTORING_ROUNDS = 40


class Estimate(NamedTuple):
    value: Tensor
    variance: Tensor


def effects(features: Features) -> dict[str, Tensor]:
    """`effect`, the mean derivative per deviation of the own part, and `slope`, the linear one per unit of x.

    Each is αᵀy/αᵀu. For the slope α is u. For the effect it is u's normal scores, the score function of a normal
    variable. Rows count by their sampling weights alone, not their variance, so that both describe the population.
    A binary or censored response's slope is a log ratio instead.
    """
    variables, family = features.variables, features.conditioning.family
    projector = variables.projector
    stacked = torch.stack([projector.scaled(variables.own), projector(variables.trend), restored_misfit(features)], 1)
    slope, effect = _estimates(features, features.noise.background.decorrelated(variables, stacked))
    in_deviation = (1 / variables.resting_rows - 1 / (variables.spare - 1).clamp(min=1)).clamp(min=0) / 4  # of u
    effect_se, unit = (effect.variance + effect.value.square() * in_deviation).sqrt(), family.unit
    if isinstance(family, Linked):
        slope = _log_ratio(features, family, slope, _estimates(features, stacked)[0])
    per_unit = unit / variables.block.deviation / variables.own_deviation
    errors = {"effect_se": abs(unit) * effect_se, "slope": per_unit * slope.value}
    return {"effect": unit * effect.value, **errors, "slope_se": per_unit.abs() * slope.variance.sqrt()}


def _estimates(features: Features, stacked: Tensor) -> list[Estimate]:
    """αᵀy/αᵀu for α = u and for α = v, from u, v and y stacked (B, 3, n).

    The sandwich is kept above the plain variance, which a rare variable's few quiet rows would undercut.
    """
    instruments, own, misfit = stacked[:, :2], stacked[:, :1], stacked[:, 2:]
    products = instruments @ stacked.mT
    reach, values = products[..., 0], products[..., 2] / products[..., 0]
    errors = torch.addcmul(misfit, values[..., None], own, value=-1)
    noise = errors.norm(dim=2).square() / (features.variables.spare[:, None] - 1).clamp(min=1)
    sandwich = features.noise.rows.variances(instruments.flatten(0, 1)[:, None], errors.flatten(0, 1)).view_as(noise)
    variances = torch.maximum(sandwich, products.diagonal(dim1=1, dim2=2) * noise) / reach.square()
    return [*map(Estimate, values.double().T, variances.double().T)]


def _log_ratio(features: Features, family: Linked, linear: Estimate, plain: Estimate) -> Estimate:
    """The most probable log odds or hazard ratio per deviation of u, with the level and scale of the null model free.

    A background moves it as far as it moved the `linear` slope from the `plain` one.
    """
    conditioning, variables = features.conditioning, features.variables
    fitted, weights = conditioning.fitted.float(), conditioning.projector.weights.float()
    shared = torch.stack([torch.ones_like(fitted), fitted - fitted.mean()]).expand(len(features), -1, -1)
    terms = torch.cat([features.projector.residuals(variables.own)[:, None], shared], 1)
    contrasts = torch.ones_like(terms[..., 0])
    contrasts[:, 0] = (variables.count / variables.resting_rows.clamp(min=1)).sqrt().clamp(min=1)
    point, covariance = family.maximise(fitted, terms, weights, contrasts)
    influence, errors = family.score_terms(fitted + combine(terms, point), covariance[:, :1] @ terms)
    variance = torch.maximum(covariance[:, 0, 0], features.noise.rows.variances(influence * weights, errors)[:, 0])
    shift = (linear.value - plain.value) / family.information(conditioning.fitted).mean()
    return Estimate(point[:, 0] + shift, variance * linear.variance / plain.variance)


def restored_misfit(features: Features) -> Tensor:
    """The null model's misfit (B, n), with as much of each clipped value put back as the variable explains.

    This is Huber's regression with the fence as its bound: a value that the fitted line reaches is no longer wild.
    """
    conditioning, variables, family = features.conditioning, features.variables, features.conditioning.family
    misfit, wild = conditioning.misfit.repeat(len(variables), 1), (family.response != family.clipped).nonzero()[:, 0]
    if len(wild):
        own, basis, fence = variables.own.double(), conditioning.projector.basis[wild], family.fence / abs(family.unit)
        own /= own.norm(dim=1, keepdim=True).clamp(min=1e-12)
        clipped_off = variables.projector.masked((family.response - family.clipped)[wild] / family.unit, wild)
        slope, own, restored = own @ conditioning.misfit, own[:, wild], clipped_off.expand(len(own), -1)
        for _ in range(RESTORING_ROUNDS):
            line = own * (slope + vecdot(own, restored))[:, None] + restored @ basis @ basis.T - misfit[:, wild]
            restored = variables.projector.masked(line + (clipped_off - line).clamp(-fence, fence), wild)
        misfit[:, wild] += restored
    return variables.projector.project_(misfit.float())
