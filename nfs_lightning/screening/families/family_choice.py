"""Which families a response gets."""

import torch
from torch import Tensor

from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.families.family import Family, Mean, Quantile
from nfs_lightning.screening.families.linked_families import Binary, Survival
from nfs_lightning.settings.declaration import require
from nfs_lightning.settings.screen import ScreenSettings

FAMILIES = {family.kind: family for family in (Mean, Quantile, Binary, Survival)}


def families_of(design: Design, settings: ScreenSettings) -> list[Family]:
    """One for a mean, a chance or a hazard; or one for each quantile, or for each class against the rest.

    Log odds cannot be fitted for many small levels, so fixed effects make a model of two values linear.
    """
    response, is_plain = design.response, design.events is None and not design.classes
    require(is_plain or not settings.quantile, "Classes and censored times have no quantiles: drop quantile.")
    if settings.quantile:
        return [Quantile(response, stands_for=("quantile", level), level=level) for level in settings.quantile]
    if design.events is not None:
        weights = torch.ones_like(response) if design.weights is None else design.weights / design.weights.mean()
        return [Survival(response, events=design.events, weights=weights)]
    two_valued = Binary if settings.trunk and design.absorbed is None and settings.family != "continuous" else Mean
    if design.classes:
        present = [(code, name) for code, name in enumerate(design.classes) if (response == code).any()]
        return [two_valued((response == code).double(), stands_for=("class", name)) for code, name in present]
    values = len(response.unique())
    require(values == 2 or settings.family != "binary", f"A binary response has two values, and this has {values}.")
    return [Binary(response) if values == 2 and two_valued is Binary else Mean(response, settings.clip_outliers)]


def outcomes(design: Design) -> Tensor:
    """The response as numbers (k, n) whose means matter: itself, each class's indicator, or the log-rank scores."""
    families = families_of(design, ScreenSettings())
    return torch.stack(
        [each.response if design.events is None else each.misfit(0 * each.response) for each in families]
    )
