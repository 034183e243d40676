"""Fitting a chosen model without a penalty, in the data's units."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from nfs_lightning.data.dataset import Dataset
from nfs_lightning.selection.inflation import Rows
from nfs_lightning.selection.likelihood import Fit, QuantileLikelihood, independent_columns
from nfs_lightning.selection.sample import Sample, weighted_quantile
from nfs_lightning.selection.terms import fences, standardise_terms, term_values

TOLERANCE = 1e-7


@dataclass(frozen=True)
class Model:
    """The covariates and some terms, to be fitted on any of a data set's rows."""

    dataset: Dataset
    target: Hashable
    variable: np.ndarray
    level: np.ndarray
    """Of each term, (k,)."""
    bandwidth: float
    kernel: str

    def values(self, rows: np.ndarray) -> np.ndarray:
        """The covariates and then the terms (n, c + k), with NaN for a gap."""
        terms = term_values(self.dataset.candidates.take_rows(rows), self.variable, self.level)
        return np.hstack([self.dataset.covariates.to_numpy(float)[rows], terms])


@dataclass(frozen=True)
class Refit:
    """A model's standardised columns (n, c + k) on a sample, with the centres and scales that undo that."""

    columns: Tensor
    sample: Sample
    centre: np.ndarray
    scale: np.ndarray
    bandwidth: float
    kernel: str
    _points: dict[float, tuple[np.ndarray, bool]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, model: Model, rows: np.ndarray) -> Self:
        """Rows with a wild cell in a term are left out. That biases no slope, as moving the cell would."""
        terms = model.values(rows)[:, model.dataset.covariates.shape[1] :]
        low, high = fences(terms)
        tame = rows[~((terms < low) | (terms > high)).any(axis=1)]
        sample = Sample.of(model.dataset, model.target, tame, torch.device("cpu"))
        columns, centre, scale, _ = standardise_terms(model.values(sample.rows), sample)
        return cls(torch.from_numpy(columns), sample, centre, scale, model.bandwidth, model.kernel)

    @torch.inference_mode()
    def at(self, quantile: float) -> tuple[np.ndarray, bool]:
        """The intercept and the slopes (1 + c + k,), and whether the fit converged. A redundant column gets 0.

        Smoothing pushes the intercept towards the tail, so it is reset to the quantile of what the slopes leave.
        """
        if quantile not in self._points:
            sample, left, slopes, converged = self.sample, self.sample.response, np.zeros(0), True
            if len(self.scale):
                kept, _, fit = self._solve(quantile)
                left, converged = fit.residual + fit.point[0], fit.converged
                slopes = self._in_units(kept, fit.point[1:-1])
            level = sample.centre + sample.spread * weighted_quantile(left, sample.weights, quantile)
            self._points[quantile] = np.append(level - self.centre @ slopes, slopes), converged
        return self._points[quantile]

    def margins(self, quantile: float, confidence: float, serial: bool) -> np.ndarray:
        """Half the width (c + k,) of each slope's sandwich interval, had the model been fixed in advance."""
        (kept, likelihood, fit), rows = self._solve(quantile), Rows(self.sample, serial)
        influence = torch.linalg.solve(fit.hessian[:-1, :-1], likelihood.base.T) * self.sample.weights.sqrt()
        sizes, dependence = influence.norm(dim=1), rows.dependence(likelihood.base, fit)
        ratio, freedom = rows.widening(dependence, influence / sizes[:, None])
        errors = sizes * (ratio * fit.dispersion * fit.hessian[0, 0] / likelihood.rows).sqrt()
        margins = errors * torch.from_numpy(stdtrit(freedom.numpy(), (1 + confidence) / 2))
        return self._in_units(kept, margins[1:])

    def _solve(self, quantile: float) -> tuple[list[int], QuantileLikelihood, Fit]:
        kept = independent_columns(self.columns)
        design = torch.cat([self.columns.new_ones(len(self.columns), 1), self.columns[:, kept]], dim=1)
        likelihood = QuantileLikelihood(design, design[:, :0], self.sample, quantile, self.bandwidth, self.kernel)
        return kept, likelihood, likelihood.solve((), None, TOLERANCE)

    def _in_units(self, kept: list[int], standardised: Tensor) -> np.ndarray:
        slopes = np.zeros(len(self.scale))
        slopes[kept] = standardised.numpy() * self.sample.spread / self.scale[kept]
        return slopes
