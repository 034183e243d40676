"""The price of a variable: what the likelihood statistic must reach, and how dependent rows raise that."""

import math
from dataclasses import dataclass

import torch
from scipy.special import chdtri

from nfs_lightning.selection.likelihood import COLLINEAR, Fit, QuantileLikelihood, own_parts

SAMPLED_COLUMNS, MOST_LAGS = 128, 50


@dataclass(frozen=True)
class Threshold:
    """The χ²₁ quantile at `alpha` over all the candidates or, given a constant C, the paper's C · k · log n · log p."""

    rows: int
    candidates: int
    alpha: float
    constant: float | None = None
    inflation: float = 1.0

    def __call__(self, size: float) -> float:
        """The threshold for the variable that brings a model to `size`."""
        if self.constant is None:
            return self.inflation * float(chdtri(1, self.alpha / self.candidates))
        return self.inflation * self.constant * size * math.log(self.rows) * math.log(max(self.candidates, 2))

    def total(self, size: int) -> float:
        """The price of a whole model."""
        return size * self((size + 1) / 2)


def serial_inflation(likelihood: QuantileLikelihood, fit: Fit) -> float:
    """The factor by which serial correlation widens the null statistic of the more persistent outsiders.

    By Bartlett's formula it is 1 + 2 Σₖ ρₖ(scores) · ρₖ(own part). It is exactly 1 unless both are autocorrelated, and
    for a file sorted by the response, whose order says nothing of time.
    """
    rows, changes = likelihood.rows, likelihood.response.diff()
    score = fit.score - fit.score.mean()
    is_sorted = bool((changes >= 0).all() or (changes <= 0).all())
    if is_sorted or abs(score[1:] @ score[:-1]) <= (score @ score) / math.sqrt(rows):
        return 1.0
    stride = math.ceil(likelihood.candidates.shape[1] / SAMPLED_COLUMNS)
    own = own_parts(likelihood.design(fit.members), likelihood.candidates[:, ::stride])
    series = torch.cat([score[:, None], own[:, own.square().mean(0) > COLLINEAR]], dim=1)
    lags = range(1, min(math.isqrt(rows), MOST_LAGS) + 1)
    correlations = torch.stack([(series[lag:] * series[:-lag]).sum(0) for lag in lags]) / series.square().sum(0)
    of_score, of_columns = correlations[:, 0], correlations[:, 1:]
    if not of_columns[0].abs().mean() > 2 / math.sqrt(rows):
        return 1.0
    persistence = 1 + 2 * float(of_columns.square().sum(0).mean())
    absorbed = min((likelihood.base.shape[1] + fit.size) * persistence / rows, 0.5)  # by fitting persistent columns
    return max(1.0, (1 + 2 * float((of_score @ of_columns).quantile(0.75))) / (1 - absorbed))
