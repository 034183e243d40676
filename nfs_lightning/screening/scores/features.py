"""The features ψ of a block of variables, and their normal equations. The omnibus and the solved heads share both."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from nfs_lightning.inference.feedback import bridged, fed_noise
from nfs_lightning.runtime.blocks import ALL, REUSED_BYTES, Block, Rows, at_rows, block_size, cached_parts
from nfs_lightning.screening.basis.curves import CURVES, curves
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
    measured: slice
    """Curves of the normal scores of x."""
    own: slice
    """Curves of u's normal scores v, of which the first is v."""
    singles: slice
    products: slice
    """v times each modifier."""

    @classmethod
    def of(cls, modifiers: Modifiers) -> Self:
        sizes = [1, CURVES - 1, CURVES, CURVES, modifiers.n_single, len(modifiers.names) - modifiers.n_single]
        return cls(*(slice(sum(sizes[:place]), sum(sizes[: place + 1])) for place in range(len(sizes))))

    @property
    def modified(self) -> slice:
        return slice(self.singles.start, self.products.stop)

    @property
    def size(self) -> int:
        return self.products.stop


def features_at_once(conditioning: Conditioning, further_bytes: int = 0) -> int:
    """How many variables can be tested in one block, if the heads take `further_bytes` for each row of each."""
    n, k = len(conditioning.fitted), Layout.of(conditioning.design.modifiers).size
    cell_bytes = conditioning.projector.cell_bytes + BYTES_PER_FEATURE * (k + 2 * k**2 // n) + further_bytes
    return block_size(n, conditioning.fitted.device, cell_bytes, REUSED_BYTES // (4 * k))


class Features:
    """ψ (B, k, n), projected off P and scaled by each row's noise, with the response that it is fitted to."""

    def __init__(self, block: Block, conditioning: Conditioning) -> None:
        self.conditioning, self.noise, self.modifiers = conditioning, conditioning.noise, conditioning.design.modifiers
        self.variables = Variables(block, conditioning.projector)
        self.projector, self.layout = self.noise.projector.on(block.observed), Layout.of(self.modifiers)
        self.scores = self.variables.own.clamp(-BOUND, BOUND) if conditioning.raw else self.variables.own_scores
        """The coordinate (B, n) in which heads are differentiated."""
        self.response = self.noise.background.response(self.variables)
        """R, (n,) or (B, n)."""

        self.values = self.scores.new_empty(len(self), self.layout.size, self.scores.shape[1])
        sums = [self._fill(part) for part in cached_parts(self.values)]
        self.products, self.moments, self.covariance = map(torch.cat, zip(*sums, strict=True))
        """ψψᵀ (B, k, k), ψR (B, k), and the covariance of ψR under the null (B, k, k)."""
        self.fed = self._fed_noise() if conditioning.design.serial else None
        """In a time series, the part of R (B, n) that feeds into each variable's later values."""

    def __len__(self) -> int:
        return len(self.variables)

    def _fed_noise(self) -> Tensor:
        design, variables = self.conditioning.design, self.variables
        values = bridged(variables.values, variables.observed)
        return fed_noise(values, torch.cat([design.inputs, design.held]), self.noise.residual, self.projector.response)

    def _fill(self, part: slice) -> tuple[Tensor, Tensor, Tensor]:
        """Make the values of some of the variables, and take their sums before they leave the cache."""
        values = self.projector.of_variables(part).project_(self.unprojected(part, self.values[part]))
        products, response = cross_products(values), self.response if self.response.ndim == 1 else self.response[part]
        return products, moments(values, response), self.conditioning.covariance(values, response, products)

    def unprojected(self, part: slice = ALL, out: Tensor | None = None) -> Tensor:
        variables, layout, scores = self.variables, self.layout, self.scores[part]
        out = torch.empty_like(self.values[part]) if out is None else out
        arguments = torch.stack([variables.scaled_common[part], variables.value_scores[part], scores], 1)
        curves(arguments, out=out[:, : layout.own.stop].unflatten(1, (3, CURVES)))
        out[:, 0] = variables.own[part]  # in place of the common part's straight line, which lies in P
        torch.mul(scores[:, None], self.modifiers.values, out=out[:, layout.modified])
        return out

    @property
    def value_slope(self) -> Tensor:
        """How far x's normal scores move with u's, (B, 1): the own part's share of x's deviation."""
        return self.variables.own_deviation.clamp(max=1).float()[:, None]

    def interior(self, bandwidth: float, rows: Rows = ALL) -> Tensor:
        """One on the observed rows of the interior set, else zero: (B, rows)."""
        return self.projector.masked(interior(at_rows(self.scores, rows), bandwidth), rows)
