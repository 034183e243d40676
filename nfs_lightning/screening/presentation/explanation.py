"""What the factors and covariates themselves say about the response. What they take from it is a finding too."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from nfs_lightning.inference.multiplicity import cauchy_combination
from nfs_lightning.screening.basis.curves import curves
from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.basis.gram import Gram
from nfs_lightning.screening.basis.projector import Projector
from nfs_lightning.screening.basis.variables import normal_scores
from nfs_lightning.screening.families.family import Family, Mean
from nfs_lightning.screening.families.family_choice import families_of, outcomes
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.null.conditioning import condition
from nfs_lightning.screening.null.trunk import GivenTrunk
from nfs_lightning.settings.screen import ScreenSettings

LEADING_VARIABLES = 10


def factor_table(model: ScreenModel) -> pd.DataFrame:
    """A row per factor: the p-value of its line and first two bends, given the other factors and the covariates; their
    share of y's variance; and the variables that it is most correlated with."""
    design, origin = model.design, model.origin
    tests = np.array([list(_factor_tests(design, outcome, model.settings)) for outcome in outcomes(design)])
    p_values = cauchy_combination(tests.T)
    order = np.argsort(p_values, kind="stable")
    shares = np.mean([_shares(design, family, order) for family in families_of(design, model.settings)], axis=0)
    leading = [_strongest(origin.names, weights) for weights in origin.projection.T[: design.n_factors]]
    columns = {"p_value": p_values, "share": shares, "leading": leading}
    return pd.DataFrame(columns, pd.Index(design.names[: design.n_factors], name="factor", dtype=object))


def explained(model: ScreenModel, factors: pd.DataFrame) -> float:
    """The share of y's variance that what is held fixed explains in a row that is left out, by the better of two fits.

    The null model pays for its many terms, so on few rows it can do worse than the `factors` that have a share.
    """
    by_null_model = [reference.conditioning.explained for reference in model.references] or [model.facts["fit_r2"]]
    return max(float(np.mean(by_null_model)), float(factors["share"].sum()))


def _shares(design: Design, family: Family, order: np.ndarray) -> np.ndarray:
    """What each factor takes off the leave-one-out error, as they join the covariates in `order`.

    One that takes nothing off stays out. So the shares add up to what one fit explains, as `explained` measures it.
    """
    misfit, shares = family.misfit(family.fit(Projector.off(design.inputs[:0]))), np.zeros(design.n_factors)

    def error_of(functions: Tensor) -> float:
        projector = design.projector_off(functions)
        return float((projector.residuals(misfit) / projector.kept.clamp(min=0.5)).square().mean())

    held = design.inputs[design.n_factors :]
    error = error_of(held)
    total = max(error, float(misfit.var()))
    for place in order:
        joined = torch.cat([held, _terms(design.inputs[place]).to(held)])
        if (less := error_of(joined)) < error:
            shares[place], held, error = (error - less) / total, joined, less
    return shares


def _terms(factor: Tensor) -> Tensor:
    """Its line and first two bends, (3, n)."""
    return torch.cat([factor[None].float(), curves(normal_scores(factor[None])[0])[0, 1:3]])


def _factor_tests(design: Design, outcome: Tensor, settings: ScreenSettings) -> Iterator[float]:
    family = Mean(outcome, settings.clip_outliers)
    noise = condition(design, family, GivenTrunk(torch.zeros_like(outcome)), settings.serial).noise
    for place, factor in enumerate(design.inputs[: design.n_factors]):
        others = design.projector_off(torch.cat([design.inputs[:place], design.inputs[place + 1 :]]))
        features = others(_terms(factor))[None]
        orthonormal, residual = (Gram.of(features).whitening @ features)[0], others(family.y).float()
        scores = orthonormal @ residual
        errors, spare = residual - scores @ orthonormal, min(others.freedom - len(scores), noise.rows.freedom)
        variances = noise.rows.variances(orthonormal[None], errors)[0].clamp(min=errors @ errors / spare + 1e-20)
        statistics = (scores.square() / variances).cumsum(0)[[0, -1]].cpu().numpy()
        p_values = special.fdtrc([1, len(scores)], spare, statistics / [1, len(scores)])
        yield float(cauchy_combination(p_values))


def closest_inputs(design: Design) -> list[str]:
    """The names of the inputs other than factors, most correlated with the response first."""
    return list(dict.fromkeys(design.names[place] for place in design.by_relevance[design.n_factors :]))


def _strongest(names: pd.Index, weights: Tensor) -> tuple[Hashable, ...]:
    return tuple(names[np.argsort(-weights.abs().numpy(), kind="stable")[:LEADING_VARIABLES]])
