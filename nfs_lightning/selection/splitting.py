"""Selecting on some of the rows and judging on the others: intervals, and the loss on rows that were held out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from nfs_lightning.inference.check_loss import check_loss
from nfs_lightning.selection.inflation import Rows
from nfs_lightning.selection.refit import Model, Refit
from nfs_lightning.selection.sample import Sample, weighted_quantile, within


@dataclass(frozen=True)
class Splitter:
    """Divides rows so that those that depend on each other stay together."""

    rows: Rows
    generator: np.random.Generator

    def draw(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """A share of the clusters, of the largest fixed effect's levels, of time or of the rows; and the rest.

        Time is a ring, cut in two places. With two ways of clustering, a row goes only where both its clusters go.
        """
        sample, count = self.rows.sample, len(self.rows.sample.rows)
        if self.rows.serial:
            inside = np.roll(np.arange(count) < share * count, self.generator.integers(count))[None]
        elif sample.clusters is not None:
            inside = np.array([self._some(way, share) for way in sample.clusters.cpu().numpy()])
        elif sample.effects is not None:
            inside = self._some(max(sample.effects.codes.numpy(), key=lambda way: len(np.unique(way))), share)[None]
        else:
            inside = self._some(sample.rows, share)[None]
        return sample.rows[inside.all(0)], sample.rows[~inside.any(0)]

    def _some(self, labels: np.ndarray, share: float) -> np.ndarray:
        units = np.unique(labels)
        return np.isin(labels, self.generator.choice(units, math.ceil(share * len(units)), replace=False))


class Half(NamedTuple):
    """What one half of the rows says of the final model's k terms, and of the model that the other half chose."""

    vouched: np.ndarray
    """(k,): whether the other half chose each term."""
    slopes: np.ndarray
    """(k, quantiles)."""
    losses: np.ndarray
    """(2, quantiles): of the other half's model, and of the covariates alone."""


def judge(final: Model, rival: Model, training: np.ndarray, held_out: np.ndarray, quantiles: Sequence[float]) -> Half:
    """`rival` is the model that was selected on the `training` rows."""
    vouched = ((final.variable[:, None] == rival.variable) & (final.level[:, None] == rival.level)).any(axis=1)
    refit, first = Refit.of(final, held_out), 1 + final.dataset.covariates.shape[1]
    slopes = np.column_stack([refit.at(quantile)[0][first:] for quantile in quantiles])
    baseline = replace(rival, variable=rival.variable[:0], level=rival.level[:0])
    return Half(
        vouched, slopes, np.array([_losses(model, training, held_out, quantiles) for model in (rival, baseline)])
    )


def honest_limits(slopes: np.ndarray, margins: np.ndarray, halves: Sequence[Half]) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper limits (k, quantiles) for slopes with these plain margins.

    A half that had no say in choosing a term estimates its slope without the winner's luck. The mean over such halves
    has the variance of all the rows if every half is one, and twice that if few are. For a term that no half chose, the
    half least in its favour stands in. The interval spans the one about this estimate and the plain one.
    """
    vouched, estimates = np.array([half.vouched for half in halves])[..., None], np.array([h.slopes for h in halves])
    share, signs = vouched.mean(0), np.sign(slopes)
    mean = (estimates * vouched).sum(0) / np.maximum(vouched.sum(0), 1)
    centres, widths = np.where(share > 0, mean, signs * (estimates * signs).min(0)), margins * np.sqrt(2 - share)
    return np.minimum(slopes - margins, centres - widths), np.maximum(slopes + margins, centres + widths)


def _losses(model: Model, training: np.ndarray, held_out: np.ndarray, quantiles: Sequence[float]) -> list[float]:
    """The mean check loss at each quantile. Fixed effects, and so the intercept, come from the held-out rows."""
    refit, sample = Refit.of(model, training), Sample.of(model.dataset, model.target, held_out, torch.device("cpu"))
    values, response = model.values(sample.rows), model.dataset.responses[model.target].to_numpy(float)[sample.rows]
    values, losses = np.where(np.isnan(values), refit.centre, values), []
    for quantile in quantiles:
        point = refit.at(quantile)[0]
        residual = torch.from_numpy((response - point[0] - values @ point[1:]) / sample.spread)
        if sample.effects is not None:
            residual = within(sample.effects, residual)
            residual -= weighted_quantile(residual, sample.weights, quantile)
        losses.append(sample.spread * float((check_loss(residual, quantile) * sample.weights).mean()))
    return losses
