"""A fixed sample of the variables, from which to learn what holds for them all."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.runtime.sharding import Team
from nfs_lightning.runtime.shared_work import Measures, SharedWork
from nfs_lightning.screening.basis.variables import Variables
from nfs_lightning.screening.factors.datamodule import sample_size
from nfs_lightning.screening.null.conditioning import Conditioning
from nfs_lightning.screening.scores.features import Features, features_at_once
from nfs_lightning.screening.scores.omnibus import components
from nfs_lightning.screening.scores.score_test import whiten

Measure = Callable[[Features], Measures]
Size = int | Literal["auto"]


def over_sample(sample: Tensor, conditioning: Conditioning, measure: Measure, size: Size = "auto") -> Measures:
    """The measures of every column of `sample` (·, n), on the CPU."""

    def step(places: np.ndarray) -> Measures:
        measures = measure(Features(standardise(sample[places]), conditioning))
        return {name: values.cpu() for name, values in measures.items()}

    size = features_at_once(conditioning) if size == "auto" else size
    return SharedWork(Team(sample.device)).over("sample", len(sample), size, step, on_cores=True)


def with_averaged_sandwich(conditioning: Conditioning, sample: Tensor, size: Size) -> Conditioning:
    """Mend what the model of the variance misses, by each feature's sandwich averaged over a `sample` (·, n).

    Features are taken as the omnibus tests them, each given those before it, and count by the rows that they rest on.
    One that hardly any variable has borrows the trend's excess. Each variable's own trend is fitted first, so no one
    effect moves it.
    """

    def sandwiches(features: Features) -> Measures:
        line = features.values[:, 0]
        errors = features.response - line * (features.moments[:, :1] / features.products[:, :1, 0].clamp(min=1e-6))
        whitened, kept = _whitened(features)
        variances, weights = features.noise.rows.variances(whitened, errors), _resting_rows(whitened.square_(), kept)
        return {"ratios": variances * weights, "weights": weights}

    return with_excess(conditioning, *_totals(conditioning, sample, sandwiches, size))


def mean_feature_squares(conditioning: Conditioning, sample: Tensor) -> Tensor:
    """The same features' squares (K, n), summed likewise. Any residual's averaged sandwich follows from them."""

    def squares(features: Features) -> Measures:
        whitened, kept = _whitened(features)
        squared = whitened.square_()
        return {"squares": squared * _resting_rows(squared, kept)[..., None]}

    return _totals(conditioning, sample, squares)[0]


def with_excess(conditioning: Conditioning, ratios: Tensor, weights: Tensor) -> Conditioning:
    """From each feature's (K,) weighted sum of sandwiches over modelled variances, and the sum of its weights."""
    n = len(conditioning.fitted)
    excess = (ratios + n * ratios[0] / weights[0]) / (weights + n)
    least = conditioning.family.least_variance(conditioning.fitted, conditioning.projector.freedom)
    return replace(conditioning, excess=excess.clamp(min=min(least, 1)) * conditioning.design.overfit)


def _whitened(features: Features) -> tuple[Tensor, Tensor]:
    """The features (B, K, n) as the omnibus tests them, and which of them (B, K) add to those before."""
    whitening, kept, _ = whiten(features.products, components(features.layout), features.values.shape[2])
    return whitening @ features.values, kept


def _resting_rows(squares: Tensor, kept: Tensor) -> Tensor:
    """The rows (B, K) that each whitened feature rests on, from its `squares` (B, K, n)."""
    return kept / torch.linalg.vector_norm(squares, dim=2).square().clamp(min=1e-12)


def _totals(conditioning: Conditioning, sample: Tensor, measure: Measure, size: Size = "auto") -> list[Tensor]:
    testable = Variables(standardise(sample), conditioning.projector).status_codes == 0
    measures = over_sample(topped_up(sample[testable], conditioning), conditioning, measure, size)
    return [values.sum(0).to(sample.device) for values in measures.values()]


def topped_up(sample: Tensor, conditioning: Conditioning) -> Tensor:
    """The sample, with normal stand-ins for any columns that it lacks. Their common parts are of every size, and their
    own parts share the rows' volatility and half of the noise's dependence."""
    design, n = conditioning.design, sample.shape[1]
    count = max(sample_size(n) // 2 - len(sample), 0)
    if not count:
        return sample
    shape, generator = (count, 2 * n + len(design.leading)), torch.Generator().manual_seed(0)
    draws = torch.randn(shape, generator=generator, dtype=torch.float32).to(sample.device)
    dependent = standardise(conditioning.noise.rows.colour(draws[:, design.units]).double()).values
    own = standardise((dependent + draws[:, n + design.ranks]) * (design.volatility.sum(0) / 2).exp()).values
    common = standardise(draws[:, 2 * n :].double() @ design.inputs[design.leading]).values
    return torch.cat([sample, own + torch.linspace(0, 2, count, dtype=own.dtype).to(own)[:, None] * common])
