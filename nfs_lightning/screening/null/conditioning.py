"""The null model: the response given the factors and covariates alone, which every variable is tested against."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from nfs_lightning.data.columns import Columns
from nfs_lightning.inference.dependence import Clusters, TimeSeries
from nfs_lightning.inference.tails import Law
from nfs_lightning.screening.basis.design import Design
from nfs_lightning.screening.basis.gram import cross_products
from nfs_lightning.screening.basis.projector import Projector
from nfs_lightning.screening.families.family import Family
from nfs_lightning.screening.null.background import Kinship
from nfs_lightning.screening.null.noise import DependentNoise, Noise
from nfs_lightning.screening.null.trunk import Prediction, Trunk, network_inputs
from nfs_lightning.screening.null.variance import row_variances
from nfs_lightning.settings.declaration import require

CLEAR_BACKGROUND = 2.0
"""The likelihood ratio that a background must reach, once the variables are inflated: Akaike's price for its size."""
CLEAR_TRUNK = 2.5
"""In standard errors: where the trunk's prediction starts to count."""


class Kin(NamedTuple):
    """What it takes to look for a background."""

    sample: Columns | None
    """The columns in which inflation would show. None if a background is wanted regardless."""
    kinship: Callable[[], Kinship]
    """Reads every column, so it is called only when there is cause."""


@dataclass(frozen=True)
class Conditioning:
    design: Design
    family: Family
    prediction: Prediction
    fitted: Tensor
    """The fit (n,) of the basis P and of as much of the trunk's prediction as has earned its place."""
    noise: Noise
    excess: Tensor | None = None
    """For each whitened feature (K,): its sandwich variance over the modelled one, on average over many variables."""
    raw: bool = False
    """Whether nothing is fitted, and heads see the inputs and the variable as they are, as in the paper."""
    seed: int = 0

    @cached_property
    def projector(self) -> Projector:
        """Off P, under the sampling weights alone."""
        return self.design.projector_off(self.design.inputs[:0]) if self.raw else self.design.projector

    @cached_property
    def misfit(self) -> Tensor:
        """What is left (n,) in units of the family's y, projected off P: the source of effects."""
        return self.projector.residuals(self.family.misfit(self.fitted))

    @cached_property
    def law(self) -> Law:
        return self.family.law(self.fitted, self.noise.residual / self.noise.projector.kept.sqrt())

    @cached_property
    def inputs(self) -> Tensor:
        """The factors and covariates as heads see them, (c, n)."""
        return self.design.inputs.float() if self.raw else network_inputs(self.design)

    @cached_property
    def order(self) -> Tensor:
        return self.design.shuffled_rows(self.seed)

    def last_rows(self, share: float) -> int:
        """How many rows at the end of the `order` make up this `share` of the independent units."""
        units = self.design.shuffled_units(self.seed)
        return int((units >= (1 - share) * (int(units.max()) + 1)).sum())

    @property
    def trend_excess(self) -> float:
        return 1.0 if self.excess is None else float(self.excess[0])

    @property
    def explained(self) -> float:
        """The share of the misfit's variance that the conditioning set explains, were each row left out of its fit."""
        constant = Projector.off(self.design.inputs[:0])
        total = self.family.misfit(self.family.fit(constant)).var()
        left_out = self.family.misfit(self.fitted) / self.noise.projector.kept.clamp(min=0.5)
        return max(0.0, 1 - float(left_out.square().mean() / total))

    def covariance(self, features: Tensor, response: Tensor, products: Tensor | None = None) -> Tensor:
        """Under the null, of the scores of `features` (B, k, n), whose Gram matrices are `products` (B, k, k)."""
        products = cross_products(features) if products is None else products
        return self.noise.covariance(features, products * self.trend_excess, response)

    def on(self, design: Design, trunk: Trunk | None = None) -> Self:
        """The conditioning on another design, with the same kind of noise. Without a `trunk`, the old one serves."""
        prediction = self.prediction if trunk is None else trunk(design, self.family)
        fitted = _fit(design, self.family, prediction)
        noise = self.noise.refitted(*_residual(design, self.family, fitted, self.noise.models_variance))
        return replace(self, design=design, prediction=prediction, fitted=fitted, noise=noise)


def condition(
    design: Design, family: Family, trunk: Trunk, serial: str = "auto", background: Kin | None = None, seed: int = 0
) -> Conditioning:
    """Fit the trunk and the basis, and then whichever model of the noise best explains what they leave."""
    is_noisy = family.misfit(family.fit(design.linear_projector)).std() > 1e-7
    require(is_noisy, "The response is an exact linear function of what is held fixed: no noise is left.")
    prediction = trunk(design, family)
    fitted = _fit(design, family, prediction)
    noise = _noise(design, family, fitted, serial == "always", background)
    return Conditioning(design, family, prediction, fitted, noise, seed=seed)


def _noise(design: Design, family: Family, fitted: Tensor, always_serial: bool, background: Kin | None) -> Noise:
    """Clusters are the user's word. Otherwise the rows are a time series if the likelihood says so; and if the bulk
    of the variables is inflated even then, a background replaces that model if it gains more, with BIC's price for
    the lags waived. Persistent columns let a background mimic a time series, but it fails for overlapping forecasts.
    """
    projector, residual = _residual(design, family, fitted, models_variance=False)
    if design.clusters is not None:
        return _clustered(design, projector, residual)
    noise = independent = Noise.independent(*_residual(design, family, fitted, models_variance=True))
    to_beat = 0.0
    if design.serial:
        series, gain = TimeSeries.fit(residual, projector.taken_from_residuals, projector.kept, family.has_spells)
        if always_serial or gain > 0:
            noise = DependentNoise(projector, residual, series)
            to_beat = gain + len(series.coefficients) * math.log(len(residual))
    if background is None or always_serial or not (background.sample is None or noise.is_inflated(background.sample)):
        return noise
    related = replace(independent, kinship=background.kinship())
    return related if background.sample is None or related.background.evidence > CLEAR_BACKGROUND + to_beat else noise


def _clustered(design: Design, projector: Projector, residual: Tensor) -> Noise:
    assert design.clusters is not None
    return DependentNoise(projector, residual, Clusters(residual, projector.basis, projector.kept, design.clusters))


def unconditioned(design: Design, family: Family, seed: int) -> Conditioning:
    """The paper's recipe: the response is only centred, and each head must learn the factors' effect for itself."""
    projector = design.projector_off(design.inputs[:0])
    fitted = family.fit(projector)
    residual = projector(family.misfit(fitted))
    residual = (residual / residual.std()).float()
    is_clustered = design.clusters is not None
    noise = _clustered(design, projector, residual) if is_clustered else Noise.independent(projector, residual)
    return Conditioning(design, family, Prediction(torch.zeros_like(fitted)), fitted, noise, raw=True, seed=seed)


def _fit(design: Design, family: Family, prediction: Prediction) -> Tensor:
    """Regress on the prediction beyond P, and shrink its coefficient to zero unless it is clearly positive."""
    fitted = family.fit(design.projector)
    information = family.information(fitted)
    projector = design.projector.weighted(information)
    predicted, residual = projector(prediction.values), projector(family.misfit(fitted) / information)
    terms = predicted * residual
    if terms.sum() <= CLEAR_TRUNK * terms.norm():
        return fitted
    coefficient = terms.sum() / (predicted @ predicted) * (1 - (CLEAR_TRUNK * terms.norm() / terms.sum()) ** 4)
    return family.fit(design.projector, coefficient * prediction.values)


def _residual(design: Design, family: Family, fitted: Tensor, models_variance: bool) -> tuple[Projector, Tensor]:
    """The projector for the family's weights and the rows' variances, and the residual under it, with unit variance.

    A time series' residual is the misfit itself. Weights would hide its persistence, and that of the features.
    """
    information = family.information(fitted)
    projector, working = design.projector.weighted(information), family.misfit(fitted) / information
    if models_variance and family.has_free_variance:
        projector = projector.with_variances(design.projector.weights * row_variances(design, fitted, working))
    elif models_variance and design.weights is not None:
        projector = projector.with_variances(design.weights)
    elif not models_variance and design.clusters is None and projector.scales is not None:
        projector = projector.with_variances(design.projector.weights / information)
    residual = projector.response(working)
    size = (projector.freedom / max(family.least_variance(fitted, projector.freedom), 1)) ** 0.5
    return projector, (residual * size / residual.norm().clamp(min=1e-12)).float()
