"""Heads: a function of the factors and one variable, for each of many variables."""

from abc import ABC, abstractmethod
from functools import reduce
from typing import ClassVar, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from nfs_lightning.runtime import blocks
from nfs_lightning.runtime.blocks import ALL, Rows, at_rows
from nfs_lightning.screening.basis.curves import CURVES
from nfs_lightning.screening.basis.gram import combine, moments
from nfs_lightning.screening.basis.smoothing import difference_offsets
from nfs_lightning.screening.learning.ensembles import BatchedMLP, Network, OwnEnsemble
from nfs_lightning.screening.null.conditioning import Conditioning
from nfs_lightning.screening.scores.features import Features, Layout, features_at_once
from nfs_lightning.screening.scores.slopes import Slopes
from nfs_lightning.settings.screen import OWN, NetworkSettings

SHRINKAGE = 0.25
"""A solved head's penalty, relative to the sum of squares of its trend feature."""
VARIABLE_GAIN = 4.0
"""A variable enters its network this much larger than a factor, whose own effect the trunk has already taken."""
OUTPUT_LIMIT = 10.0
"""The M at which (6) truncates a deep network."""
CENTRING_POINTS = 8
OFFSETS = difference_offsets(4)


class Fit(NamedTuple):
    """A function on the rows (…, n), and its smoothed derivative in the variable there."""

    values: Tensor
    slopes: Tensor


class Head(nn.Module, ABC):
    """The heads of `count` variables."""

    omnibus_share: ClassVar[float] = 0.0
    """The weight of its sup statistic in the omnibus, if it can see shapes that the features cannot."""
    is_trained: ClassVar[bool] = False
    """Whether it needs a Trainer, of which only one can run at a time."""

    def __init__(self, count: int, conditioning: Conditioning, settings: NetworkSettings, own: Network | None) -> None:
        super().__init__()
        self.bandwidth = float(settings.bandwidth)

    @staticmethod
    def block_size(conditioning: Conditioning, settings: NetworkSettings) -> int:
        return features_at_once(conditioning)

    @staticmethod
    @abstractmethod
    def null_draws(n: int) -> int:
        """The default size of a null pool: fewer where each draw is dear."""

    @abstractmethod
    def values(self, features: Features, rows: Rows = ALL) -> Tensor:
        """(B, rows), with each row scaled as the response's is."""

    @abstractmethod
    def slopes(self, features: Features, rows: Rows = ALL) -> Tensor:
        """The smoothed derivative (10), (B, rows)."""

    def sampled(self, features: Features, rows: Rows) -> Fit:
        """The values, and slopes that need only be right on average."""
        return Fit(self.values(features, rows), self.slopes(features, rows))

    @torch.no_grad()
    def forward(self, features: Features) -> Fit:
        """The heads on all rows, projected off P, and their smoothed derivatives."""
        return Fit(self.projected(features), self.slopes(features))

    def projected(self, features: Features) -> Tensor:
        """The values on all rows, projected off P."""
        return self.values(features)

    def centred(self, features: Features) -> Tensor:
        """The projected values, less their mean given the factors. The features ψ have hardly any."""
        return self.values(features)

    def penalty(self, features: Features) -> Tensor | float:
        return 0.0

    def slope_noise(self, features: Features) -> Tensor:
        """How much noise a fitted head's squared derivative carries (B,), relative to a complete normal variable's."""
        return (features.scores.shape[1] / features.variables.count).sqrt()


class Quadratic(NamedTuple):
    """What the losses of a block's solved heads share, for both networks and every null response."""

    slopes: Slopes
    ridge: Tensor
    """The penalty on each squared weight, (B, k)."""
    inverse: Tensor
    """(ψψᵀ + penalty)⁻¹, (B, k, k)."""

    @classmethod
    def of(cls, features: Features, bandwidth: float) -> Self:
        layout, products = features.layout, features.products
        trend, shares = layout.own.start, products.new_full((layout.size,), SHRINKAGE)
        shares[layout.line], shares[layout.common], shares[trend] = 1e4, 1e-3, 0
        ridge = products[:, trend, trend, None] * shares + 1e-4
        inverse = torch.cholesky_inverse(torch.linalg.cholesky_ex(products + torch.diag_embed(ridge)).L)
        return cls(Slopes(features, bandwidth), ridge, inverse)


class SolvedHead(Head):
    """An output layer per variable, on the features ψ. Both losses, with the penalty, are quadratic in it.

    The penalty shrinks every weight but the trend's. Without it, a direction that the data hardly span would swamp the
    derivative. The plain line u is left to the omnibus, since v stands for it.
    """

    _shared: ClassVar[WeakKeyDictionary[Features, dict[float, Quadratic]]] = WeakKeyDictionary()

    def __init__(self, count: int, conditioning: Conditioning, settings: NetworkSettings, own: Network | None) -> None:
        super().__init__(count, conditioning, settings, own)
        modifiers = conditioning.design.modifiers
        self.weights = nn.Parameter(modifiers.values.new_zeros(count, Layout.of(modifiers).size))

    @staticmethod
    def null_draws(n: int) -> int:
        return int(np.clip(2**24 // n, 2048, 8192))

    def solve(self, features: Features, right: Tensor) -> Self:
        """Go to the minimum of the loss whose normal equations have this `right` side (B, k)."""
        self.weights.data = moments(self.shared(features).inverse, right)
        return self

    def values(self, features: Features, rows: Rows = ALL) -> Tensor:
        return combine(at_rows(features.values, rows), self.weights)

    def slopes(self, features: Features, rows: Rows = ALL) -> Tensor:
        return self.shared(features).slopes.combined(self.weights, rows)

    def penalty(self, features: Features) -> Tensor:
        return (self.shared(features).ridge * self.weights.square()).sum(1) / features.variables.count.clamp(min=1)

    def slope_noise(self, features: Features) -> Tensor:
        """The mean of Σ g′² under the null, over the deviation of Σ g′. For normal variables it falls as k/√n."""
        slopes, _, inverse = self.shared(features)
        covariance = inverse @ features.covariance @ inverse
        noise = slopes.mean_of_squares(covariance) / slopes.variance_of_sum(covariance).sqrt()
        return noise * features.projector.freedom**0.5 / (2 * CURVES + len(features.modifiers.names))

    def shared(self, features: Features) -> Quadratic:
        known = self._shared.setdefault(features, {})
        if self.bandwidth not in known:
            known[self.bandwidth] = Quadratic.of(features, self.bandwidth)
        return known[self.bandwidth]


class DeepHead(Head):
    """A truncated ReLU network (5)–(6) or the user's `own`, on the factors and the normal scores of u and of x."""

    omnibus_share, is_trained = 0.25, True

    def __init__(self, count: int, conditioning: Conditioning, settings: NetworkSettings, own: Network | None) -> None:
        super().__init__(count, conditioning, settings, own)
        self.gains, self.calls = (1.0, 0.0) if conditioning.raw else (VARIABLE_GAIN, VARIABLE_GAIN / 2), 0
        inputs = len(conditioning.inputs) + len(self.gains)
        self.networks = (
            OwnEnsemble(count, inputs, own, settings.seed, twins=True)
            if own
            else BatchedMLP(count, inputs, settings.width, settings.depth, settings.seed, twins=True)
        ).to(conditioning.fitted.device)

    @staticmethod
    def block_size(conditioning: Conditioning, settings: NetworkSettings) -> int:
        """Training reads a few rows at a time, so on a CPU the blocks shrink more slowly as the rows grow."""
        n, device = len(conditioning.fitted), conditioning.fitted.device
        if device.type == "cuda":
            weights = (len(conditioning.inputs) + settings.width * settings.depth) * settings.width
            return features_at_once(conditioning, 16 * settings.width * settings.depth + 32 * weights // n)
        return int(np.clip(28 * blocks.CELLS_PER_CORE // n, 4, 256 * torch.get_num_threads()))

    @staticmethod
    def null_draws(n: int) -> int:
        return 2048

    def values(self, features: Features, rows: Rows = ALL) -> Tensor:
        return features.projector.scaled(self._outputs(self._inputs(features, rows)), rows)

    def projected(self, features: Features) -> Tensor:
        return features.projector(self._outputs(self._inputs(features)))

    def centred(self, features: Features) -> Tensor:
        """That mean is taken over evenly spread quantiles of the own part."""
        points = torch.special.ndtri((torch.arange(CENTRING_POINTS).to(features.scores) + 0.5) / CENTRING_POINTS)
        inputs, direction = self._inputs(features), self._direction(features)
        moved = (self._outputs(inputs.addcmul(direction, point - features.scores[:, None])) for point in points)
        return features.projector(self._outputs(inputs) - sum(moved) / CENTRING_POINTS)

    def slopes(self, features: Features, rows: Rows = ALL) -> Tensor:
        """A mean of central differences."""
        offsets = self.bandwidth * OFFSETS.to(features.scores)
        inputs, direction = self._inputs(features, rows), self._direction(features)

        def difference(offset: Tensor) -> Tensor:
            above, below = (self._outputs(inputs.addcmul(direction, offset, value=sign)) for sign in (1, -1))
            return (above - below) / (2 * len(offsets) * offset)

        return reduce(torch.add, map(difference, offsets))

    def sampled(self, features: Features, rows: Rows) -> Fit:
        """Each row takes one step from its value: in turn of each size, and to either side."""
        inputs = self._inputs(features, rows)
        offsets = self.bandwidth * torch.cat([OFFSETS, -OFFSETS]).to(inputs)
        self.calls += torch.is_grad_enabled()
        turn = self.calls * torch.is_grad_enabled()  # every validation takes the same steps
        steps = offsets[(torch.arange(inputs.shape[2], device=inputs.device) + turn) % len(offsets)]
        here, there = self._outputs(inputs), self._outputs(inputs.addcmul(self._direction(features), steps))
        return Fit(features.projector.scaled(here, rows), (there - here) / steps)

    def _outputs(self, inputs: Tensor) -> Tensor:
        return self.networks(inputs).clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT)

    def _inputs(self, features: Features, rows: Rows = ALL) -> Tensor:
        """(B, c + 2, rows)."""
        scores = zip(self.gains, (features.scores, features.variables.value_scores), strict=True)
        shared = at_rows(features.conditioning.inputs, rows).expand(len(features), -1, -1)
        return torch.cat([shared, *(gain * at_rows(each, rows)[:, None] for gain, each in scores)], dim=1)

    def _direction(self, features: Features) -> Tensor:
        """How far the inputs move with the variable, (B, c + 2, 1)."""
        direction = features.scores.new_zeros(len(features), len(features.conditioning.inputs) + 2, 1)
        direction[:, -2], direction[:, -1] = self.gains[0], self.gains[1] * features.value_slope
        return direction


HEADS: dict[str, type[Head]] = {"solved": SolvedHead, "deep": DeepHead, OWN: DeepHead}
