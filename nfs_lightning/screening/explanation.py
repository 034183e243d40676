"""What the factors and covariates themselves say about the response. What they take from it is a finding too."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from nfs_lightning.inference.multiplicity import cauchy_combination
from nfs_lightning.screening.conditioning import condition
from nfs_lightning.screening.curves import curves
from nfs_lightning.screening.design import Design
from nfs_lightning.screening.families import Mean
from nfs_lightning.screening.family_choice import outcomes
from nfs_lightning.screening.gram import Gram
from nfs_lightning.screening.model import ScreenModel
from nfs_lightning.screening.projector import Projector
from nfs_lightning.screening.trunk import GivenTrunk
from nfs_lightning.screening.variables import normal_scores
from nfs_lightning.settings.screen import ScreenSettings

LEADING_VARIABLES = 10


def factor_table(model: ScreenModel) -> pd.DataFrame:
    """A row per factor: the p-value and the share of y's variance of its line and first two bends, given the other
    factors and the covariates; and the variables that it is most correlated with."""
    design, origin = model.design, model.origin
    tests = np.array([list(_factor_tests(design, outcome, model.settings)) for outcome in outcomes(design)])
    tests = tests.reshape(len(tests), design.n_factors, 2)
    leading = [_strongest(origin.names, weights) for weights in origin.projection.T[: design.n_factors]]
    columns = {"p_value": cauchy_combination(tests[..., 0].T), "share": tests[..., 1].mean(0), "leading": leading}
    return pd.DataFrame(columns, pd.Index(design.names[: design.n_factors], name="factor", dtype=object))


def _factor_tests(design: Design, outcome: Tensor, settings: ScreenSettings) -> Iterator[tuple[float, float]]:
    family = Mean(outcome, settings.clip_outliers)
    noise = condition(design, family, GivenTrunk(torch.zeros_like(outcome)), settings.serial).noise
    total = Projector.off(design.inputs[:0], design.projector.scales)(family.y).square().sum()
    for place, factor in enumerate(design.inputs[: design.n_factors]):
        others = design.projector_off(torch.cat([design.inputs[:place], design.inputs[place + 1 :]]))
        features = others(torch.cat([factor[None].float(), curves(normal_scores(factor[None])[0])[0, 1:3]]))[None]
        orthonormal, residual = (Gram.of(features).whitening @ features)[0], others(family.y).float()
        scores = orthonormal @ residual
        errors, spare = residual - scores @ orthonormal, min(others.freedom - len(scores), noise.rows.freedom)
        variances = noise.rows.variances(orthonormal[None], errors)[0].clamp(min=errors @ errors / spare + 1e-20)
        statistics = (scores.square() / variances).cumsum(0)[[0, -1]].cpu().numpy()
        p_values = special.fdtrc([1, len(scores)], spare, statistics / [1, len(scores)])
        yield float(cauchy_combination(p_values)), float(scores @ scores / total)


def closest_inputs(design: Design) -> list[str]:
    """The names of the inputs other than factors, most correlated with the response first."""
    return list(dict.fromkeys(design.names[place] for place in design.by_relevance[design.n_factors :]))


def _strongest(names: pd.Index, weights: Tensor) -> tuple[Hashable, ...]:
    return tuple(names[np.argsort(-weights.abs().numpy(), kind="stable")[:LEADING_VARIABLES]])
