"""How large a variable's effect is, in the user's units."""

import torch
from torch import Tensor
from torch.linalg import vecdot

from nfs_lightning.screening.features import Features

RESTORING_ROUNDS = 40


def effects(features: Features) -> dict[str, Tensor]:
    """`effect`, the mean derivative per deviation of the own part, and `slope`, the linear one per unit of x.

    Each is αᵀy/αᵀu. For the slope α is u. For the effect it is u's normal scores, the score function of a normal
    variable. Rows count by their sampling weights alone, not their variance, so that both describe the population.
    """
    variables, noise = features.variables, features.noise
    stacked = torch.stack(
        [variables.projector.scaled(variables.own), variables.projector(variables.trend), restored_misfit(features)], 1
    )
    own, trend, misfit = noise.background.decorrelated(variables, stacked).unbind(1)
    spare = (variables.spare - 1).clamp(min=1)

    def estimate(instrument: Tensor) -> tuple[Tensor, Tensor]:
        """The sandwich is kept above the plain variance, which a rare variable's few quiet rows would undercut."""
        reach = vecdot(instrument, own)
        value = vecdot(instrument, misfit) / reach
        errors = torch.addcmul(misfit, value[:, None], own, value=-1)
        plain = vecdot(instrument, instrument) * vecdot(errors, errors) / spare
        return value.double(), (
            torch.maximum(noise.rows.variances(instrument[:, None], errors)[:, 0], plain) / reach.square()
        ).double()

    (effect, effect_variance), (slope, slope_variance) = estimate(trend), estimate(own)
    effect_variance += effect.square() * (1 / variables.resting_rows - 1 / spare).clamp(min=0) / 4  # u's deviation
    unit = features.conditioning.family.unit
    per_unit = unit / variables.block.deviation / variables.own_deviation
    errors = {"effect_se": abs(unit) * effect_variance.sqrt(), "slope": per_unit * slope}
    return {"effect": unit * effect, **errors, "slope_se": per_unit.abs() * slope_variance.sqrt()}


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
    return variables.projector.project_(misfit).float()
