"""The features ψ of a block of variables, and their normal equations. The omnibus and the solved heads share both."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from nfs_lightning.inference.feedback import bridged, fed_noise
from nfs_lightning.runtime.blocks import ALL, Block, Rows, at_rows, block_size
from nfs_lightning.screening.basis.curves import CURVES, curve_derivatives, curves
from nfs_lightning.screening.basis.design import Modifiers
from nfs_lightning.screening.basis.gram import cross_products, moments
from nfs_lightning.screening.basis.smoothing import BOUND, interior
from nfs_lightning.screening.basis.variables import Variables
from nfs_lightning.screening.null.conditioning import Conditioning

BYTES_PER_FEATURE = 64
"""The working memory for one row of one feature, in the tests that need the most."""


class Layout(NamedTuple):
    """Where each kind of feature lies in ψ."""

    line: slice
    """The own part u."""
    common: slice
    """Curves of the common part. A curve in x has a mean given the factors, and these take it out."""
    own: slice
    """Curves of u's normal scores v, of which the first is v."""
    singles: slice
    products: slice
    """v times each modifier."""
    measured: slice
    """Curves of the normal scores of x."""

    @classmethod
    def of(cls, modifiers: Modifiers) -> Self:
        sizes = [1, CURVES - 1, CURVES, modifiers.n_single, len(modifiers.names) - modifiers.n_single, CURVES]
        return cls(*(slice(sum(sizes[:place]), sum(sizes[: place + 1])) for place in range(len(sizes))))

    @property
    def modified(self) -> slice:
        return slice(self.singles.start, self.products.stop)

    @property
    def size(self) -> int:
        return self.measured.stop


def features_at_once(conditioning: Conditioning, further_bytes: int = 0) -> int:
    """How many variables can be tested in one block, if the heads take `further_bytes` for each row of each."""
    n, k = len(conditioning.fitted), Layout.of(conditioning.design.modifiers).size
    cell_bytes = conditioning.projector.cell_bytes + BYTES_PER_FEATURE * (k + 2 * k**2 // n) + further_bytes
    return block_size(n, conditioning.fitted.device, cell_bytes)


class Features:
    """ψ (B, k, n), projected off P and scaled by each row's noise, with the response that it is fitted to."""

    def __init__(self, block: Block, conditioning: Conditioning) -> None:
        self.conditioning, self.noise, self.modifiers = conditioning, conditioning.noise, conditioning.design.modifiers
        self.variables = Variables(block, conditioning.projector)
        self.projector, self.layout = self.noise.projector.on(block.observed), Layout.of(self.modifiers)
        self.scores = self.variables.own.clamp(-BOUND, BOUND) if conditioning.raw else self.variables.own_scores
        """The coordinate (B, n) in which heads are differentiated."""
        self._slopes: dict[float, tuple[Tensor, Tensor]] = {}

        self.values = self.projector.project_(self.unprojected())
        self.response = self.noise.background.response(self.variables, self.values[:, self.layout.line])
        """R, (n,) or (B, n)."""
        self.products, self.moments = cross_products(self.values), moments(self.values, self.response)
        """ψψᵀ (B, k, k) and ψR (B, k)."""
        self.covariance = conditioning.covariance(self.values, self.response, self.products)
        """Of ψR under the null, (B, k, k)."""
        self.fed = self._fed_noise() if conditioning.design.serial else None
        """In a time series, the part of R (B, n) that feeds into each variable's later values."""

    def __len__(self) -> int:
        return len(self.variables)

    def _fed_noise(self) -> Tensor:
        design, variables = self.conditioning.design, self.variables
        values = bridged(variables.values, variables.observed)
        return fed_noise(values, torch.cat([design.inputs, design.held]), self.noise.residual, self.projector.response)

    def unprojected(self) -> Tensor:
        variables, layout = self.variables, self.layout
        features = self.scores.new_empty(len(self), layout.size, self.scores.shape[1])
        spread = variables.common.norm(dim=1, keepdim=True) / variables.count[:, None].clamp(min=1).sqrt()
        curves(variables.common / spread.clamp(min=1e-4), out=features[:, : layout.common.stop])
        features[:, 0] = variables.own  # in place of the common part's straight line, which lies in P
        curves(self.scores, out=features[:, layout.own])
        torch.mul(self.scores[:, None], self.modifiers.values, out=features[:, layout.modified])
        curves(variables.value_scores, out=features[:, layout.measured])
        return features

    @property
    def value_slope(self) -> Tensor:
        """How far x's normal scores move with u's, (B, 1): the own part's share of x's deviation."""
        return self.variables.own_deviation.clamp(max=1).float()[:, None]

    def interior(self, bandwidth: float, rows: Rows = ALL) -> Tensor:
        """One on the observed rows of the interior set, else zero: (B, rows)."""
        return self.projector.masked(interior(at_rows(self.scores, rows), bandwidth).float(), rows)

    def curve_slopes(self, bandwidth: float) -> Tensor:
        """The smoothed derivatives (B, 2 · CURVES, n) of the own and the measured curves, zero outside the interior."""
        return self._slopes_at(bandwidth)[0]

    def slope_sums(self, bandwidth: float) -> Tensor:
        """Each feature's smoothed derivative, summed over the interior set: (B, k)."""
        return self._slopes_at(bandwidth)[1]

    def _slopes_at(self, bandwidth: float) -> tuple[Tensor, Tensor]:
        if bandwidth not in self._slopes:
            both, inside = torch.stack([self.scores, self.variables.value_scores], 1), self.interior(bandwidth)
            slopes = curve_derivatives(both.flatten(0, 1), bandwidth).view(len(self), 2, CURVES, -1)
            slopes = slopes.mul_(torch.stack([inside, inside * self.value_slope], 1)[:, :, None]).flatten(1, 2)
            layout, sums = self.layout, torch.zeros_like(self.moments)
            sums[:, layout.own], sums[:, layout.measured] = slopes.sum(2).split(CURVES, 1)
            sums[:, layout.modified] = slopes[:, 0] @ self.modifiers.values.T
            self._slopes[bandwidth] = slopes, sums
        return self._slopes[bandwidth]
