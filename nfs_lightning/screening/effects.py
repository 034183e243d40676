"""How large a variable's effect is, in the user's units: its slopes, and its curve."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.linalg import vecdot

from nfs_lightning.data.columns import Columns
from nfs_lightning.screening.curves import curves
from nfs_lightning.screening.features import Features
from nfs_lightning.screening.gram import Gram, combine, moments
from nfs_lightning.screening.reference import Reference

POINTS, RESTORING_ROUNDS = 41, 40
CURVE_COLUMNS = ["variable", "axis", "level", "x", "effect", "se"]


def effects(features: Features) -> dict[str, Tensor]:
    """`effect`, the mean derivative per deviation of the own part, and `slope`, the linear one per unit of x.

    Each is αᵀy/αᵀu. For the slope α is u. For the effect it is u's normal scores, the score function of a normal
    variable. Rows count by their sampling weights alone, not their variance, so that both describe the population.
    """
    variables, noise = features.variables, features.noise
    stacked = torch.stack(
        [variables.projector.scaled(variables.own), variables.projector(variables.trend), _misfit(features)], 1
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


def _misfit(features: Features) -> Tensor:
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


def effect_curves(references: Sequence[Reference], columns: Columns, leading: pd.DataFrame) -> pd.DataFrame:
    """The curves of the `leading` rows of a table, each at its `place` among the columns and its loudest quantile."""
    by_quantile, parts = dict(zip(references[0].calibration.settings.quantile, references, strict=False)), []
    for name, row in zip(leading.index, leading.to_dict("records"), strict=True):
        features = by_quantile.get(row.get("quantile"), references[0]).features(columns, np.array([row["place"]]))
        curve = _effect_curve(features, row["shape"] == "interaction")
        parts.append(curve.assign(variable=[name] * len(curve))[CURVE_COLUMNS])
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=CURVE_COLUMNS)


def _effect_curve(features: Features, interacts: bool) -> pd.DataFrame:
    """The effect on y along one variable as measured or, where that fits clearly better, along its own part.

    If it `interacts`, the curve is drawn at a few levels of the modifier that matters most.
    """
    variables, layout, modifiers, misfit = features.variables, features.layout, features.modifiers, _misfit(features)
    projected = variables.projector(features.unprojected())
    whitened = features.noise.background.decorrelated(variables, torch.cat([projected, misfit[:, None]], 1))
    projected, misfit = whitened[:, :-1], whitened[:, -1]

    def left(part: slice) -> float:
        some = projected[:, part]
        return float((misfit - combine(some, Gram.of(some).solve(moments(some, misfit)))).square().sum())

    fits_better = misfit.shape[1] * np.log((left(layout.measured) + 1e-30) / (left(layout.own) + 1e-30)) > 4
    in_own_part = bool(variables.has_derivative) and (interacts or fits_better)
    terms, levels = projected[:, layout.own if in_own_part else layout.measured], {"": 0.0}
    if interacts and in_own_part and modifiers.names:
        modified = projected[:, layout.modified]
        loudest = int((moments(modified, misfit) / modified.norm(dim=2).clamp(min=1e-3)).abs().argmax())
        terms, values = (
            torch.cat([terms, modified[:, loudest, None]], dim=1),
            modifiers.values[loudest].unique().tolist(),
        )
        steps = (
            dict(zip(("low", "high"), values, strict=True)) if len(values) == 2 else {"low": -1, "middle": 0, "high": 1}
        )
        levels = {f"{modifiers.names[loudest]} {step}": value for step, value in steps.items()}
    gram = Gram.of(terms)
    weights = gram.solve(moments(terms, misfit))
    covariance = gram.solve(gram.solve(features.noise.rows.covariance(terms, misfit - combine(terms, weights))).mT)[0]

    block, seen = variables.block, slice(None) if variables.observed is None else variables.observed[0]
    x = (variables.own if in_own_part else block.centre + block.deviation * block.values)[0, seen]
    scores = (variables.own_scores if in_own_part else variables.value_scores)[0, seen]
    reach = 1 / len(x) if variables.resting_rows < len(x) / 20 else 0.01  # a rare variable's effect is in its extremes
    shown = scores.argsort()[(torch.linspace(reach, 1 - reach, POINTS) * (len(x) - 1)).round().long()]
    values = curves(scores[None])[0]
    centred, unit, parts = (values - values.mean(1, keepdim=True))[:, shown], features.conditioning.family.unit, []
    for level, value in levels.items():
        at = torch.cat([centred, value * centred[:1]])[: terms.shape[1]]
        effect, error = (
            unit * (weights[0] @ at).double(),
            abs(unit) * vecdot(at, covariance @ at, dim=0).clamp(min=0).sqrt().double(),
        )
        parts.append(
            pd.DataFrame({"level": level, "x": x[shown].tolist(), "effect": effect.tolist(), "se": error.tolist()})
        )
    axis = "own part (standard deviations)" if in_own_part else "value"
    return pd.concat(parts).drop_duplicates(["level", "x"]).assign(axis=axis)
