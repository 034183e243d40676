"""The smoothed derivatives of a block's features: all that a solved head needs to know of them."""

import torch
from torch import Tensor

from nfs_lightning.runtime.blocks import ALL, Rows, at_rows
from nfs_lightning.screening.basis.curves import bend_derivatives
from nfs_lightning.screening.basis.gram import combine, moments
from nfs_lightning.screening.scores.features import Features


class Slopes:
    """ψ′ in the interior set, and zero outside it. Only the bends are held row by row: the derivative of a straight
    line is one, and that of a modified line is its modifier."""

    def __init__(self, features: Features, bandwidth: float) -> None:
        layout, variables = features.layout, features.variables
        self.modifiers, self.modified, self.inside = features.modifiers, layout.modified, features.interior(bandwidth)
        places = torch.arange(layout.size, device=self.inside.device)
        curves = torch.stack([places[layout.measured], places[layout.own]])
        self.lines, self.bends = curves[:, 0], curves[:, 1:].flatten()

        self.gains = torch.ones_like(features.moments)
        """How far each feature's argument moves with the variable, (B, k)."""
        self.gains[:, layout.measured] = features.value_slope
        arguments = torch.stack([variables.value_scores, features.scores], 1)
        self.of_bends = bend_derivatives(arguments, bandwidth).flatten(1, 2).mul_(self.inside[:, None])

        self.count, self.bend_sums = self.inside.sum(1, keepdim=True), self.of_bends.sum(2)
        self.sums = torch.zeros_like(self.gains)
        """Σψ′ (B, k)."""
        self.sums[:, self.lines], self.sums[:, self.bends] = self.count, self.bend_sums
        self.sums[:, self.modified] = self.inside @ self.modifiers.values.T
        self.sums *= self.gains

    def combined(self, weights: Tensor, rows: Rows = ALL) -> Tensor:
        """g′ (B, rows), for the function g that gives the features these `weights` (B, k)."""
        weights, modifiers = weights * self.gains, at_rows(self.modifiers.values, rows)
        straight = weights[:, self.lines].sum(1, keepdim=True).addmm(weights[:, self.modified], modifiers)
        bent = combine(at_rows(self.of_bends, rows), weights[:, self.bends])
        return bent.addcmul(straight, at_rows(self.inside, rows))

    def variance_of_sum(self, covariance: Tensor) -> Tensor:
        """Of Σg′ (B,), if the weights have this `covariance` (B, k, k)."""
        return torch.linalg.vecdot(moments(covariance, self.sums), self.sums)

    def mean_of_squares(self, covariance: Tensor) -> Tensor:
        """Of Σg′² (B,), likewise: the part in the mean of g′, and what the bends and the modifiers add round that.

        The modifiers are taken to be independent of the variable.
        """
        count, gains = self.count.clamp(min=1), self.gains[:, self.bends, None]
        means, n = (self.bend_sums / count)[:, None], self.inside.shape[1]
        scatter = (self.of_bends @ self.of_bends.mT - self.bend_sums[..., None] * means) * gains * gains.mT
        of_bends = (covariance[:, self.bends[:, None], self.bends] * scatter).sum((1, 2))
        of_modifiers = (covariance[:, self.modified, self.modified] * self.modifiers.products).sum((1, 2))
        return self.variance_of_sum(covariance) / count[:, 0] + of_bends + of_modifiers * count[:, 0] / n
