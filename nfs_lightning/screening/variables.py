"""A block of variables made ready for testing: their own parts, normal scores and hidden features."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from nfs_lightning.runtime.blocks import Block
from nfs_lightning.screening import hinges
from nfs_lightning.screening.conditioning import LEADING, Conditioning
from nfs_lightning.screening.datamodule import SPARE_ROWS
from nfs_lightning.screening.gram import Gram, cached_parts, moments
from nfs_lightning.screening.ranks import normal_scores
from nfs_lightning.screening.smoothing import BOUND, interior

STATUSES = ("ok", "empty", "constant", "too few rows", "explained by the conditioning set")
EXPLAINED = 1e-5
"""An own part this small, in standard deviations of its variable, is rounding error."""
SHRINKAGE = 0.25
"""A solved head's penalty, relative to the sum of squares of its trend feature."""
TIED_SHARE, GLIMPSED_ROWS = 0.25, 48


class Variables:
    """B variables on n rows. Every (…, n) tensor is zero in a variable's gaps.

    A variable's own part u is what the conditioning basis P leaves of it. Heads see the normal scores v of u. Where
    many values are tied, as in genotypes and counts, the ranks of u would mostly reflect P, so v ranks the values.
    """

    def __init__(self, block: Block, conditioning: Conditioning) -> None:
        self.positions, self.observed, self.conditioning = block.positions, block.observed, conditioning
        n, m = conditioning.basis.shape
        self.count = torch.full_like(block.values[:, 0], n).long() if block.observed is None else block.observed.sum(1)
        self.values = block.values.float()
        own = self.project_(block.values[:, None].clone())[:, 0]
        self.own_deviation = own.norm(dim=1) / (self.count - m).clamp(min=1).sqrt()
        faults = [self.count == 0, ~self.values.any(1), self.count < m + SPARE_ROWS, self.own_deviation < EXPLAINED]
        self.status_codes = torch.stack([~torch.stack(faults).any(0), *faults]).byte().argmax(0)
        self.own = (own * torch.where(self.status_codes == 0, 1 / self.own_deviation, 0)[:, None]).float()
        self.tied = _is_tied(self.values, self.observed, conditioning.order[:GLIMPSED_ROWS])
        ranked = torch.where(self.tied[:, None], self.values, self.own)
        self.scores, self.distinct = normal_scores(ranked, self.observed)
        if conditioning.raw:
            self.scores = self.values.clamp(-BOUND, BOUND)
        self._slopes: dict[float, Tensor] = {}

    def __len__(self) -> int:
        return len(self.positions)

    def where_tested(self, values: Tensor) -> Tensor:
        """`values` (B,), with NaN for each variable whose status is not ok."""
        return values.masked_fill(self.status_codes > 0, torch.nan)

    def masked(self, values: Tensor) -> Tensor:
        """`values` (n,) or (B, n) with zeros in each variable's gaps."""
        return values if self.observed is None else values * self.observed

    def interior(self, bandwidth: float, rows: Tensor | slice = slice(None)) -> Tensor:
        """One on the observed rows of the interior set, else zero: (B, rows)."""
        inside = interior(self.scores[:, rows], bandwidth)
        return (inside if self.observed is None else inside & self.observed[:, rows]).float()

    def project_(self, features: Tensor, part: slice = slice(None)) -> Tensor:
        """Project the `features` (B, k, n) of all variables, or of a `part`, off P on their observed rows, in place."""
        basis = self.conditioning.basis if features.dtype == torch.float64 else self.conditioning.basis32
        flat = features.view(-1, len(basis))
        if self.observed is None:
            flat.addmm_(flat @ basis, basis.T, alpha=-1)
            return features
        observed = self.observed[part, None].to(features)
        coefficients = (features.mul_(observed) @ basis).double() @ self._observed_gram_inverse[part]
        flat.addmm_(coefficients.to(flat).flatten(0, 1), basis.T, alpha=-1)
        return features.mul_(observed)

    @cached_property
    def _observed_gram_inverse(self) -> Tensor:
        """(PᵀP)⁻¹ over each variable's observed rows, (B, m, m). Over all rows it is the identity."""
        assert self.observed is not None
        basis, gaps = self.conditioning.basis, len(self.conditioning.basis) - self.count
        is_gap, rows = (~self.observed).float().topk(int(gaps.max()), dim=1, sorted=False)
        lost = basis[rows] * is_gap[..., None]
        return torch.linalg.inv((1 + 1e-8) * torch.eye(basis.shape[1]).to(basis) - lost.mT @ lost)

    def curves_of(self, scores: Tensor, distinct: Tensor) -> Tensor:
        """The shared curves at `scores`, projected off P: (B, CURVES, n). L distinct values carry only L − 1."""
        return self.project_(hinges.curves(scores).mul_(self._carried(distinct)))

    @staticmethod
    def _carried(distinct: Tensor) -> Tensor:
        return (torch.arange(1, hinges.CURVES + 1, device=distinct.device) < distinct[:, None])[..., None].float()

    @cached_property
    def curves(self) -> Tensor:
        return self.curves_of(self.scores, self.distinct)

    @property
    def features(self) -> Tensor:
        """ψ (B, k, n): the curves; the first times each modifier; the second times the leading modifiers."""
        return self._features_and_gram[0]

    @property
    def gram(self) -> Gram:
        return self._features_and_gram[1]

    @cached_property
    def _features_and_gram(self) -> tuple[Tensor, Gram]:
        modifiers, layout, n = self.conditioning.modifiers, Layout.of(self.conditioning), self.scores.shape[1]
        features, products = self.scores.new_empty(len(self), layout.size, n), []
        for part in cached_parts(features):
            curves, some = self.curves[part], features[part]
            some[:, layout.curves] = curves
            torch.mul(curves[:, :1], modifiers, out=some[:, layout.modified_trend])
            torch.mul(curves[:, 1:2], modifiers[: layout.n_bent], out=some[:, layout.modified_bend])
            products.append(self.project_(some, part) @ some.mT)
        return features, Gram.from_products(torch.cat(products), n)

    @cached_property
    def ridge(self) -> Tensor:
        """A solved head's penalty on each squared weight, (B, k)."""
        ridge = SHRINKAGE * self.gram.products[:, 0, :1].repeat(1, self.features.shape[1])
        ridge[:, 0] = 0
        return ridge + 1e-4

    @cached_property
    def ridged_inverse(self) -> Tensor:
        """(ψψᵀ + penalty)⁻¹, (B, k, k)."""
        whitening = Gram.from_products(self.gram.products + torch.diag_embed(self.ridge), 0).whitening
        return whitening.mT @ whitening

    def curve_slopes(self, bandwidth: float) -> Tensor:
        """The smoothed derivatives of the curves, (B, CURVES, n). Projection off P leaves them as they are."""
        if bandwidth not in self._slopes:
            self._slopes[bandwidth] = hinges.curve_derivatives(self.scores, bandwidth) * self._carried(self.distinct)
        return self._slopes[bandwidth]

    def slope_sums(self, bandwidth: float) -> Tensor:
        """Each feature's smoothed derivative, summed over the interior set: (B, k)."""
        slopes, inside, modifiers = self.curve_slopes(bandwidth), self.interior(bandwidth), self.conditioning.modifiers
        bent = modifiers[: Layout.of(self.conditioning).n_bent]
        sums = moments(slopes, inside), slopes[:, 0] * inside @ modifiers.T, slopes[:, 1] * inside @ bent.T
        return torch.cat(sums, dim=1)


class Layout(NamedTuple):
    """Where each kind of feature lies in ψ."""

    n_single: int
    n_modifiers: int
    n_bent: int

    @classmethod
    def of(cls, conditioning: Conditioning) -> "Layout":
        singles, count = conditioning.n_single, len(conditioning.modifiers)
        bent = min(singles, LEADING)
        bent += -(hinges.CURVES + count + bent) % 8  # matrix products are twice as fast on multiples of eight
        return cls(singles, count, min(bent, count) if count > singles else 0)

    @property
    def size(self) -> int:
        return hinges.CURVES + self.n_modifiers + self.n_bent

    @property
    def curves(self) -> slice:
        return slice(0, hinges.CURVES)

    @property
    def modified_trend(self) -> slice:
        return slice(hinges.CURVES, hinges.CURVES + self.n_modifiers)

    @property
    def modified_bend(self) -> slice:
        return slice(hinges.CURVES + self.n_modifiers, self.size)

    def curve_and_modifier(self, device: torch.device) -> Tensor:
        """Each feature's curve, and its modifier counted from one, with zero for none: (2, k)."""
        pairs = [(curve, 0) for curve in range(hinges.CURVES)]
        pairs += [(curve, 1 + k) for curve, count in enumerate((self.n_modifiers, self.n_bent)) for k in range(count)]
        return torch.tensor(pairs, device=device).T


def _is_tied(values: Tensor, observed: Tensor | None, glimpse: Tensor) -> Tensor:
    """Whether a quarter of each variable's values equal its median or its minimum.

    Only variables that repeat a value on the few rows in `glimpse` are looked at in full.
    """
    if observed is not None:
        values = values.masked_fill(~observed, torch.nan)
    seen = values[:, glimpse].sort().values
    tied = (seen.diff() == 0).any(1) | seen[:, len(glimpse) // 2].isnan()
    suspects = values[tied]
    typical = suspects.nanmedian(1, keepdim=True).values, suspects.nan_to_num(torch.inf).amin(1, keepdim=True)
    commonest = torch.maximum(*((suspects == value).sum(1) for value in typical))
    return tied.masked_scatter(tied, commonest >= TIED_SHARE * (~suspects.isnan()).sum(1))
