"""What is learnt once from a sample of variables: the averaged sandwich, the bandwidth, and the paper's null pools."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.inference.multiplicity import SMALLEST_P
from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.screening.conditioning import Conditioning
from nfs_lightning.screening.curves import curves
from nfs_lightning.screening.features import Features
from nfs_lightning.screening.gram import Gram, combine, moments
from nfs_lightning.screening.heads import HEADS, Fit, Head
from nfs_lightning.screening.nets import RegressionNet, ScoreNet
from nfs_lightning.screening.omnibus import components, omnibus
from nfs_lightning.screening.score_test import whiten
from nfs_lightning.screening.tester import Function, ScreeningTester, Statistics
from nfs_lightning.screening.variables import Variables
from nfs_lightning.settings.screen import NetworkSettings, ScreenSettings

MOST_SAMPLED, FEWEST_SAMPLED, SAMPLED_CELLS = 512, 32, 2**18
TAIL_SHARE, LEAST_TAIL_DRAWS = 0.02, 80
TUNING_VARIABLES, TUNING_FOLDS = 8, 5


def sample_size(n: int) -> int:
    """A power of two. An averaged sandwich is as precise as the cells behind it, so more rows need fewer variables."""
    return int(np.clip(2 ** int(np.log2(SAMPLED_CELLS / n)), FEWEST_SAMPLED, MOST_SAMPLED))


@dataclass(frozen=True)
class Calibration:
    """Turns the paper's three statistics into p-values, for variables that have a derivative."""

    settings: ScreenSettings
    bandwidth: float
    pools: dict[str, Tensor] = field(default_factory=dict)
    """Each statistic's sorted null values. Without them, the paper's normal limit is used."""

    @classmethod
    def fit(cls, conditioning: Conditioning, sample: Tensor, settings: ScreenSettings) -> Self:
        """From a `sample` (·, n) of columns, with NaN in gaps."""
        bandwidth = _tuned_bandwidth(conditioning, sample) if settings.bandwidth == "cv" else settings.bandwidth
        calibration = cls(settings, bandwidth)
        if settings.calibration == "asymptotic":
            return calibration
        variables = Variables(standardise(sample), conditioning.projector)
        sample = _topped_up(sample[variables.has_derivative & (variables.status_codes == 0)], conditioning)
        draws = settings.null_draws
        draws = calibration.head.null_draws(sample.shape[1]) if draws == "auto" else draws
        nulls, units = [], conditioning.design.units
        for places, features in _blocks(sample, conditioning, calibration.block_size(conditioning)):
            score = calibration.score(features)
            for start in range(0, draws, len(sample)):
                response = conditioning.noise.null_responses(features.response, units, start + places, settings.seed)
                nulls.append(calibration.statistics(features, *score, response))
        pools = (torch.cat(values).double().cpu() for values in zip(*nulls, strict=True))
        pools = (values[values.isfinite()].sort().values for values in pools)
        return replace(calibration, pools=dict(zip(Statistics._fields, pools, strict=True)))

    @property
    def head(self) -> type[Head]:
        return HEADS[self.settings.head]

    def block_size(self, conditioning: Conditioning) -> int:
        size, fitted = self.settings.block_size, conditioning.fitted
        return self.head.block_size(len(fitted), fitted.device) if size == "auto" else size

    @cached_property
    def nets(self) -> tuple[RegressionNet, ScoreNet]:
        """The networks, which fit new heads for each block."""
        settings = {declared.name: getattr(self.settings, declared.name) for declared in fields(NetworkSettings)}
        settings["bandwidth"] = self.bandwidth
        return RegressionNet(**settings), ScoreNet(**settings)

    def score(self, features: Features) -> tuple[Fit, Tensor]:
        """The score function, and a scale for each variable's t. Noise in ĝ′² shifts the statistics in proportion to
        t, and that scale evens the shift out, so that one pool fits all."""
        head = self.nets[1].fitted(features, features.response)
        return head(features), (1 / head.slope_noise(features)).clamp(1e-2, 5)

    def statistics(self, features: Features, score: Fit, tilt_scale: Tensor, response: Tensor) -> Statistics:
        regression, inside = self.nets[0].fitted(features, response)(features), features.interior(self.bandwidth)
        return ScreeningTester(self.bandwidth).statistics(
            regression, score, response, inside, features.noise.rows, tilt_scale
        )

    def p_values(self, name: str, statistics: Tensor) -> Tensor:
        """For the statistic of that name. The square statistic is compared by its root, which has the others' tail."""
        power = 0.5 if name == "square" else 1
        deviates = statistics.double() ** power
        if not self.pools:
            return (2 * torch.special.ndtr(-deviates)).clamp(min=SMALLEST_P)
        return deviates.new_tensor(pooled_p_values(deviates.cpu().numpy(), self.pools[name].numpy() ** power))


def pooled_p_values(statistics: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """The share of the sorted `pool` above each statistic. Past its last 2%, an exponential tail takes over.

    The tail's scale is the mean excess plus one standard error, so that its own noise errs on the safe side.
    """
    size = len(pool)
    if size < 2 * LEAST_TAIL_DRAWS:  # hardly any variable could be tested in this way
        return np.full(len(statistics), np.nan)
    beyond = max(LEAST_TAIL_DRAWS, int(TAIL_SHARE * size))
    edge = pool[-beyond - 1]
    scale = max(float(pool[-beyond:].mean() - edge), 1e-3) * (1 + beyond**-0.5)
    body = np.interp(statistics, pool, np.arange(size, 0, -1) / size)
    tail = (beyond + 1) / size * np.exp(-np.maximum(statistics - edge, 0) / scale)
    return np.maximum(np.where(statistics > edge, tail, body), SMALLEST_P)


def with_averaged_sandwich(conditioning: Conditioning, sample: Tensor, size: int) -> Conditioning:
    """Mend what the model of the variance misses, by each feature's sandwich averaged over a `sample` (·, n).

    Features are taken as the omnibus tests them, each given those before it, and count by the rows that they rest on.
    One that hardly any variable has borrows the trend's excess. Each variable's own trend is fitted first, so no one
    effect moves it.
    """
    testable = Variables(standardise(sample), conditioning.projector).status_codes == 0
    totals = []
    for _, features in _blocks(_topped_up(sample[testable], conditioning), conditioning, size):
        line = features.values[:, 0]
        errors = features.response - line * (features.moments[:, :1] / features.products[:, :1, 0].clamp(min=1e-6))
        whitening, kept, _ = whiten(features.products, components(features.layout), line.shape[1])
        whitened = whitening @ features.values
        weights = kept / whitened.square().square().sum(2).clamp(min=1e-12)
        totals.append(torch.stack([features.noise.rows.variances(whitened, errors) * weights, weights]).sum(1))
    (ratios, weights), n = torch.stack(totals).sum(0), sample.shape[1]
    excess = (ratios + n * ratios[0] / weights[0]) / (weights + n)
    least = conditioning.family.least_variance(conditioning.fitted, conditioning.projector.freedom)
    return replace(conditioning, excess=excess.clamp(min=min(least, 1)))


def _topped_up(sample: Tensor, conditioning: Conditioning) -> Tensor:
    """The sample, with normal stand-ins for any columns that it lacks. Their common parts are of every size, and their
    own parts share the rows' volatility and half of the noise's dependence."""
    design, n = conditioning.design, sample.shape[1]
    count = max(sample_size(n) // 2 - len(sample), 0)
    draws = torch.randn(count, 2 * n + len(design.leading), generator=torch.Generator().manual_seed(0)).to(
        sample.device
    )
    if not count:
        return sample
    dependent = standardise(conditioning.noise.rows.colour(draws[:, design.units]).double()).values
    own = standardise((dependent + draws[:, n + design.ranks]) * (design.volatility.sum(0) / 2).exp()).values
    common = standardise(draws[:, 2 * n :].double() @ design.inputs[design.leading]).values
    return torch.cat([sample, own + torch.linspace(0, 2, count).to(own)[:, None] * common])


def _blocks(sample: Tensor, conditioning: Conditioning, size: int) -> Iterator[tuple[Tensor, Features]]:
    for places in torch.arange(len(sample), device=sample.device).split(size):
        yield places, Features(standardise(sample[places]), conditioning)


def _tuned_bandwidth(conditioning: Conditioning, sample: Tensor) -> float:
    """The bandwidth at which the smoothed curves of the strongest sampled variables best predict held-out rows."""
    sample = _topped_up(sample, conditioning)
    p_values = torch.cat([omnibus(part).p_values for _, part in _blocks(sample, conditioning, FEWEST_SAMPLED)])
    features = Features(standardise(sample[p_values.argsort()[:TUNING_VARIABLES]]), conditioning)
    residual, projector = conditioning.noise.residual, features.projector

    def fit(kept: Tensor) -> Function:
        own = features.values[:, features.layout.own] * kept
        weights = Gram.of(own).solve(moments(own, residual))
        return lambda factors, x: projector.masked(projector.scaled(combine(curves(x), weights)))

    folds = torch.argsort(conditioning.order) % TUNING_FOLDS
    return ScreeningTester().cross_validated(fit, conditioning.inputs, features.scores, residual, folds).bandwidth
