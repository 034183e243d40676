"""The curve of a variable's effect, in the user's units."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch.linalg import vecdot

from nfs_lightning.data.columns import Columns
from nfs_lightning.screening.curves import curves
from nfs_lightning.screening.effects import restored_misfit
from nfs_lightning.screening.features import Features
from nfs_lightning.screening.gram import Gram, combine, moments
from nfs_lightning.screening.reference import Reference

POINTS = 41
CURVE_COLUMNS = ["variable", "axis", "level", "x", "effect", "se"]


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
    variables, layout, modifiers, misfit = (
        features.variables,
        features.layout,
        features.modifiers,
        restored_misfit(features),
    )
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
