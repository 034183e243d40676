"""The paper's statistics, and the null pools that turn them into p-values."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.inference.multiplicity import SMALLEST_P
from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.runtime.shared_work import Measures, SharedWork
from nfs_lightning.screening.basis.curves import curves
from nfs_lightning.screening.basis.gram import Gram, combine, moments
from nfs_lightning.screening.basis.variables import Variables
from nfs_lightning.screening.learning.ensembles import Network, layout_of
from nfs_lightning.screening.learning.learners import Learners
from nfs_lightning.screening.null.conditioning import Conditioning
from nfs_lightning.screening.paper.heads import HEADS, Fit, Head
from nfs_lightning.screening.paper.nets import RegressionNet, ScoreNet
from nfs_lightning.screening.paper.paper_test import Function, PaperTest, Statistics
from nfs_lightning.screening.scores.features import Features
from nfs_lightning.screening.scores.omnibus import omnibus
from nfs_lightning.screening.scores.sampling import over_sample, topped_up
from nfs_lightning.settings.screen import NetworkSettings, ScreenSettings

TAIL_SHARE, LEAST_TAIL_DRAWS = 0.02, 80
TUNING_VARIABLES, TUNING_FOLDS = 8, 5


@dataclass(frozen=True)
class Calibration:
    """Fits the heads, and gives the paper's three statistics and their p-values, for variables with a derivative."""

    settings: ScreenSettings
    bandwidth: float
    pools: dict[str, Tensor] = field(default_factory=dict)
    """Each statistic's sorted null values. Without them, the paper's normal limit is used."""
    layout: str = ""
    """Of the user's own head, if the pools are for one."""
    learners: Learners = field(default_factory=Learners)

    @classmethod
    def tuned(cls, conditioning: Conditioning, sample: Tensor, settings: ScreenSettings, head: Network | None) -> Self:
        """With no pools yet. `sample` (·, n) holds columns, with NaN in gaps."""
        bandwidth = _tuned_bandwidth(conditioning, sample) if settings.bandwidth == "cv" else settings.bandwidth
        return cls(settings, bandwidth, layout=layout_of(head) if head else "")

    def with_pools(self, conditioning: Conditioning, sample: Tensor, work: SharedWork) -> Self:
        """Each of the sampled variables is tested against several null responses."""
        settings, units = self.settings, conditioning.design.units
        if settings.calibration == "asymptotic":
            return self
        variables = Variables(standardise(sample), conditioning.projector)
        sample = topped_up(sample[variables.has_derivative & (variables.status_codes == 0)], conditioning)
        draws = self.head.null_draws(sample.shape[1]) if settings.null_draws == "auto" else settings.null_draws

        def nulls(places: np.ndarray) -> Measures:
            numbers = torch.as_tensor(places, device=sample.device)
            features = Features(standardise(sample[numbers]), conditioning)
            score, each_draw = self.score(features), torch.arange(0, draws, len(sample)).to(numbers)[:, None] + numbers
            responses = conditioning.noise.null_responses(features.response, units, each_draw, settings.seed)
            found = [self.statistics(features, *score, response) for response in responses]
            return {name: torch.stack(each, 1).cpu() for name, *each in zip(Statistics._fields, *found, strict=True)}

        size, on_cores = self.block_size(conditioning), not self.head.is_trained
        return replace(self, pools=pools_of(work.over("draws", len(sample), size, nulls, on_cores)))

    @property
    def head(self) -> type[Head]:
        return HEADS[self.settings.head]

    def block_size(self, conditioning: Conditioning) -> int:
        size = self.settings.block_size
        return self.head.block_size(conditioning, self.settings) if size == "auto" else size

    @cached_property
    def nets(self) -> tuple[RegressionNet, ScoreNet]:
        """The networks, which fit new heads for each block."""
        settings = {declared.name: getattr(self.settings, declared.name) for declared in fields(NetworkSettings)}
        settings |= {"bandwidth": self.bandwidth, "head": self.learners.head or self.settings.head}
        return RegressionNet(**settings), ScoreNet(**settings)

    def score(self, features: Features) -> tuple[Fit, Tensor]:
        """The score function, and a scale for each variable's t. Noise in ĝ′² shifts the statistics in proportion to
        t, and that scale evens the shift out, so that one pool fits all."""
        head = self.nets[1].fitted(features, features.response, self.learners.trainer)
        return head(features), (1 / head.slope_noise(features)).clamp(1e-2, 5)

    def statistics(self, features: Features, score: Fit, tilt_scale: Tensor, response: Tensor) -> Statistics:
        regression = self.nets[0].fitted(features, response, self.learners.trainer)(features)
        inside, rows = features.interior(self.bandwidth), features.noise.rows
        return PaperTest(self.bandwidth).statistics(regression, score, response, inside, rows, tilt_scale)

    def p_values(self, name: str, statistics: Tensor) -> Tensor:
        """For the statistic of that name. The square statistic is compared by its root, which has the others' tail."""
        power = 0.5 if name == "square" else 1
        deviates = statistics.double() ** power
        if not self.pools:
            return (2 * torch.special.ndtr(-deviates)).clamp(min=SMALLEST_P)
        return deviates.new_tensor(pooled_p_values(deviates.cpu().numpy(), self.pools[name].numpy() ** power))


def pools_of(nulls: Measures) -> dict[str, Tensor]:
    return {name: values[values.isfinite()].double().sort().values for name, values in nulls.items()}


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


def _tuned_bandwidth(conditioning: Conditioning, sample: Tensor) -> float:
    """The bandwidth at which the smoothed curves of the strongest sampled variables best predict held-out rows."""
    sample = topped_up(sample, conditioning)
    p_values = over_sample(sample, conditioning, lambda features: {"p": omnibus(features).p_values})["p"]
    features = Features(standardise(sample[p_values.argsort()[:TUNING_VARIABLES]]), conditioning)
    residual, projector = conditioning.noise.residual, features.projector

    def fit(kept: Tensor) -> Function:
        own = features.values[:, features.layout.own] * kept
        weights = Gram.of(own).solve(moments(own, residual))
        return lambda factors, x: projector.masked(projector.scaled(combine(curves(x), weights)))

    folds = torch.argsort(conditioning.order) % TUNING_FOLDS
    return PaperTest().cross_validated(fit, conditioning.inputs, features.scores, residual, folds).bandwidth
