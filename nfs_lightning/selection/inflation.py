"""How far weights, fixed effects and dependent rows widen each variable's statistic."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.inference.autoregression import are_serial
from nfs_lightning.inference.dependence import Clusters, Dependence, TimeSeries
from nfs_lightning.runtime.blocks import block_size
from nfs_lightning.selection.likelihood import COLLINEAR, Fit, QuantileLikelihood
from nfs_lightning.selection.sample import Sample

COLUMNS_AT_ONCE = 32, 512
CELLS_AT_ONCE = 2**22
SERIAL = "serial correlation"


@dataclass(frozen=True)
class Rows:
    """A sample, and whether its order is that of time."""

    sample: Sample
    serial: bool

    @classmethod
    def of(cls, sample: Sample, candidates: Tensor) -> Self:
        """Without clusters, rows are a time series if any of the standardised `candidates` (n, p) is one."""
        width = int(np.clip(CELLS_AT_ONCE // len(candidates), *COLUMNS_AT_ONCE))
        blocks, response = candidates.T.split(width), sample.response.to(candidates)
        return cls(sample, sample.clusters is None and any(are_serial(block, response) for block in blocks))

    @cached_property
    def causes(self) -> list[str]:
        """Why statistics are wider than on independent rows that count alike. Empty if they are not."""
        present = {
            SERIAL: self.serial,
            "clusters": self.sample.clusters is not None,
            "weights": bool(self.sample.weights.diff().any()),
            "fixed effects": self.sample.effects is not None,
        }
        return [cause for cause, holds in present.items() if holds]

    def dependence(self, design: Tensor, fit: Fit) -> Dependence:
        """The model of the scores of a fit on `design` (n, k)."""
        parts = self._parts(design, fit)
        if self.sample.clusters is not None:
            return Clusters(*parts, self.sample.clusters)
        series, evidence = TimeSeries.fit(*parts) if self.serial else (None, 0.0)
        return series if series and evidence > 0 else Dependence(*parts)

    def serial_gain(self, likelihood: QuantileLikelihood, fit: Fit) -> float:
        """What an autoregression of a fit's scores would add to it, on the χ² scale and net of BIC's penalty."""
        return max(TimeSeries.fit(*self._parts(likelihood.design(fit.members), fit))[1], 0.0)

    def widening(self, dependence: Dependence, features: Tensor) -> tuple[Tensor, Tensor]:
        """For unit `features` (B, n), each score's variance over that on independent rows, and its degrees of freedom.

        A feature's own fit is first taken out of the scores, or its effect would pass for dependence. The degrees are
        Satterthwaite's: a feature that rests on few rows or clusters has few.
        """
        scores = dependence.residual
        variances = dependence.variances(features[:, None], scores - features * (features @ scores)[:, None])[:, 0]
        ratio = (variances / scores.square().mean()).nan_to_num().clamp(min=1 / self.sample.kept)
        if isinstance(dependence, TimeSeries):  # only the excess over independent rows rests on the autoregression
            concentration = features.pow(4).sum(1) * (1 - 1 / ratio).square()
        else:
            concentration = dependence.variances(features[:, None].square(), torch.ones_like(scores))[:, 0]
        return ratio, 1 / concentration.clamp(1 / len(scores), 1)

    def inflations(self, likelihood: QuantileLikelihood, fit: Fit, threshold: float) -> np.ndarray:
        """The factor (p,) by which each candidate's χ² `threshold` must rise, given the fit's other members."""
        design, scales = likelihood.design(fit.members), self.sample.weights.sqrt()
        dependence = self.dependence(design, fit)
        if self.causes == [SERIAL] and not isinstance(dependence, TimeSeries):
            return np.ones(likelihood.candidates.shape[1])

        def inflation(own: Tensor) -> Tensor:
            ratio, freedom = self.widening(dependence, torch.nn.functional.normalize(own, eps=COLLINEAR**0.5))
            return ratio * (threshold / freedom).clamp(max=30).expm1() * freedom / threshold  # from χ² to Student's t²

        blocks = (block * scales for block in likelihood.candidates.T.split(block_size(len(design), design.device)))
        factors = torch.cat([inflation(block - block @ dependence.basis @ dependence.basis.T) for block in blocks])
        if fit.size:
            factors[list(fit.members)] = inflation(torch.linalg.pinv(design * scales[:, None])[-fit.size :])
        return factors.cpu().numpy()

    def _parts(self, design: Tensor, fit: Fit) -> tuple[Tensor, Tensor, Tensor]:
        """What a `Dependence` is built from. The scores and the design's basis count by the roots of the weights."""
        scales = self.sample.weights.sqrt()
        basis = torch.linalg.qr(design * scales[:, None]).Q
        return fit.score / scales, basis, torch.full_like(scales, self.sample.kept)
