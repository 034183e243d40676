"""Fixed effects: taking a mean for each level of one or more groupings out of any feature."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from scipy import sparse
from torch import Tensor

FEW_LEVELS = 128
"""Up to this many levels, a product with a dense basis costs less than iterating."""


class Effect(NamedTuple):
    """One grouping. Its levels' weighted indicators, scaled to unit length, are orthonormal columns D (n, levels)."""

    codes: Tensor
    entries: Tensor
    """Each row's one entry of D, (n,)."""
    levels: int

    def totals(self, features: Tensor) -> Tensor:
        """features · D, (B, levels)."""
        terms = features * self.entries.to(features)
        return features.new_zeros(len(features), self.levels).scatter_add_(1, self.codes.expand_as(terms), terms)

    def subtract_(self, features: Tensor, coefficients: Tensor) -> Tensor:
        """features − coefficients · Dᵀ, in place."""
        by_row = coefficients.gather(1, self.codes.expand_as(features))
        return features.addcmul_(by_row, self.entries.to(features), value=-1)

    def take_out_(self, features: Tensor) -> Tensor:
        return self.subtract_(features, self.totals(features))

    def components(self, other: "Effect") -> int:
        """The number of separate sets of levels that rows link. In each, one level of the two effects is redundant."""
        ends = self.codes.cpu().numpy(), other.codes.cpu().numpy() + self.levels
        links = sparse.coo_array((ends[0] >= 0, ends), shape=(self.levels + other.levels,) * 2)
        return int(sparse.csgraph.connected_components(links, directed=False)[0])


@dataclass(frozen=True)
class FixedEffects:
    """The least-squares projection off every level of k effects.

    The largest effect goes in one exact pass, any other large ones by conjugate gradients, and the small ones through
    an orthonormal basis of what the large ones leave of them.
    """

    codes: Tensor
    """Each row's level in each effect, as integers (k, n)."""
    scales: Tensor | None = None
    """The root of each row's weight (n,), by which features are already multiplied. None for equal weights."""

    def take_out_(self, features: Tensor) -> Tensor:
        """Leave contiguous `features` (…, n) as their residuals, and return them."""
        flat = self._take_out_large_(features.view(-1, features.shape[-1]))
        basis = self._basis if features.dtype == torch.float64 else self._single_basis
        flat.addmm_(flat @ basis, basis.T, alpha=-1)
        return features

    @property
    def rank(self) -> int:
        """The number of independent levels, the constant included. With three large effects it may err upward."""
        return sum(self._large_ranks) + self._basis.shape[1]

    @cached_property
    def leverage(self) -> Tensor:
        """Each row's, float64 (n,). Exact with one large effect; each other shares its rank out over what is left."""
        kept = torch.ones_like(self._large[0].entries)
        for (codes, entries, levels), rank in zip(self._large, self._large_ranks, strict=True):
            shares = kept * entries.square()
            taken = kept * shares / shares.new_full((levels,), 1e-30).index_add_(0, codes, shares)[codes]
            kept = (kept - taken * rank / taken.sum().clamp(min=1e-30)).relu()
        return (1 - kept + self._basis.square().sum(1)).clamp(0, 1)

    @cached_property
    def _effects(self) -> list[Effect]:
        """From the most levels to the fewest."""
        scales = torch.ones_like(self.codes[0]).double() if self.scales is None else self.scales.double()
        effects = []
        for labels in self.codes:
            levels, codes = labels.unique(return_inverse=True)
            weights = scales.new_zeros(len(levels)).index_add_(0, codes, scales.square())
            effects.append(Effect(codes, scales * weights.rsqrt()[codes], len(levels)))
        return sorted(effects, key=lambda effect: -effect.levels)

    @cached_property
    def _large(self) -> list[Effect]:
        return self._effects[:1] + [effect for effect in self._effects[1:] if effect.levels > FEW_LEVELS]

    @cached_property
    def _large_ranks(self) -> list[int]:
        """The independent levels that each adds."""
        return [
            effect.levels - max(map(effect.components, self._large[:position]), default=0)
            for position, effect in enumerate(self._large)
        ]

    @cached_property
    def _basis(self) -> Tensor:
        """Orthonormal float64 (n, m)."""
        indicators = [
            torch.nn.functional.one_hot(effect.codes).T * effect.entries for effect in self._effects[len(self._large) :]
        ]
        if not indicators:
            return self._effects[0].entries.new_zeros(self.codes.shape[1], 0)
        left = self._take_out_large_(torch.cat(indicators).contiguous())
        strengths, directions = torch.linalg.eigh(left @ left.T)
        kept = strengths > 1e-11
        return left.T @ (directions[:, kept] * strengths[kept].rsqrt())

    @cached_property
    def _single_basis(self) -> Tensor:
        return self._basis.float()

    def _take_out_large_(self, features: Tensor) -> Tensor:
        """Conjugate gradients on the other large effects' coefficients, for features (B, n) less the largest."""
        largest, *others = self._large
        if not others:
            return largest.take_out_(features)

        def totals() -> Tensor:
            return torch.cat([effect.totals(features) for effect in others], dim=1)

        def squares(values: Tensor) -> Tensor:
            return torch.linalg.vector_norm(values, dim=1, keepdim=True).square()

        enough = squares(features) * torch.finfo(features.dtype).eps ** 1.5
        largest.take_out_(features)
        direction = totals()
        size = squares(direction)
        for _ in range(10 * direction.shape[1]):
            if not (unsettled := size > enough).any():
                break
            move = torch.zeros_like(features)
            for effect, part in zip(others, direction.split([effect.levels for effect in others], dim=1), strict=True):
                effect.subtract_(move, part)
            largest.take_out_(move)
            features.addcmul_(move, torch.where(unsettled, size / squares(move), 0))
            gradient, previous = totals(), size
            size = squares(gradient)
            direction = gradient + direction * torch.where(unsettled, size / previous, 0)
        return features
