"""A variable's fitted effect curve, with its standard error."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from nfs_lightning.data.columns import Columns
from nfs_lightning.screening import hinges
from nfs_lightning.screening.gram import Gram, combine, moments
from nfs_lightning.screening.reference import Reference

POINTS = 41
COLUMNS = ["variable", "axis", "level", "x", "effect", "se"]


def effect_curves(references: Sequence[Reference], columns: Columns, leading: pd.DataFrame) -> pd.DataFrame:
    """The curves of the `leading` rows of a table, each at its `place` among the columns and its loudest quantile."""
    by_quantile, parts = {reference.quantile: reference for reference in references}, []
    for row in leading.to_dict("records"):
        reference = by_quantile.get(row.get("quantile"), references[0])
        parts.append(_effect_curve(reference, columns, row["place"], row["shape"] == "interaction"))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=COLUMNS)


def _effect_curve(reference: Reference, columns: Columns, position: int, interacts: bool) -> pd.DataFrame:
    """The effect on y along the variable; if it `interacts`, at a few levels of the modifier that matters most."""
    name = columns.names[position]
    reference = reference.without([name])
    variables, conditioning = reference.variables(columns, np.array([position])), reference.conditioning
    features, residual, levels = variables.curves, conditioning.residual, {"": 0.0}
    if interacts and len(conditioning.modifiers):
        modified = variables.features[:, hinges.CURVES :][:, : len(conditioning.modifiers)]
        loudest = int((moments(modified, residual) / modified.norm(dim=2).clamp(min=1e-3)).abs().argmax())
        features = torch.cat([features, modified[:, loudest, None]], dim=1)
        values, label = conditioning.modifiers[loudest].unique().tolist(), conditioning.modifier_names[loudest]
        steps = (
            zip(("low", "high"), values, strict=True) if len(values) == 2 else (("low", -1), ("middle", 0), ("high", 1))
        )
        levels = {f"{label} {step}": value for step, value in steps}
    gram = Gram.of(features)
    weights = gram.solve(moments(features, residual))
    innovations = reference.noise.innovations(residual - combine(features, weights))
    influence = gram.solve(reference.noise.terms(reference.noise.carriers(features), innovations).mT)[0]

    raw = torch.tensor(columns.read(np.array([position]))[:, 0], device=reference.device)
    x, scores = (raw if variables.tied[0] else variables.own[0])[~raw.isnan()], variables.scores[0, ~raw.isnan()]
    curves = hinges.curves(scores[None])[0]
    shown = scores.argsort()[(torch.linspace(0.01, 0.99, POINTS) * (len(scores) - 1)).round().long()]
    centred = (curves - curves.mean(1, keepdim=True))[:, shown]
    axis = "value" if variables.tied[0] else "own part (standard deviations)"
    parts = []
    for level, value in levels.items():
        at = torch.cat([centred, value * centred[:1]])[: features.shape[1]]
        effect, error = (conditioning.scale * part.double() for part in (weights[0] @ at, (influence @ at).norm(dim=0)))
        numbers = {"x": x[shown].tolist(), "effect": effect.tolist(), "se": error.tolist()}
        parts.append(pd.DataFrame({"variable": [name] * POINTS, "axis": axis, "level": level, **numbers}))
    return pd.concat(parts).drop_duplicates(["level", "x"])
