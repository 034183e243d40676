"""The response and what it is conditioned on, for the rows that are tested."""

from collections.abc import Collection, Hashable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nfs_lightning.inference.fixed_effects import FixedEffects
from nfs_lightning.runtime.blocks import standardise
from nfs_lightning.screening.basis.projector import Projector

LONGEST_RUN = 64
LEADING, MOST_LEADING, MOST_MODIFIERS = 4, 8, 30
UNITS_PER_TERM = 20
"""P gets one product, and a variable one modifier, for this many independent rows."""
SPARE_ROWS = 10
"""Rows that must be left once the conditioning set is fitted."""


class Modifiers(NamedTuple):
    """Functions of the inputs by which a variable's effect may vary: single inputs, then products of two."""

    values: Tensor
    """Standardised float32 (q, n)."""
    names: tuple[str, ...]
    n_single: int
    products: Tensor
    """Their Gram matrix, (q, q)."""


@dataclass(frozen=True)
class Design:
    response: Tensor
    """In the user's units, float64 (n,)."""
    inputs: Tensor
    """Standardised float64 (c, n): the factors, then the covariates, then any candidates that are conditioned on."""
    names: tuple[str, ...]
    """One per input."""
    owners: tuple[Hashable, ...]
    """For each input, the candidate that it comes from, or None."""
    n_factors: int
    evident: int
    """How many of the factors stand out from the noise."""
    clusters: Tensor | None
    """Codes 0 … G−1 for each way of clustering, (ways, n). The way with fewer clusters is first."""
    volatility: Tensor
    """The log of each row's mean square own part (1, n), if the columns share it; else (0, n)."""
    sharpened: Tensor
    """Better estimates of the factors (·, n), which a stepwise search holds fixed beside its signals."""
    held: Tensor
    """Further functions of the rows (k, n) to hold fixed linearly: the effects of a stepwise search's signals."""
    serial: bool = False
    """Whether the variables are autocorrelated along the rows."""
    weights: Tensor | None = None
    """Sampling weights (n,)."""
    absorbed: Tensor | None = None
    """Each row's level in each fixed effect, (k, n)."""
    overfit: float = 1.0
    """As in `Factors`."""
    events: Tensor | None = None
    """If the response is a time: one (n,) where it is an event's, and zero where it is censored."""
    classes: tuple[str, ...] = ()
    """If the response holds codes of several classes, their names."""

    def projector_off(self, functions: Tensor) -> Projector:
        """Off a constant, `functions` (k, n) and the fixed effects, under the sampling weights."""
        return Projector.off(functions, self._scales, self.effects)

    @cached_property
    def effects(self) -> FixedEffects | None:
        return None if self.absorbed is None else FixedEffects(self.absorbed, self._scales)

    @cached_property
    def _scales(self) -> Tensor | None:
        return None if self.weights is None else (self.weights / self.weights.mean()).sqrt()

    @cached_property
    def linear_projector(self) -> Projector:
        return self.projector_off(torch.cat([self.inputs, self.held]))

    @cached_property
    def projector(self) -> Projector:
        """Off P: a constant, the inputs, the volatility, and as many products of leading inputs as the rows carry."""
        count = int(np.sqrt(2 * self.n_units / UNITS_PER_TERM + 1 / 4) - 1 / 2)
        leading = tamed(self.inputs[self.leading[: min(count, MOST_LEADING)]], 8)
        first, second = torch.triu_indices(len(leading), len(leading))
        volatility = self.volatility[: self.n_factors].exp()  # a factor of the squares: not held where none is
        return self.projector_off(torch.cat([self.inputs, self.held, volatility, leading[first] * leading[second]]))

    @cached_property
    def modifiers(self) -> Modifiers:
        """As many as the rows can carry."""
        room = self.n_units // UNITS_PER_TERM
        chosen = self.leading[: min(MOST_MODIFIERS, room)]
        singles = tamed(self.inputs[chosen], 2.5)
        pairs = list(combinations_with_replacement(range(min(LEADING, len(chosen))), 2))
        pairs = pairs if len(pairs) <= room else []
        products = tamed(singles[[a for a, _ in pairs]] * singles[[b for _, b in pairs]], 1.5)
        names = [self.names[place] for place in chosen]
        names += [f"{names[a]} × {names[b]}" for a, b in pairs]
        values = torch.cat([singles, products]).float()
        return Modifiers(values, tuple(names), len(chosen), values @ values.T)

    @property
    def leading_factors(self) -> list[int]:
        return list(range(min(max(self.evident, 1), self.n_factors, MOST_LEADING)))

    @property
    def leading(self) -> list[int]:
        """The places of the inputs that matter most: the first factors, the other inputs, then further factors."""
        factors = self.leading_factors
        return factors[:LEADING] + self.by_relevance[self.n_factors :] + factors[LEADING:]

    @cached_property
    def by_relevance(self) -> list[int]:
        """The inputs' places: factors as they are, then the others by their correlation with the response."""
        strength = (self.inputs[self.n_factors :] @ standardise(self.response[None]).values[0]).abs().float()
        return [*range(self.n_factors), *(self.n_factors + strength.argsort(descending=True, stable=True)).tolist()]

    @cached_property
    def ranks(self) -> Tensor:
        """A number (n,) for each row that follows its content, and not its place in the data."""
        keys = torch.cat([self.response[None], self.inputs[self.by_relevance][:3].float().double().flip(0)])
        return torch.as_tensor(np.argsort(np.lexsort(keys.cpu().numpy())), device=self.response.device)

    @cached_property
    def units(self) -> Tensor:
        """Each row's independent unit (n,), itself or its cluster, numbered by content."""
        if self.clusters is None:
            return self.ranks
        first = self.ranks.new_zeros(self.n_units).scatter_reduce(
            0, self.clusters[0], self.ranks, "amin", include_self=False
        )
        return first.argsort().argsort()[self.clusters[0]]

    @cached_property
    def n_units(self) -> int:
        return len(self.response) if self.clusters is None else int(self.clusters[0].max()) + 1

    def shuffled_units(self, seed: int) -> Tensor:
        """`units`, renumbered at random: the source of folds, held-out rows and batches.

        A time series is cut into runs, or a network could predict a held-out row by remembering its neighbours.
        """
        units, n = self.units, len(self.units)
        if self.serial:
            units = torch.arange(n, device=units.device) // min(round(n**0.5), LONGEST_RUN)
        return torch.randperm(int(units.max()) + 1, generator=torch.Generator().manual_seed(seed)).to(units)[units]

    def shuffled_rows(self, seed: int) -> Tensor:
        """The rows (n,) in a random order that keeps each unit together, and ignores their order in the data."""
        return self.shuffled_units(seed).argsort(stable=True)

    def with_response(self, response: Tensor) -> Self:
        """For another response of the same rows. What has been worked out, such as P, is shared."""
        other = copy(self)
        other.__dict__.update(response=response, projector=self.projector, modifiers=self.modifiers)
        return other

    def without(self, candidates: Collection[Hashable]) -> Self:
        """The design less the inputs that come from `candidates`."""
        kept = [place for place, owner in enumerate(self.owners) if owner not in candidates]
        names, owners = tuple(self.names[place] for place in kept), tuple(self.owners[place] for place in kept)
        return replace(self, inputs=self.inputs[kept], names=names, owners=owners)


def tamed(rows: Tensor, limit: float) -> Tensor:
    """Standardised `rows` with their tails drawn in softly: a few extreme rows should not carry a product."""
    return standardise(torch.tanh(standardise(rows).values / limit)).values


def skewed_right(rows: Tensor) -> Tensor:
    """The sign (B, 1) that gives each centred row a positive third moment, so that no arbitrary sign matters."""
    return torch.where(rows.pow(3).mean(-1, keepdim=True) < -1e-9, -1.0, 1.0).to(rows)
